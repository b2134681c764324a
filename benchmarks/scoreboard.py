"""Keeps what the benchmarks print in docs/performance.md, and the headlines in the README.

A region of a page lies between the lines `<!-- NAME -->` and `<!-- /NAME -->`. The benchmark
`benchmarks.NAME` has the region NAME, under a heading of that name. Its targets go to the region
`scoreboard`, and all else that it prints to its own.
"""

import re
from pathlib import Path

from benchmarks.harness import MET, TARGETS_HEADER, table

PAGE = "docs/performance.md"

_BOARD = "scoreboard"
_TARGETS = re.compile(rf"^{re.escape(table(TARGETS_HEADER, []))}(?:\|.*\n)*\n?", re.MULTILINE)


def benchmarks(page: str) -> list[str]:
    """Their names, in the page's order."""
    return [name for name in re.findall(r"^<!-- (\w+) -->$", page, re.MULTILINE) if name != _BOARD]


def record(root: Path, name: str, output: str) -> None:
    page_path, readme_path = root / PAGE, root / "README.md"
    page = with_results(page_path.read_text(), name, output)
    page_path.write_text(page)
    readme_path.write_text(with_headlines(readme_path.read_text(), page))


def with_results(page: str, name: str, output: str) -> str:
    """The page, with this benchmark's output in place of its last."""
    label, order = f"[{name}](#{name})", benchmarks(page)
    rows = [row for row in _rows(_region(page, _BOARD))[1:] if row[0] != label]
    rows += [[label, *row] for found in _TARGETS.findall(output) for row in _rows(found)[1:]]
    rows.sort(key=lambda row: order.index(row[0].partition("#")[2].rstrip(")")))
    board = table(("benchmark", *TARGETS_HEADER), rows)
    page = _with_region(page, _BOARD, f"{_tally(rows)}.\n\n{board}")
    tables = _TARGETS.sub("", output)
    return _with_region(page, name, f"```sh\npython -m benchmarks.{name}\n```\n\n{tables}")


def with_headlines(readme: str, page: str) -> str:
    """The README, with the exchange's first table as it is from Python, and the kernels' mean."""
    exchange, board = _region(page, "exchange"), _rows(_region(page, _BOARD))[1:]
    hardware = re.findall(r"^(.+), Linux, ", exchange, re.MULTILINE)[0]
    rows = [row for row in _rows(re.findall(r"(?:^\|.*\n)+", exchange, re.M)[0]) if row[1] != "C"]
    columns = [c for c in zip(*rows, strict=True) if c[0] not in ("from", "in `stage.step`")]
    header, *steps = zip(*columns, strict=True)
    mean = next(row[2] for row in board if "copies over memcpy, geometric mean" in row[1])
    text = (
        f"The time of a step from one Python writer to one reader, on {hardware}:\n\n"
        + table(header, steps)
        + f"\nOver 40 changes of layout, the copy kernels take {mean} the time of `memcpy`.\n"
        f"{_tally(board)}: [the scoreboard]({PAGE}) has them all, with their methods."
    )
    return _with_region(readme, "headlines", text)


def _tally(rows: list[list[str]]) -> str:
    return f"{sum(row[-1] == MET for row in rows)} of {len(rows)} targets are met"


def _rows(text: str) -> list[list[str]]:
    """The cells of a table, from its header on."""
    lines = [line for line in text.splitlines() if line.startswith("|") and "| --- |" not in line]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def _span(page: str, name: str) -> slice:
    opening = f"<!-- {name} -->\n"
    return slice(page.index(opening) + len(opening), page.index(f"<!-- /{name} -->\n"))


def _region(page: str, name: str) -> str:
    return page[_span(page, name)]


def _with_region(page: str, name: str, text: str) -> str:
    span = _span(page, name)
    return f"{page[: span.start]}\n{text.strip()}\n\n{page[span.stop :]}"
