"""Bytes that no client of ours would send disturb no other client."""

import select
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from stage.arrays import PADDED, assert_same, pick, ramp
from stage.harness import MIB, PATIENCE, until_stats

import hetstage as hs


def dial(service):
    line = socket.socket(socket.AF_UNIX)
    line.settimeout(PATIENCE)
    line.connect("\0" + service.address[1:])
    return line


def send_and_hang_up(service, data):
    with dial(service) as line, suppress(ConnectionError):
        line.sendall(data)
        line.shutdown(socket.SHUT_WR)
        while line.recv(1 << 16):
            pass


def relay(listener, service):
    """Pass one session on, and return what the client has sent."""
    sent = bytearray()
    with listener.accept()[0] as client, dial(service) as server:
        while True:
            source = select.select([client, server], [], [])[0][0]
            data, descriptors, _, _ = socket.recv_fds(source, 1 << 16, 1)
            if not data:
                return sent
            if source is client:
                sent += data
            socket.send_fds(server if source is client else client, [data], descriptors)
            for descriptor in descriptors:
                socket.close(descriptor)


def converse(stage):
    stage.put("a", np.zeros((2, 1), PADDED), box=np.s_[:, :1], shape=(2, 2), attrs={"t": 1})
    stage.put("a", np.zeros((2, 1), PADDED), box=np.s_[:, 1:], shape=(2, 2))
    stage.get("a", box=np.s_[::-1, None, 0], field="x")
    stage.get("a", layout="soa", halo=1, periodic=[0])
    stage.put("b", np.ones((2, 3), "u1"), box=np.s_[0:2, 0:3])
    with stage.reserve("b", 1, dtype="u1", shape=(3, 2), layout="F"):
        stage.view("b", layout=(1, 0))
    next(stage.steps(["a", "b"], latest=True))
    stage.info("a"), stage.latest("b"), stage.variables(), stage.stats()
    stage.release("a", 0), stage.finish("a"), stage.delete("a", 0), stage.delete("b")


def record_session(service, connect):
    address = f"@hetstage-test-{uuid.uuid4().hex}"
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.bind("\0" + address[1:])
        listener.listen()
        sent = pool.submit(relay, listener, service)
        with connect(SimpleNamespace(address=address)) as stage:
            converse(stage)
        return sent.result()


def damaged(rng, session):
    data = bytearray(session)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(data))
        extreme = pick(rng, [-1, 0, 1, 2, 17, 2**31, 2**60, 2**63 - 1, -(2**63)])
        patch = pick(rng, [rng.bytes(1), bytes([rng.integers(20)]), np.int64(extreme).tobytes()])
        data[at : at + len(patch)] = patch
    return data[: pick(rng, [None, None, rng.integers(len(data))])]


@pytest.mark.parametrize("count", [500, pytest.param(20_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("policy", ["rasar", "sahr"])
@pytest.mark.not_on("group", "relay", "tcp")
def test_damaged_sessions_disturb_no_other_client(serve, connect, policy, count):
    rng, service = np.random.default_rng(count), serve(policy=policy, memory=8 * MIB)
    stage = connect(service)
    stage.put("precious", ramp(MIB // 8))
    waiting = stage.get_async("awaited")
    session = record_session(service, connect)
    for _ in range(count):
        send_and_hang_up(service, damaged(rng, session))
        stage.delete("a")
        stage.delete("b")
    assert_same(stage.get("precious"), ramp(MIB // 8))
    assert "precious" in stage.variables()
    stage.put("awaited", 7)
    assert waiting.result() == 7


@pytest.mark.not_on("group", "relay", "tcp")
def test_strangers_and_half_messages_disturb_no_other_client(service, stage, connect):
    rng, session = np.random.default_rng(0), record_session(service, connect)
    noises = [rng.bytes(size) for size in (1, 4, 13, 5000, MIB)]
    with dial(service) as _silent, dial(service) as halting:
        halting.sendall(session[:7])
        for data in b"", b"GET / HTTP/1.1\r\n\r\n", bytes(1000), session[40:], *noises:
            send_and_hang_up(service, data)
            stage.put("u", ramp(9000))
            assert_same(stage.get("u"), ramp(9000))
    stage.delete("u")
    until_stats(stage, resident_bytes=0)


def test_a_client_refuses_a_listener_that_is_no_service():
    address = f"@hetstage-test-{uuid.uuid4().hex}"
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.bind("\0" + address[1:])
        listener.listen()
        connecting = pool.submit(hs.connect, address)
        with listener.accept()[0] as line:
            line.sendall(b"SSH-2.0-OpenSSH_9.2\r\n")
        with pytest.raises(hs.ServiceUnavailable):
            connecting.result()
