"""An array from one process to another on the same GPU, beside PyTorch's CUDA IPC. Needs PyTorch.

Each time runs from the writer's call until the reader has the complete array. PyTorch
copies into a tensor that both have had all along, signals through a pipe, and copies out of it.
"""

import itertools
import random
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import hetstage as hs
from benchmarks import harness

Shape = tuple[int, int, int]

SHAPES: dict[str, Shape] = {
    "64 KiB": (16, 32, 32),
    "1 MiB": (64, 64, 64),
    "64 MiB": (256, 256, 256),
    "1 GiB": (512, 1024, 512),
}
IPC, ON_GPU, ON_HOST = "PyTorch's CUDA IPC", "`gpu_memory`", "through the host"
IN_PLACE = "`reserve` and `view`"
CONTENDERS = [*itertools.product((IPC, ON_GPU, ON_HOST), "CF"), (IN_PLACE, "C")]
ROUNDS = 101
PATIENCE_SECONDS = 60


def pattern(shape: Shape) -> Any:
    """Whole numbers, which stay exact when a step's number is added."""
    import torch

    generator = torch.Generator("cuda").manual_seed(0)
    return torch.randint(1 << 20, shape, generator=generator, device="cuda", dtype=torch.float32)


def read(pipe: Connection, addresses: Mapping[str, str]) -> None:
    """Is sent a shared tensor for each shape, and then its trials. None ends either."""
    import torch

    stages = {way: hs.connect(address) for way, address in addresses.items()}
    while (shared := pipe.recv()) is not None:
        name, expected = f"u{shared.numel()}", pattern(shared.shape)
        in_f_order = expected.new_empty(shared.shape[::-1]).permute(2, 1, 0)
        outs = {"C": torch.empty_like(expected), "F": in_f_order}
        while (trial := pipe.recv()) is not None:
            way, layout, step = trial
            out = outs[layout]
            pipe.send_bytes(b"ready")
            if way == IPC:
                pipe.recv_bytes()
                out.copy_(shared)
                torch.cuda.synchronize()
            elif way == IN_PLACE:
                view = stages[way].view(name, step, device=0, timeout=PATIENCE_SECONDS)
                out = torch.from_dlpack(view)
            else:
                stages[way].get(name, step, out=out, timeout=PATIENCE_SECONDS)
            end = time.perf_counter()
            is_right = torch.equal(out, expected + step)
            out = view = None
            pipe.send((end, is_right))


def medians(
    shape: Shape, stages: Mapping[str, hs.Stage], pipe: Connection, rounds: int
) -> dict[tuple[str, str], float]:
    import torch

    source, steps = pattern(shape), itertools.count(1)
    name, shared = f"u{source.numel()}", torch.empty_like(source)
    pipe.send(shared)

    def write(way: str, step: int) -> float:
        """Returns the seconds that are the program's own: a solver computes into a reservation."""
        if way == IPC:
            shared.copy_(source)
            torch.cuda.synchronize()
            pipe.send_bytes(b"full")
        elif way == IN_PLACE:
            with stages[way].reserve(name, step, dtype="f4", shape=shape, device=0) as block:
                target = torch.from_dlpack(block)
                start = time.perf_counter()
                target.copy_(source)
                torch.cuda.synchronize()
                filled = time.perf_counter()
                del target
            return filled - start
        else:
            stages[way].put(name, source, step)
        return 0

    def trial(way: str, layout: str) -> Callable[[], float]:
        def run() -> float:
            step = next(steps)
            source.add_(1)
            torch.cuda.synchronize()
            pipe.send((way, layout, step))
            pipe.recv_bytes()
            time.sleep(3e-3)  # The reader is waiting by then, and nobody spins any more.
            start = time.perf_counter()
            own_seconds = write(way, step)
            end, is_right = pipe.recv()
            if not is_right:
                raise AssertionError(f"{way} has given wrong data")
            if way != IPC:
                stages[way].delete(name, step)
            return float(end - start - own_seconds)

        return run

    # A call takes 50 µs less after one that has run the same code, so the order must not be fixed.
    trials = {one: trial(*one) for one in CONTENDERS}
    seconds = harness.interleaved_medians(trials, rounds, 2, random.Random(0))
    pipe.send(None)
    return seconds


def measure(rounds: int) -> dict[str, dict[tuple[str, str], float]]:
    import torch.multiprocessing

    with ExitStack() as stack:
        on_gpu = stack.enter_context(hs.serve(gpu_memory="3GiB")).address
        on_host = stack.enter_context(hs.serve(memory="3GiB")).address
        addresses = {ON_GPU: on_gpu, IN_PLACE: on_gpu, ON_HOST: on_host}
        stages = {way: stack.enter_context(hs.connect(at)) for way, at in addresses.items()}
        processes = torch.multiprocessing.get_context("spawn")
        pipe, readers_end = processes.Pipe()
        reader = processes.Process(target=read, args=(readers_end, addresses), daemon=True)
        reader.start()
        readers_end.close()
        seconds = {size: medians(shape, stages, pipe, rounds) for size, shape in SHAPES.items()}
        pipe.send(None)
        reader.join()
        if stages[ON_GPU].stats()["peak_resident_bytes"]:
            raise AssertionError("blocks have left the GPU")
    return seconds


def main(arguments: Sequence[str]) -> None:
    options = harness.argument_parser(__doc__).parse_args(arguments)
    if not Path("/dev/nvidiactl").exists():
        print("The handovers between processes are left out: they need a GPU.")
        sys.exit(harness.LEFT_OUT)
    import torch

    seconds = measure(1 if options.quick else ROUNDS)
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}\n")
    harness.print_table(
        ["", "from C to", *SHAPES],
        [[*one, *(harness.duration(seconds[size][one]) for size in SHAPES)] for one in CONTENDERS],
    )
    targets = []
    for size in ("64 MiB", "1 GiB"):
        own = seconds[size]
        targets += [
            harness.at_most(
                f"{size} to {layout}, over IPC's two plain copies",
                own[ON_GPU, layout] / own[IPC, "C"],
                1.25,
            )
            for layout in "CF"
        ]
        lead = own[IPC, "F"] / own[ON_GPU, "F"]
        targets.append(harness.at_least(f"{size} to F, lead over IPC", lead, 2))
    lead = seconds["1 GiB"][IPC, "C"] / seconds["1 GiB"][IN_PLACE, "C"]
    targets.append(harness.at_least("1 GiB by `reserve` and `view`, lead over IPC", lead, 5))
    for size in ("64 KiB", "1 MiB"):
        ratio = seconds[size][ON_GPU, "C"] / seconds[size][ON_HOST, "C"]
        targets.append(harness.at_most(f"{size}, over its time through the host", ratio, 1))
    harness.print_targets(targets)


if __name__ == "__main__":
    main(sys.argv[1:])
