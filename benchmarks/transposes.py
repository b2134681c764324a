"""`hs.reorganize` on a GPU beside a plain copy, for many shapes and dtypes. Needs CuPy."""

import math
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import hetstage as hs
from benchmarks import gpu, harness

Case = tuple[tuple[int, ...], str, str | tuple[int, ...]]

#: About 1 GiB each, from C order to the one that is named.
CASES: list[Case] = [
    ((1024, 1024, 1024), "u1", "F"),
    ((1021, 1023, 1025), "u1", "F"),
    ((357_913_941, 3), "u1", "F"),
    ((160, 3, 1080, 1920), "u1", (0, 2, 3, 1)),
    ((18_917, 18_919, 3), "u1", (1, 0, 2)),
    ((1024, 512, 1024), "f2", "F"),
    ((811, 813, 815), "f2", "F"),
    ((107_374_183, 5), "f2", "F"),
    ((640, 640, 640), "f4", "F"),
    ((645, 647, 643), "f4", "F"),
    ((89_478_485, 3), "f4", "F"),
    ((4, 67_108_865), "f4", "F"),
    ((447, 449, 445, 3), "f4", "F"),
    ((512, 512, 512), "f8", "F"),
    ((500, 501, 503), "f8", "F"),
    ((44_739_243, 3), "f8", "F"),
    ((41, 43, 41, 43, 43), "f8", "F"),
    ((512, 256, 512), "c16", "F"),
    ((405, 407, 403), "c16", "F"),
    ((2, 33_554_433), "c16", "F"),
]


def over_a_copy(case: Case) -> float:
    import cupy

    shape, dtype, layout = case
    size_bytes = math.prod(shape) * cupy.dtype(dtype).itemsize
    # Bytes below 64 make no NaN, which would equal nothing.
    noise = cupy.random.randint(1, 64, size_bytes, "u1")
    source = noise.view(dtype).reshape(shape)
    target = hs.reorganize(source, layout)
    gpu.check(target, source)
    actions = {
        "hetstage": lambda: hs.reorganize(source, layout, out=target),
        "copy": lambda: target.data.copy_from_device_async(source.data, size_bytes),
    }
    trials = {name: gpu.trial(action, gpu.CALLS, warm=True) for name, action in actions.items()}
    seconds = harness.interleaved_medians(trials, gpu.ROUNDS)
    return seconds["hetstage"] / seconds["copy"]


def main(arguments: Sequence[str]) -> None:
    options = harness.argument_parser(__doc__).parse_args(arguments)
    if not Path("/dev/nvidiactl").exists():
        print("The transposes are left out: they need a GPU.")
        sys.exit(harness.LEFT_OUT)
    import cupy

    cases = CASES[::5] if options.quick else CASES
    print(f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}\n")
    ratios = [over_a_copy(case) for case in cases]
    harness.print_table(
        ["shape", "dtype", "to", "time over a copy"],
        [
            ["×".join(map(str, shape)), f"`{dtype}`", str(layout), f"{ratio:.2f}"]  # noqa: RUF001
            for (shape, dtype, layout), ratio in zip(cases, ratios, strict=True)
        ],
    )
    mean = statistics.geometric_mean(ratios)
    harness.print_targets(
        [
            harness.at_most(f"{len(cases)} shapes over a copy, geometric mean", mean, 1.2),
            harness.at_most("the worst shape over a copy", max(ratios), 1.6),
        ]
    )


if __name__ == "__main__":
    main(sys.argv[1:])
