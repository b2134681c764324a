"""What only several servers have: where data lies, what crosses, and how the group fails."""

import os
import signal
import socket
import stat
import threading
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import assert_same, fresh_name, noise, ramp, random_index, random_tiling
from stage.harness import MIB, suspend, until, until_stats, until_waits

import hetstage as hs
from hetstage.service._server_setup import directory_of
from hetstage.service._settings import make_settings
from hetstage.service.group import GroupOwner

in_a_group = pytest.mark.deployments("group")


@pytest.fixture
def at(connect):
    """`at(service, number)` is a stage on that server."""

    def at(service, number, **options):
        while (stage := connect(service, **options))._client.server() != number:
            stage.close()
        return stage

    return at


def servers_of(service):
    """The process of each server, by its listening socket."""
    lines = Path(service.address, "address").read_text().splitlines()
    pids = []
    for endpoint in (line.split()[2] for line in lines if line.startswith("server")):
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect("\0" + endpoint[1:])
            pids.append(probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED))
    return pids


def each(control, key):
    return [server[key] for server in control.status()["servers"]]


@in_a_group
def test_only_intersections_cross_and_only_once(service, at, control):
    field, watch = ramp(64, 128, 128), control(service)
    writers, readers = [at(service, 0), at(service, 1)], [at(service, 2), at(service, 2)]
    for half, writer in zip(np.s_[:32, 32:], writers, strict=True):
        writer.put("u", field[half], box=half, shape=field.shape)
    assert each(watch, "resident_bytes") == [4 * MIB, 4 * MIB, 0]
    assert each(watch, "network_bytes") == [0, 0, 0]

    boxes = np.s_[:, :64], np.s_[:, 32:96]
    futures = [r.get_async("u", box=b, layout="F") for r, b in zip(readers, boxes, strict=True)]
    for future, box in zip(futures, boxes, strict=True):
        assert_same(future.result(), field[box])
    assert_same(readers[0].view("u", box=np.s_[5:60, 90:3:-2]), field[5:60, 90:3:-2])
    assert each(watch, "network_bytes") == [3 * MIB, 3 * MIB, 0]

    for reader in readers:
        assert_same(reader.get("u", box=np.s_[:, 96::8, ::8]), field[:, 96::8, ::8])
    assert_same(writers[0].get("u", box=np.s_[:32]), field[:32])
    assert sum(each(watch, "network_bytes")) == 6 * MIB + field[:, 96::8, ::8].nbytes

    readers[0].delete("u")
    until_stats(readers[0], resident_bytes=0, transit_bytes=0, replica_bytes=0)


