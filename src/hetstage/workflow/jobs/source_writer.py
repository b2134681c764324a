"""The writer that stages a source: one array as step 0, or a stream of steps.

Usage: python -m hetstage.workflow.jobs.source_writer (VARIABLE OPTIONS PATH)...

OPTIONS are the source's other keys, as JSON. Several variables are those of one live stream.
"""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext

from hetstage.archives.slabs import SLAB_BYTES
from hetstage.errors import HetstageError
from hetstage.stage import Stage, connect
from hetstage.workflow.jobs.sources import formats
from hetstage.workflow.jobs.sources.stored import StoredStep
from hetstage.workflow.spec.schema import Source


def _rows(sources: Mapping[str, Source]) -> Iterator[dict[str, StoredStep]]:
    """For each step in turn, the variables that have it."""
    variable, source = next(iter(sources.items()))
    if source.is_live:
        from hetstage.workflow.jobs.sources import adios

        names = {variable: each.split()[1] for variable, each in sources.items()}
        parameters = {key: x for each in sources.values() for key, x in each.parameters.items()}
        timeout = max(each.timeout for each in sources.values())
        yield from adios.live_steps(source.split()[0], names, parameters, timeout)
        return
    if source.after:  # It was not there to be checked before the run.
        formats.check(source)
    with formats.opened(source) as steps:
        yield from ({variable: step} for step in steps)


def _put_array(stage: Stage, name: str, step: StoredStep, limit_bytes: int) -> None:
    attrs = step.attrs or None
    for box, data in step.pieces(limit_bytes):
        stage.put(name, data, step.number, box=box, shape=step.shape, attrs=attrs)
        attrs = None


def _put_row(
    stage: Stage, row: Mapping[str, StoredStep], is_stream: bool, limit_bytes: int
) -> None:
    first = next(iter(row.values()))
    # Tasks may write the variable of a single array too, and need not close its step.
    with stage.step(first.number) if is_stream or first.local_blocks else nullcontext() as opened:
        for name, step in row.items():
            if not (opened and step.local_blocks):
                _put_array(stage, name, step, limit_bytes)
                continue
            for read, attrs, origin in step.local_blocks:
                opened._put_block(name, read(), attrs or None, None, origin)


def main(sources: Mapping[str, Source]) -> None:
    source, count = next(iter(sources.values())), 0
    with connect() as stage:
        limit_bytes = min(SLAB_BYTES, stage.stats()["memory_bytes"] // 8)
        for row in filter(None, _rows(sources)):
            _put_row(stage, row, source.is_stream, limit_bytes)
            for name, step in row.items() if not count else ():
                extent = f"in {len(step.local_blocks)} blocks" if step.local_blocks else step.shape
                print(f"staging {sources[name].path}: {step.dtype} {extent}", flush=True)
            count += 1
    print(f"steps staged: {count}")


if __name__ == "__main__":
    triples = zip(*[iter(sys.argv[1:])] * 3, strict=True)
    given = {name: Source(path=path, **json.loads(options)) for name, options, path in triples}
    try:
        main(given)
    except HetstageError:
        raise
    except Exception as error:
        raise ValueError(f"{sys.argv[3]}: {formats.explained(error)}") from error
