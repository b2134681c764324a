"""A mean over many small steps: by `to_xarray`, by the xarray engine, and by a loop of gets.

Each time includes making the dataset, and letting its steps go. The steps have dims and a time.
"""

import gc
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

import hetstage as hs
from benchmarks import harness

GETS, LAZY, ENGINE = "a loop of gets", "`to_xarray`", "the xarray engine"


def main(argv: Sequence[str] | None = None) -> None:
    options = harness.argument_parser(__doc__).parse_args(argv)
    count, rounds = (300, 1) if options.quick else (2000, 21)
    # Small integers, so that every order of summing gives the same.
    u = np.random.default_rng(0).integers(100, size=(count, 128)).astype("f8")
    with hs.serve(memory="256MiB") as service, hs.connect(service.address) as stage:
        for step, array in enumerate(u):
            stage.put("u", array, step, attrs={"dims": ["x"], "time": step / 2})

        def trial(mean: Callable[[], np.ndarray]) -> Callable[[], float]:
            def checked() -> None:
                if not np.allclose(mean(), expected, rtol=1e-12):
                    raise AssertionError("the mean is wrong")
                gc.collect(1)  # Whatever still keeps the steps is paid for here.

            return harness.timed(checked)

        expected = u.mean(axis=0)
        means = {
            GETS: lambda: np.mean([stage.get("u", step) for step in range(count)], axis=0),
            LAZY: lambda: stage.to_xarray("u").u.mean("step").values,
            ENGINE: lambda: xr.open_dataset(stage, engine="hetstage").u.mean("step").values,
        }
        times = harness.interleaved_medians({n: trial(mean) for n, mean in means.items()}, rounds)

    print(f"The mean of {count} steps of 1 KiB on {harness.hardware()}\n")
    harness.print_table(list(times), [list(map(harness.duration, times.values()))])
    harness.print_targets([harness.at_most(f"{LAZY} over {GETS}", times[LAZY] / times[GETS], 3)])


if __name__ == "__main__":
    main()