@in_a_group
def test_a_wrong_guess_costs_only_time_and_a_guess_takes_no_memory_from_a_put(serve, at):
    service, field = serve(memory="8MiB"), ramp(256, 512)
    writer, reader = at(service, 0), at(service, 1)
    for step in (0, 1):
        writer.put("u", field + step, step)
        assert_same(reader.get("u", step, box=np.s_[:128]), field[:128] + step)
        reader.delete("u", step)
    writer.put("u", field + 2, 2)
    until_stats(reader, network_bytes=3 * MIB // 2, transit_bytes=MIB // 2)
    writer.put("u", -field[:8], 2, box=np.s_[100:108], shape=field.shape)
    expected = field + 2
    expected[100:108] = -field[:8]
    assert_same(reader.get("u", 2, box=np.s_[64:]), expected[64:])

    writer.put("u", np.ones((256, 3, 2), "f4"), 3)
    writer.put("u", field, 4)
    reader.put("own", ramp(MIB))
    until_stats(reader, transit_bytes=0)
    assert_same(reader.get("u", 3, box=np.s_[:128]), np.ones((128, 3, 2), "f4"))


@in_a_group
def test_one_field_crosses_without_the_others(service, at):
    records = noise(np.random.default_rng(0), (100, 1000), "f8,i2,f8")
    at(service, 0).put("p", records)
    reader = at(service, 1)
    assert_same(reader.view("p", field="f1"), records["f1"])
    assert reader.stats()["network_bytes"] == records["f1"].nbytes
    assert_same(reader.get("p"), records)


@in_a_group
def test_random_blocks_from_all_servers_read_right_on_all(serve, at):
    service, rng = serve(memory="4MiB", spill=True), np.random.default_rng(1)
    stages = [at(service, number) for number in range(3)]
    for _ in range(25):
        name, field = fresh_name(), np.empty(rng.integers(1, 60, 3), "f8,i4")
        for layer in range(3):
            for tile in random_tiling(rng, field.shape)[: None if layer == 0 else 3]:
                field[tile] = noise(rng, field[tile].shape, field.dtype)
                stages[rng.integers(3)].put(name, field[tile], box=tile, shape=field.shape)
            for stage in stages:
                index = random_index(rng, field.shape)
                assert_same(stage.get(name, box=index, layout="F"), np.asarray(field[index]))
                assert_same(stage.view(name, box=index, field="f1"), np.asarray(field[index]["f1"]))


@in_a_group
def test_a_block_is_whole_and_the_same_for_all_while_others_overwrite_it(service, at):
    stages = [at(service, number) for number in range(3)]
    stages[0].put("u", np.zeros((30, 30)))

    def overwrite(number):
        for value in range(300):
            stages[number].put("u", np.full((30, 30), 2.0 * value + number))

    writers = [threading.Thread(target=overwrite, args=[number]) for number in (0, 1)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert len(np.unique(stages[2].get("u"))) == 1
    assert len({stage.get("u")[i, i] for stage in stages for i in (0, 29)}) == 1
    until_stats(stages[0], resident_bytes=7200)


@pytest.mark.deployments("relay")
def test_a_relay_keeps_nothing(service, connect, control):
    stage, watch = connect(service), control(service)
    stage.put("u", ramp(MIB))
    with stage.reserve("v", dtype="f8", shape=MIB // 8) as place:
        place[...] = 1
    del place
    until(lambda: each(watch, "transit_bytes") == [0, 0])
    assert each(watch, "resident_bytes") == [9 * MIB, 0]
    assert each(watch, "network_bytes") == [0, 9 * MIB]


def test_the_topology_says_which_stores_are_nearest(tmp_path):
    racks = {"n1": "a", "n2": "b", "n3": "c", "s1": "a", "s2": "a", "s3": "b", "login": "b"}
    settings = make_settings(servers=6, stores=[0, 1, 2], topology=racks, directory=tmp_path)
    contacts = [{"host": host} for host in ("s1", "s2", "s3.site.example", "n1", "n2", "n3")]
    near = directory_of(settings, contacts)["near"]
    assert (near["n1"], near["n2"], near["login"]) == ([0, 1], [2], [2])
    assert "n3" not in near


@in_a_group
def test_a_killed_server_is_named_to_every_client(serve, at, control, tmp_path):
    service = serve(log=tmp_path / "log")
    stages = [at(service, number) for number in range(3)]
    stages[2].put("u", ramp(MIB))
    seen = stages[1].view("u")
    futures = [stage.get_async("v") for stage in stages]
    until_waits(control(service), 3)
    os.kill(servers_of(service)[2], signal.SIGKILL)
    for stage, future in zip(stages, futures, strict=True):
        with pytest.raises(hs.PeerFailed, match=r"staging server \d on \S+ has died"):
            future.result()
        with pytest.raises(hs.ServiceUnavailable):
            stage.get("u")
    assert "staging server 2 " in str(futures[2].exception())
    assert_same(seen, ramp(MIB))
    assert until(service.poll)


@in_a_group
def test_a_silent_server_is_named_to_every_client(serve, at, tmp_path):
    service = serve(silence=2, log=tmp_path / "log")
    stages = [at(service, number) for number in range(3)]
    stages[1].put("u", ramp(MIB))
    stalled = servers_of(service)[1]
    suspend(stalled)
    for future in [stage.get_async("u") for stage in stages]:
        with pytest.raises(hs.PeerFailed, match=r"staging server 1 on \S+ has (gone silent|died)"):
            future.result()
    assert until(service.poll)
    assert "staging server 1 " in (tmp_path / "log").read_text()
    until(lambda: not Path(f"/proc/{stalled}/fd/0").exists())


@pytest.mark.deployments("group", "tcp")
def test_a_wrong_token_and_garbage_disturb_nobody(service, connect, tmp_path):
    stage, file = connect(service, tcp=True), Path(service.address, "address")
    stage.put("u", ramp(9000))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    first, _, *servers = file.read_text().splitlines()
    (tmp_path / "address").write_text("\n".join([first, "0" * 32, *servers, ""]))
    with pytest.raises(hs.ServiceUnavailable, match="refuses the token"):
        hs.connect(tmp_path, tcp=True)
    rng = np.random.default_rng(2)
    for _, _, _, ip, port, _ in map(str.split, servers):
        assert ip == "127.0.0.1"
        with socket.create_connection((ip, int(port))):  # One that stays mute.
            for garbage in (b"GET / HTTP/1.1\r\n\r\n", b"\x20\0\0\0" + rng.bytes(32), b"\0" * 64):
                with socket.create_connection((ip, int(port))) as stranger:
                    stranger.sendall(garbage)
                    while stranger.recv(4096):
                        pass
            assert_same(stage.get("u"), ramp(9000))
    assert connect(service).variables() == ["u"]


@in_a_group
def test_a_group_ends_with_the_process_that_started_it(serve, fork, tmp_path):
    def start_and_die():
        service = serve()
        (tmp_path / "left").write_text(" ".join(map(str, [service.address, *servers_of(service)])))
        os.kill(os.getpid(), signal.SIGKILL)

    fork(start_and_die).join()
    folder, *pids = (tmp_path / "left").read_text().split()
    until(lambda: not any(Path(f"/proc/{pid}/fd/0").exists() for pid in pids))
    assert not Path(folder).exists()


@in_a_group
def test_the_servers_traces_become_one(serve, at, tmp_path):
    with serve(trace=tmp_path / "trace.csv") as service:
        for number in range(3):
            at(service, number).put("u", ramp(4), number)
    lines = (tmp_path / "trace.csv").read_text().splitlines()
    assert [line.split(",")[4] for line in lines if ",put," in line] == ["0", "1", "2"]
    assert [file.name for file in tmp_path.iterdir()] == ["trace.csv"]


def test_lines_that_killed_servers_left_unfinished_are_not_joined(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("version\ncolumns\nfirst\nto")
    Path(f"{trace}.1").write_text("version\ncolumns\nsecond\nrn")
    GroupOwner(make_settings(servers=2, directory=tmp_path, trace=trace)).clean_up()
    assert trace.read_text() == "version\ncolumns\nfirst\nsecond\n"


@in_a_group
def test_a_server_that_cannot_start_says_why(serve, tmp_path):
    (tmp_path / "layouts.py").write_text("raise RuntimeError('no such device')")
    with pytest.raises(hs.ServiceUnavailable, match=r"(?s)server 0: .*no such device"):
        serve(plugins=[tmp_path / "layouts.py"], log=tmp_path / "log")


@in_a_group
def test_copies_go_when_their_source_is_overwritten(service, at):
    writer, reader = at(service, 0), at(service, 1)
    for value in range(20):
        writer.put("u", np.full(MIB // 8, 1.0 * value))
        assert (reader.get("u") == value).all()
    until_stats(reader, resident_bytes=MIB, transit_bytes=MIB)


@pytest.mark.deployments("tcp")
def test_a_view_over_tcp_pins_nothing(stage):
    stage.put("u", ramp(MIB // 8))
    seen = stage.view("u")
    stage.delete("u")
    assert stage.stats()["resident_bytes"] == 0
    assert_same(seen, ramp(MIB // 8))
