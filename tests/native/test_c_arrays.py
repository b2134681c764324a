"""Puts and gets through the C API, against NumPy and Python's client."""

import ctypes as ct

import ml_dtypes  # noqa: F401  It tells NumPy the names of its dtypes.
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native import abi
from native.abi import Array, Client, Field, Refused, Selection, as_numpy, call, describe, made
from numpy.testing import assert_array_equal

import hetstage as hs
from hetstage.arrays.dtypes import SMALL_FLOATS

CUBE = np.arange(3 * 5 * 7.0).reshape(3, 5, 7)
PARTICLE = np.dtype([("id", "i2"), ("v", "f4", (3,)), ("mé/\U0001d465", "f8")], align=True)


def noise(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(bytearray(np.random.default_rng(0).bytes(size)), dtype).reshape(shape)


@st.composite
def strided(draw, shape):
    """Zeros, in any order, with gaps and backwards."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    base = np.zeros([shape[axis] * abs(steps[axis]) for axis in order], "i4")
    return base.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


@settings(max_examples=60)
@given(shape=st.lists(st.integers(1, 14), max_size=4), data=st.data())
def test_any_strides_and_boxes(c, stage, shape, data):
    if stage.variables():
        call("delete", c.handle, "u", 0)
    whole = noise(shape, "i4")
    parts = data.draw(st.integers(1, 4)) if shape else 1
    for part in range(parts):
        start, count = (ct.c_int64 * 4)(), (ct.c_int64 * 4)()
        call("decompose", len(shape), shape, parts, part, start, count)
        box = tuple(slice(start[axis], start[axis] + count[axis]) for axis in range(len(shape)))
        assert_array_equal(whole[box], whole[hs.decompose(shape, parts, part)])
        block = data.draw(strided(count[: len(shape)]))
        block[...] = whole[box]
        c.put("u", block, start=start, global_shape=shape)
    assert_array_equal(stage.get("u"), whole, strict=True)

    start = [data.draw(st.integers(0, extent)) for extent in shape]
    every = [data.draw(st.integers(1, 3)) for _ in shape]
    expected = whole[tuple(slice(s, None, e) for s, e in zip(start, every, strict=True))]
    out = data.draw(strided(expected.shape))
    assert_array_equal(c.get("u", out, start=start, every=every), expected)


@pytest.mark.parametrize("layout", ["C", "F", "2,0,1", "1, 2, 0"])
@pytest.mark.parametrize("flags", [0, abi.TCP])
def test_dense_arrays_need_only_a_layout(service, stage, layout, flags):
    order = {"C": (0, 1, 2), "F": (2, 1, 0)}.get(layout) or eval(layout)
    big = noise((30, 50, 7), "i8")
    dense = np.ascontiguousarray(big.transpose(order)).transpose(np.argsort(order))
    with Client(service.address, flags=flags) as c:
        c.put("u", describe(dense, strides_bytes=None, layout=layout))
        assert_array_equal(stage.get("u"), big)
        out = np.zeros_like(dense)
        c.get("u", describe(out, strides_bytes=None, layout=layout))
    assert_array_equal(out, big)


@pytest.mark.parametrize(
    "text",
    [
        "b1",
        "i1",
        ">u1",
        "<i2",
        ">i4",
        "=u8",
        "f2",
        "f4",
        ">f8",
        "f16",
        "c8",
        "c16",
        "c32",
        "S5",
        "U3",
        ">U1",
        "V7",
        "M8[ns]",
        "m8[25us]",
        "M8",
        "float64",
        "uint16",
        "complex64",
        "bool",
        *sorted(SMALL_FLOATS),
    ],
)
def test_dtypes_are_numpys(c, stage, text):
    values = noise((6,), text)
    c.put("u", describe(values[:3], dtype=text), global_shape=[6])
    stage.put("u", values[3:], box=np.s_[3:], shape=6)  # The server compares the two dtypes.
    assert stage.get("u").dtype == values.dtype
    assert c.get("u", np.empty_like(values)).tobytes() == values.tobytes()


@pytest.mark.parametrize(
    "text",
    ["", "f", "f3", "O", "O8", "i16", "double", "M8[x]", "S0", "(3,)f4", "[1]", "S99999999999"],
)
def test_other_texts_are_no_dtypes(c, text):
    with pytest.raises(Refused, match=r"^TYPE: put 'u' step 0: .*dtype"):
        c.put("u", describe(CUBE, dtype=text))


def test_a_struct_is_a_structured_dtype(c, stage):
    fields = (Field * 3)()
    for index, name in enumerate(PARTICLE.names):
        kind, offset = PARTICLE.fields[name]
        shape = {"ndim": len(kind.shape), "shape": kind.shape}
        fields[index] = Field(name=name, dtype=kind.base.str[1:], offset_bytes=offset, **shape)
    text = made("dtype_record", fields, 3, PARTICLE.itemsize, kind=ct.c_char_p).value
    records = np.zeros(2000, PARTICLE)
    records["v"] = np.arange(6000).reshape(-1, 3)
    c.put("p", describe(records[:900], dtype=text), global_shape=[2000])
    stage.put("p", records[900:], box=np.s_[900:], shape=2000)
    assert_array_equal(stage.get("p"), records, strict=True)
    assert_array_equal(c.get("p", np.ones_like(records)), records)

    v = np.zeros((2000, 3), "f4")
    c.get("p", describe(v[:, 0], field="v", dtype="(3,)f4"))
    assert_array_equal(v, records["v"])

    field = Field.from_address(made("dtype_field", text, 1).value)
    assert (field.name, field.dtype, field.offset_bytes, field.shape[0]) == (b"v", b"<f4", 4, 3)
    assert call("dtype_field", text, 3, ct.byref(ct.c_void_p())) == abi.END
    with pytest.raises(Refused, match=r"^TYPE: .*offset 16 is not inside"):
        made("dtype_record", fields, 3, 20)


def test_pythons_records_keep_their_text(c, stage):
    nested = np.dtype([(("title", 'a"\\\n'), PARTICLE, (2, 2)), ("when", "M8[s]")])
    stage.put("p", np.zeros(3, nested))
    info = abi.Info.from_address(made("info", c.handle, "p", 0, 0).value)
    c.put("q", describe(np.zeros(3, nested), dtype=info.dtype))
    call("info_free", info)
    stage.put("q", np.zeros(3, nested))
    assert stage.get("q").dtype == nested


def test_a_struct_of_arrays(c, stage):
    x, n = noise((40, 90), "i8"), noise((40, 90), "u1")
    c.put("p", describe(x, field="x", next=describe(np.asfortranarray(n), field="n")))
    assert stage.get("p").dtype == [("x", "i8"), ("n", "u1")]
    x_out, n_out = np.zeros_like(x), np.zeros_like(n)
    c.get("p", describe(n_out, field="n", next=describe(x_out, field="x")))
    assert_array_equal(x_out, x)
    assert_array_equal(n_out, n)
    with pytest.raises(Refused, match=r"^ARGUMENT: .*the fields 'x', 'n'"):
        c.get("p", describe(n_out, field="n", next=describe(x_out, field="y")))
    with pytest.raises(Refused, match=r"^TYPE: .*Give it \|u1"):
        c.get("p", describe(x_out, field="n"))


@pytest.mark.parametrize("periodic", range(4))
@pytest.mark.parametrize("start", [(0, 0), (1, 3), (2, 2), (3, 4)])
def test_a_halo_fills_ghost_cells_and_leaves_those_outside(c, stage, periodic, start):
    padded = whole = np.arange(42).reshape(6, 7)
    stage.put("u", whole)
    for axis in range(2):
        widths = [(2, 2) if other == axis else (0, 0) for other in range(2)]
        how = {"mode": "wrap"} if periodic >> axis & 1 else {"constant_values": -1}
        padded = np.pad(padded, widths, **how)
    out = c.get("u", np.full((7, 7), -1), start=start, halo=(2, 2), periodic=periodic)
    assert_array_equal(out, padded[start[0] :, start[1] :][:7, :7])
    out = c.get("u", np.full((10, 11), -1), halo=(2, 2), periodic=periodic)
    assert_array_equal(out, padded)

    box = tuple(slice(first, first + 3) for first in start)
    clipped = stage.get("u", box=box, halo=2, periodic=[a for a in range(2) if periodic >> a & 1])
    what = {"start": start, "count": (3, 3), "halo": (2, 2), "periodic": periodic}
    assert_array_equal(c.get("u", np.zeros_like(clipped), **what), clipped)
    with pytest.raises(Refused, match=r"^BOUNDS: .*past the end of axis 0"):
        c.get("u", np.zeros((7, 7), int), start=(4, 0), halo=(2, 2), periodic=periodic)


@pytest.mark.parametrize(
    ("shape", "dtype", "what", "error"),
    [
        ((3, 5, 7), "i8", {}, "TYPE: .*dtype <i8, and nothing is cast. Give it <f8"),
        ((3, 5, 7), ">f8", {}, "TYPE: "),
        ((7, 5, 3), "f8", {}, r"BOUNDS: .*the box's shape, \(3, 5, 7\)"),
        ((105,), "f8", {}, "BOUNDS: "),
        ((3, 5), "f8", {"start": (0, 0)}, "BOUNDS: .*2 axes, but the step has 3"),
        ((3, 5, 7, 1), "f8", {"start": (0,) * 4}, "BOUNDS: .*4 axes"),
        ((2, 2, 2), "f8", {"start": (0, 4, 0)}, r"BOUNDS: .* box \[0:2, 4:6, 0:2\]: .*axis 1"),
        ((2, 1, 2), "f8", {"start": (0, 4, 0), "count": (2, 2, 2)}, "BOUNDS: .*axis 1"),
        ((2, 2, 2), "f8", {"start": (0, -2, 0)}, r"BOUNDS: .*start is \(0, -2, 0\)"),
        ((2, 2, 2), "f8", {"start": (0, 2**60, 0)}, r"BOUNDS: .*past 2\*\*60"),
        ((2, 2, 2), "f8", {"every": (1, 0, 1)}, "BOUNDS: .*`every` is 0"),
        ((2, 2, 2), "f8", {"start": (0, 0, 0), "halo": (2, 0, 0)}, "BOUNDS: .*no room"),
        ((3, 5, 7), "f8", {"version": 0}, "ARGUMENT: .*version 0"),
        ((3, 5, 7), "f8", {"version": 1000}, "ARGUMENT: .*version 1000"),
        ((3, 5, 7), "f8", {"plugin": "nothing"}, "ARGUMENT: .*'nothing'"),
    ],
)
def test_a_get_that_does_not_fit_writes_nothing(c, shape, dtype, what, error):
    c.put("u", CUBE)
    out = np.zeros(shape, dtype)
    with pytest.raises(Refused, match=f"^{error}"):
        c.get("u", out, **what)
    assert not out.any()


@pytest.mark.parametrize(
    ("array", "where", "error"),
    [
        ({"ndim": 17}, {}, "BOUNDS: .*0 to 16"),
        ({"ndim": -1}, {}, "BOUNDS: .*0 to 16"),
        ({"shape": None}, {}, "ARGUMENT: .*shape is NULL"),
        ({"shape": (3, -5, 7)}, {}, "BOUNDS: "),
        ({"shape": (2**40,) * 3}, {}, r"BOUNDS: .*2\*\*60 bytes"),
        ({"data": None}, {}, "ARGUMENT: .*data is NULL"),
        ({"dtype": None}, {}, "ARGUMENT: .*dtype is NULL"),
        ({"strides_bytes": (35, 7, 1)}, {}, "ARGUMENT: .*Give strides in bytes"),
        ({"strides_bytes": (-(2**63), 56, 8)}, {}, "ARGUMENT: .*stride of axis 0"),
        ({"layout": "0,1"}, {}, "ARGUMENT: .*3 dimensions"),
        ({"layout": "soa"}, {}, "ARGUMENT: .*not a memory order"),
        ({}, {"start": (1, 0, 0), "global_shape": (3, 5, 7)}, "BOUNDS: .*not inside the shape"),
        ({}, {"attrs": "{time: 1}"}, "ARGUMENT: .*not JSON: .*double quotes"),
        ({}, {"attrs": '{"t": 01}'}, "ARGUMENT: .*not JSON"),
        ({}, {"attrs": '{"t": 1} x'}, "ARGUMENT: .*not JSON"),
        ({}, {"attrs": b'{"t": "\xe9"}'}, "ARGUMENT: .*UTF-8"),
        ({}, {"attrs": '{"t": ' + "[" * 100000}, "ARGUMENT: .*nesting"),
        ({}, {"attrs": "[1]"}, "ARGUMENT: .*not a JSON object"),
        ({}, {"attrs": '{"": 1}'}, "ARGUMENT: .*key of attrs"),
        ({}, {"attrs": '{"dims": ["x"]}'}, "ARGUMENT: .*3 names"),
        ({}, {"attrs": '{"t": "' + "x" * 2**20 + '"}'}, "ARGUMENT: .*1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_put_changes_nothing(c, stage, array, where, error):
    with pytest.raises(Refused, match=f"^{error}"):
        c.put("u", describe(CUBE, **array), **where)
    assert stage.variables() == []


@pytest.mark.parametrize("name", [None, "", "a\nb", b"\xff", "é" * 256], ids=range(5))
def test_bad_names(c, name):
    with pytest.raises(Refused, match=r"^ARGUMENT: put: .* cannot name a variable"):
        c.put(name, CUBE)


def test_empty_arrays_need_no_data(c, stage):
    nothing = Array(ndim=2, dtype="f4", shape=(0, 4))
    c.put("u", nothing)
    c.get("u", nothing)
    assert stage.get("u").shape == (0, 4)


def test_a_put_may_repeat_elements_but_a_get_may_not(c, stage):
    repeated = np.broadcast_to(CUBE[0], CUBE.shape)
    c.put("u", repeated)
    assert_array_equal(stage.get("u"), repeated)
    with pytest.raises(Refused, match=r"^ARGUMENT: .*stride of axis 0 is 0"):
        c.get("u", repeated)


def test_plugins(c):
    c.put("u", CUBE)
    expected = CUBE[:, 1:3][::2].astype("f4")
    what = {"start": (0, 1, 0), "count": (3, 2, 7), "plugin": "native_halve"}
    assert_array_equal(c.get("u", np.zeros_like(expected), **what), expected)
    lease = c.begin("view", "u", Array(layout="F"), Selection(ndim=3, **what))
    seen = as_numpy(call("lease_array", lease))
    assert seen.flags.f_contiguous
    assert_array_equal(seen, expected, strict=True)
    call("lease_free", lease)
    c.put("point", np.array(1.0))
    with pytest.raises(Refused, match=r"(?s)^PLUGIN: get 'point'.*IndexError"):
        c.get("point", expected, plugin="native_halve")


@pytest.mark.full
def test_more_than_2_to_the_31_elements():
    big = np.zeros(2**31 + 8, "u1")
    big[-9:] = range(9)
    with hs.serve(memory="3GiB") as roomy, Client(roomy.address) as c:
        c.put("u", big)
        assert c.get("u", np.zeros(8, "u1"), start=[2**31]).tolist() == list(range(1, 9))
