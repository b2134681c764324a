"""One table of inputs, which must have the same outcome in Python, C and Fortran.

Each case is a put of a few elements on one axis, and then a get of them. Its outcome is the kind of
the error, or else what the step has come to hold.
"""

import json
import math
from typing import NamedTuple

import numpy as np

from hetstage.arrays.dtypes import dtype_of

ARGUMENT, BOUNDS, TYPE = "ARGUMENT", "BOUNDS", "TYPE"
BYTES = np.arange(256, dtype="u1")
POINT = np.dtype([("x", "f4"), ("é\n", "i2", (2,))])


class Case(NamedTuple):
    outcome: str | dict  # An error, or what differs from the step that `Case({})` makes.
    name: str = "u"
    dtype: str = "f8"
    step: int = 0
    start: int = 0
    count: int = 2
    shape: int = 2
    attrs: str = "{}"
    timeout: float = 60

    @property
    def expected(self):
        usual = {"dtype": np.dtype("f8"), "attrs": "{}", "blocks": [(slice(0, 2),)]}
        return self.outcome if isinstance(self.outcome, str) else usual | self.outcome


def spelled(text, dtype):
    return Case({"dtype": np.dtype(dtype)}, dtype=text)


def noted(attrs, result=None):
    return Case({"attrs": result or attrs}, attrs=attrs)


def nested(depth):
    return '{"a": ' + "[" * depth + "]" * depth + "}"


CASES = [
    *(Case({}, name) for name in ["u", "a b/c", "温\u3000度", "a\u200db", "\U000e0000", "é" * 255]),
    *(Case(ARGUMENT, name) for name in ["", "a\nb", "a\x7f", "a\xa0b", "\udc80", "é" * 256]),
    *(spelled(text, "f8") for text in ["<f8", "=f8", "float64"]),
    *(spelled(text, "u1") for text in [">u1", "|u1", "uint8"]),
    *(spelled(text, "M8[s]") for text in ["M8[s]", "<M8[1s]"]),
    spelled(">i4", ">i4"),
    spelled("<S3", "S3"),
    spelled(
        '{"itemsize":8,"offsets":[0,4],"formats":["float32",["i2",[2]]],"names":["x","é\\n"]}',
        POINT,
    ),
    spelled(
        '{"names": ["x", "\\u00e9\\n"], "formats": ["<f4", ["<i2", [2]]], "offsets": [0, 4], '
        '"itemsize": 8, "titles": [null, null]}',
        POINT,
    ),
    *(Case(TYPE, dtype=text) for text in ["O", "f3", "M8[x]", "V0"]),
    Case({}, step=2**60),
    *(Case(ARGUMENT, step=step) for step in [-1, 2**60 + 1]),
    Case({"blocks": [(slice(3, 5),)]}, start=3, shape=5),
    Case({"blocks": []}, start=2, count=0),
    Case(BOUNDS, start=1),
    Case(BOUNDS, start=3),
    *(Case(BOUNDS, shape=shape) for shape in [1, -2, 2**60 + 1]),
    noted('{"dims": null}'),
    noted('{"dims": ["x"]}'),
    noted('{"温\u3000度":1, "t": 2,\r\n"t": 3}', '{"\\u6e29\\u3000\\u5ea6": 1, "t": 3}'),
    noted('{"a": [NaN, -Infinity, 100000000000000000000000000001, "\\udc80"]}'),
    noted(nested(200)),
    *(Case(ARGUMENT, attrs=json.dumps({"dims": dims})) for dims in ["x", ["x", "y"], [1], []]),
    *(Case(ARGUMENT, attrs=json.dumps({key: 1})) for key in ["", "a\tb", "k" * 256]),
    Case(ARGUMENT, attrs=nested(202)),
    Case(ARGUMENT, attrs=json.dumps({"a": "é" * 200_000}, ensure_ascii=False)),
    Case({}, timeout=math.inf),
    *(Case(ARGUMENT, timeout=timeout) for timeout in [-1, math.nan]),
]

#: Python's options, UMMAP_MEM_LIMIT in C and PCAF_SEGSIZE in Fortran all have one parser.
SIZES = [("5000000", 5_000_000), ("4MB", 4 * 10**6), ("1.5g", 3 << 29), (" 9 kiB\r", 9216)]


def encoded(text):
    return text.encode(errors="surrogatepass")


def in_python(stage, case):
    """The error's kind, or None."""
    box = slice(case.start, case.start + case.count)
    try:
        dtype = dtype_of(case.dtype) if case.dtype[0] == "{" else np.dtype(case.dtype)
        is_plain = dtype.itemsize and not dtype.hasobject
        data = np.ndarray(case.count, dtype, BYTES if is_plain else None)
        # Without attrs, the call takes the fast path.
        options = {"box": box, "timeout": case.timeout}
        attrs = json.loads(case.attrs) or None
        stage.put(case.name, data, case.step, shape=case.shape, attrs=attrs, **options)
    except (IndexError, TypeError, ValueError) as error:
        kinds = {IndexError: BOUNDS, TypeError: TYPE, ValueError: ARGUMENT}
        return next(kind for base, kind in kinds.items() if isinstance(error, base))
    out = stage.get(case.name, case.step, out=np.zeros_like(data), **options)
    assert out.tobytes() == data.tobytes()


def check_outcomes(stage, run):
    """`run(cases)` makes their calls, and returns each one's kind of error, or None."""
    # A name of its own keeps each case from the steps of the others.
    cases = [c._replace(name=f"u{n}") if c.name == "u" else c for n, c in enumerate(CASES)]
    errors = run(cases)
    for case, error in zip(cases, errors, strict=True):
        assert (error or what_is_held(stage, case)) == case.expected, str(case)[:300]
    assert stage.variables() == sorted(c.name for c in cases if isinstance(c.outcome, dict))


def what_is_held(stage, case):
    info = stage.info(case.name, case.step)
    got = stage.get(case.name, case.step, box=np.s_[case.start : case.start + case.count])
    assert got.tobytes() == BYTES[: got.nbytes].tobytes()
    # The server takes a block only if its dtype equals that of the step's others.
    stage.put(case.name, got[:0], case.step, box=np.s_[:0], shape=case.shape)
    return {"dtype": info.dtype, "attrs": json.dumps(info.attrs), "blocks": info.blocks}
