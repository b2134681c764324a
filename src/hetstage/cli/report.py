"""`hetstage report`."""

from pathlib import Path

from hetstage.analysis.runs import load_run
from hetstage.errors import HetstageError


def report(run_dir: Path, output: Path | None, perfetto: bool) -> None:
    try:
        run = load_run(run_dir)
    except ModuleNotFoundError as error:
        raise HetstageError(str(error)) from None
    if perfetto:
        print(f"Wrote {run.to_perfetto(output)}")
        return
    file = run.report(output)
    if run.cause:
        print(run.cause.partition("\n")[0])
    for finding in run.findings:
        print(f"- {finding}")
    print(f"Wrote {file}")
