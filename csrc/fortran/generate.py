"""Writes the Fortran module as one plain source file, since Fortran has no templates.

Usage: generate.py hetstage.h OUTPUT

In the parts, the lines between `!each NAME` and `!end NAME` are repeated: for each word after NAME,
in place of `$NAME`, or else for each row of that table, with its values in place of their `$keys`.
`!use NAME` stands for the lines between `!define NAME` and `!end NAME`.
"""

import re
import sys
from pathlib import Path
from string import Template

PARTS = ("binding.f90.in", "arrays.f90.in", "calls.f90.in", "hetstage.f90.in")
TYPES = {
    "b1": "logical(c_bool)",
    "i1": "integer(c_int8_t)",
    "i2": "integer(c_int16_t)",
    "i4": "integer(c_int32_t)",
    "i8": "integer(c_int64_t)",
    "f4": "real(c_float)",
    "f8": "real(c_double)",
    "c8": "complex(c_float_complex)",
    "c16": "complex(c_double_complex)",
}
MAX_RANK = 7
STATUS = re.compile(r"HETSTAGE_(OK|END|PENDING|ERR_)")

Table = list[dict[str, object]]


def rank_row(rank: int) -> dict[str, object]:
    axes = range(1, rank + 1)
    return {
        "rank": rank,
        "colons": ", ".join(":" for _ in axes),
        "element": ", ".join(f"i({axis})" for axis in axes),
        "section": ", ".join(["1:last(1):stride", *(f"1:last({axis})" for axis in axes[1:])]),
    }


def renamed(constant: str) -> str:
    """Fortran ignores case, so the flag HETSTAGE_LATEST would clash with the call."""
    return constant if STATUS.match(constant) else constant.replace("HETSTAGE", "FLAG")


def blocks(word: str) -> re.Pattern[str]:
    return re.compile(rf"^ *!{word} (\w+)([\w ]*)\n(.*?)^ *!end \1\n", re.M | re.S)


def expand(text: str, tables: dict[str, Table]) -> str:
    def repeat(block: re.Match[str]) -> str:
        name, words, body = block.groups()
        rows = [{name: word} for word in words.split()] or tables[name]
        return "".join(map(Template(expand(body, tables)).safe_substitute, rows))

    return blocks("each").sub(repeat, text)


def main(header: str, output: str) -> None:
    constants = re.findall(r"^  (HETSTAGE_\w+) = (-?\d+)", Path(header).read_text(), re.M)
    tables: dict[str, Table] = {
        "constant": [{"name": renamed(name), "value": value} for name, value in constants],
        "status": [{"name": name} for name, _ in constants if STATUS.match(name)],
        "type": [{"dtype": dtype, "type": name} for dtype, name in TYPES.items()],
        "rank": [rank_row(rank) for rank in range(1, MAX_RANK + 1)],
    }
    text = "\n".join(Path(__file__).with_name(part).read_text() for part in PARTS)
    defined = {name: body for name, _, body in blocks("define").findall(text)}
    text = re.sub(r" *!use (\w+)\n", lambda use: defined[use[1]], blocks("define").sub("", text))
    Path(output).write_text(expand(text, tables))


if __name__ == "__main__":
    main(*sys.argv[1:])
