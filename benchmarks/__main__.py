"""Runs every benchmark in turn."""

import importlib
import sys

from benchmarks import harness

BENCHMARKS = (
    "coarrays",
    "exchange",
    "fusion",
    "gpu",
    "hdf5",
    "kernels",
    "languages",
    "mapreduce",
    "policies",
    "redistribution",
    "reduction",
    "report",
    "service",
    "simulation",
    "storage",
    "tracing",
    "windows",
)

harness.argument_parser(__doc__).parse_args()
for name in BENCHMARKS:
    importlib.import_module(f"benchmarks.{name}").main(sys.argv[1:])
