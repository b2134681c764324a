"""Changes of layout on a GPU, and puts and gets between it and the pool. Needs CuPy and PyTorch."""

import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hetstage as hs
from benchmarks import harness

Case = tuple[tuple[int, ...], str]

CASES: list[Case] = [
    ((512, 512, 512), "f8"),
    ((500, 501, 503), "f8"),
    ((512, 1024, 512), "f4"),
    ((640, 640, 640), "f4"),
    ((645, 647, 643), "f4"),
]
ROUNDS = 15
CALLS = 8
KOKKOS_PROGRAM = Path(__file__).parents[2] / "build/cmake/csrc/kokkos/hetstage_kokkos_benchmark"


def trial(action: Callable[[], object], calls: int = 1, warm: bool = False) -> Callable[[], float]:
    """The seconds for each of some calls in a row, from an idle device to an idle device."""
    import cupy

    def run() -> float:
        if warm:
            action()
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            action()
        cupy.cuda.Device().synchronize()
        return (time.perf_counter() - start) / calls

    return run


def arrays(case: Case) -> tuple[Any, Any]:
    import cupy

    return cupy.random.random(*case), cupy.zeros(*case, order="F")


def check(result: Any, expected: Any) -> None:
    if not (result == expected).all():
        raise AssertionError("the result is wrong")
    result.fill(0)


def rearrangements(case: Case) -> dict[str, float]:
    """Times over that of a copy."""
    import cupy
    import torch

    source, target = arrays(case)
    tensors = torch.as_tensor(target, device="cuda"), torch.as_tensor(source, device="cuda")
    actions = {
        "hetstage": lambda: hs.reorganize(source, "F", out=target),
        "PyTorch": lambda: tensors[0].copy_(tensors[1]),
        "CuPy": lambda: cupy.copyto(target, source),
    }
    for action in actions.values():
        action()
        check(target, source)

    def copy() -> None:
        target.data.copy_from_device_async(source.data, source.nbytes)

    trials = {
        name: trial(action, CALLS, warm=True) for name, action in {**actions, "copy": copy}.items()
    }
    trials |= {
        "one call": trial(actions["hetstage"], warm=True),
        "one copy": trial(copy, warm=True),
    }
    seconds = harness.interleaved_medians(trials, ROUNDS)
    ratios = {name: seconds[name] / seconds["copy"] for name in actions}
    return {
        **ratios,
        "one call": seconds["one call"] / seconds["one copy"],
        "copy": seconds["copy"],
    }


def transfers(stage: hs.Stage, case: Case) -> dict[str, float]:
    """Rates over those of copies to and from pinned memory."""
    import cupy

    source, target = arrays(case)
    pinned = cupy.cuda.alloc_pinned_memory(source.nbytes)
    inner, half = source[1:-1, 1:-1, 1:-1], source[..., : source.shape[-1] // 2]
    half_target = cupy.empty_like(half, order="F")
    box = (..., slice(half.shape[-1]))

    def put(name: str, array: Any) -> Callable[[], float]:
        def run() -> float:
            stage.delete(name)
            return trial(lambda: stage.put(name, array))()

        stage.put(name, array)
        return run

    trials = {
        "down": trial(lambda: source.data.copy_to_host(pinned.ptr, source.nbytes)),
        "up": trial(lambda: target.data.copy_from_host(pinned.ptr, source.nbytes)),
        "put": put("u", source),
        "put of the interior": put("inner", inner),
        "get, C to F": trial(lambda: stage.get("u", out=target)),
        "get of half of each row, C to F": trial(lambda: stage.get("u", box=box, out=half_target)),
    }
    seconds = harness.interleaved_medians(trials, ROUNDS, warmup=2)
    check(target, source)
    check(half_target, half)
    check(cupy.asarray(stage.get("inner")), inner)
    stage.delete("u")
    stage.delete("inner")
    shares = [1, inner.size / source.size, 1, half.size / source.size]
    return {"GB/s": source.nbytes / seconds["down"] / 1e9} | {
        name: share * seconds["down" if name.startswith("put") else "up"] / seconds[name]
        for name, share in zip(list(trials)[2:], shares, strict=True)
    }


def on_kokkos(program: Path, address: str, case: Case) -> dict[str, float]:
    command = [str(program), address, case[1], *map(str, case[0]), str(ROUNDS), str(CALLS)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def print_columns(cases: Sequence[Case], columns: Sequence[dict[str, float]]) -> None:
    header = ["", *(f"{'×'.join(map(str, shape))} `{dtype}`" for shape, dtype in cases)]  # noqa: RUF001
    harness.print_table(header, [[row, *(f"{c[row]:.2f}" for c in columns)] for row in columns[0]])


def main(arguments: Sequence[str]) -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument(
        "--kokkos",
        type=Path,
        default=KOKKOS_PROGRAM,
        help="kokkos.cpp, built with a Kokkos for CUDA",
    )
    options = parser.parse_args(arguments)
    if not Path("/dev/nvidiactl").exists() or not options.kokkos.exists():
        print("The GPU benchmarks are left out: they need a GPU, and a Kokkos for CUDA.")
        sys.exit(harness.LEFT_OUT)
    import cupy

    shrink = 8 if options.quick else 1
    cases = [(tuple(math.ceil(n / shrink) for n in shape), dtype) for shape, dtype in CASES]
    print(f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}; {harness.hardware()}\n")
    with hs.serve(memory="6GiB") as service, hs.connect(service.address) as stage:
        kokkos = [on_kokkos(options.kokkos, service.address, case) for case in cases]
        moves = [transfers(stage, case) for case in cases]
    python = [rearrangements(case) for case in cases]

    print("C to F, time over a device-to-device copy:\n")
    print_columns(
        cases,
        [
            {
                "the copy, in ms": 1e3 * p["copy"],
                "`Kokkos::Staging::reorganize`": k["reorganize"],
                "`hs.reorganize`": p["hetstage"],
                "`hs.reorganize`, one call alone": p["one call"],
                "`Kokkos::deep_copy`": k["deep_copy"],
                "PyTorch's `copy_`": p["PyTorch"],
                "`cupy.copyto`": p["CuPy"],
            }
            for k, p in zip(kokkos, python, strict=True)
        ],
    )
    print("Rate over that of a pinned cudaMemcpy:\n")
    rates = [
        {"Kokkos put, F to C": k["put"], "Kokkos get, C to F": k["get"]}
        | {f"Python {name}": rate for name, rate in m.items() if name != "GB/s"}
        for k, m in zip(kokkos, moves, strict=True)
    ]
    print_columns(
        cases,
        [
            {"`cudaMemcpy` to the host, in GB/s": m["GB/s"]} | r
            for m, r in zip(moves, rates, strict=True)
        ],
    )
    worst = max(*(k["reorganize"] for k in kokkos), *(p["hetstage"] for p in python))
    leads = {"`Kokkos::deep_copy`": min(k["deep_copy"] / k["reorganize"] for k in kokkos)}
    leads |= {peer: min(p[peer] / p["hetstage"] for p in python) for peer in ("PyTorch", "CuPy")}
    slowest = min(rate for column in rates for rate in column.values())
    harness.print_targets(
        [
            harness.at_most("the slowest change of layout, over a copy", worst, 1.15),
            *(
                harness.at_least(f"the least lead over {peer}", lead, 2)
                for peer, lead in leads.items()
            ),
            harness.at_least(
                "the slowest put or get, of `cudaMemcpy`'s rate", 100 * slowest, 80, "%"
            ),
        ]
    )
