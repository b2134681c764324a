"""A client on a host with no server: its puts and gets over TCP, beside a plain socket."""

import multiprocessing
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import NDArray

import hetstage as hs
from benchmarks import harness

SIZES = {"64 KiB": 64 << 10, "3 MiB": 3 << 20, "128 MiB": 128 << 20}
QUICK_SIZES = {"1 MiB": 1 << 20}
_PUT, _GET = b"p", b"g"


def _serve_plainly(listener: socket.socket, size_bytes: int) -> None:
    """Keeps one array, and confirms each put with a byte."""
    kept = np.zeros(size_bytes, "u1")
    with listener.accept()[0] as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while verb := link.recv(1):
            if verb == _PUT:
                link.recv_into(kept.data, flags=socket.MSG_WAITALL)
            link.sendall(verb if verb == _PUT else kept.data)


@contextmanager
def _plain_socket(size_bytes: int) -> Iterator[socket.socket]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.get_context("fork").Process(
            target=_serve_plainly, args=(listener, size_bytes)
        )
        server.start()
        with socket.create_connection(listener.getsockname()) as link:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            yield link
        server.join()


def _plain_put(link: socket.socket, data: NDArray[np.float64]) -> None:
    link.sendall(_PUT)
    link.sendall(data.data)
    link.recv(1)


def _plain_get(link: socket.socket, out: NDArray[np.float64]) -> None:
    link.sendall(_GET)
    link.recv_into(out.data, flags=socket.MSG_WAITALL)


def measure(size_bytes: int, rounds: int) -> dict[str, float]:
    data = np.arange(size_bytes // 8, dtype=float)
    staged, plain = np.zeros_like(data), np.zeros_like(data)
    with (
        _plain_socket(size_bytes) as link,
        hs.serve("1GiB", listen="127.0.0.1") as service,
        hs.connect(service.address, tcp=True) as stage,
    ):
        stage.put("u", data)
        _plain_put(link, data)
        actions = {
            "put": partial(stage.put, "u", data),
            "plain put": partial(_plain_put, link, data),
            "get": partial(stage.get, "u", out=staged),
            "plain get": partial(_plain_get, link, plain),
        }
        trials = {name: harness.timed(action) for name, action in actions.items()}
        seconds = harness.interleaved_medians(trials, rounds, warmup=3)
    if not np.array_equal(staged, data) or not np.array_equal(plain, data):
        raise RuntimeError("the array has come back changed")
    return seconds


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    sizes, rounds = (QUICK_SIZES, 1) if quick else (SIZES, 21)
    results = {name: measure(size_bytes, rounds) for name, size_bytes in sizes.items()}
    print(f"{harness.hardware()}\n")
    harness.print_table(
        ("array", "`put`", "plain socket", "`get(out=)`", "plain socket"),
        [(name, *map(harness.duration, seconds.values())) for name, seconds in results.items()],
    )
    name, seconds = results.popitem()
    harness.print_targets(
        harness.at_most(
            f"`{call}` of {name}: time over a plain socket's",
            seconds[call] / seconds[f"plain {call}"],
            1.3,
        )
        for call in ("put", "get")
    )


if __name__ == "__main__":
    main(sys.argv[1:])
