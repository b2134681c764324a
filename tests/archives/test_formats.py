"""What is written comes back, from hetstage's reader and from each format's own library."""

import json
import pickle
import shutil
import sys
from contextlib import closing
from math import inf, nan

import h5py
import ml_dtypes
import numpy as np
import pytest
import xarray as xr
import zarr
from archives.writing import SUFFIXES, new_step, pattern, whole_steps, write, writer_of
from numpy.testing import assert_array_equal

import hetstage as hs
from hetstage.archives import is_archive, read_archive

ATTRS = {
    "history": "made by sim\nsmoothed",
    "looks like JSON": "[1, 2]",
    "nul": "a\0b",
    "surrogate": "\udc80",
    "empty": "",
    "é/.": ["é", "b"],
    "range": [0, nan],
    "limits": [-inf, nan],
    "levels": [n / 2 for n in range(4000)],
    "rotation": [[0, 1], [1, 0]],
    "mesh": {"dx": None},
    "flags": [],
    "parent": None,
    "on": True,
    "count": 7,
    "seed": 2**64 - 1,
    "huge": 2**80,
    "mixed": [2**60 + 1, 0.5, "a"],
    "_FillValue": -1.0,
    **dict.fromkeys(["", "key\0", "\udc80", "long" * 20_000, "hetstage_attrs"], 1),
}
RECORD = np.dtype([("id", "u2"), ("x", "f8"), ("tag", "U2")], align=True)


@pytest.fixture(params=SUFFIXES)
def path(request, tmp_path):
    return tmp_path / f"a{request.param}"


def test_attrs_come_back_equal(path):
    write(path, {0: pattern(0), 3: pattern(3)}, lambda step: ATTRS | {"time": step / 2})
    for step in read_archive(path)["u"].steps:
        expected = ATTRS | {"time": step.number / 2}
        assert json.dumps(step.attrs, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_boxes_of_steps_that_take_several_slabs(path, compression):
    arrays = {step: pattern(step, (5, 301, 400)) for step in (2, 10)}
    write(path, arrays, {"dims": ["y", "x", "z"]}, compression=compression)
    reader, steps = pickle.loads(pickle.dumps(read_archive(path)["u"]))
    assert [(step.number, step.shape) for step in steps] == [(n, (5, 301, 400)) for n in arrays]
    for box in (), np.s_[1, 7:300:3, 5:], np.s_[4, 2, 1], np.s_[:, 3:3, 0], (slice(1, 3),):
        assert_array_equal(reader.read(10, box), arrays[10][box], strict=True)
    assert_array_equal(reader.read_steps([10, 2], np.s_[:, 0]), [arrays[n][:, 0] for n in (10, 2)])
    with pytest.raises(hs.MissingData, match="no step 3"):
        reader.read(3, ())


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_every_kind_of_element_and_name(tmp_path, suffix):
    arrays = {
        "scalar": np.array(2.5, ">f4"),
        "mesh": np.zeros((0, 3), "i1"),
        "mesh/0x": np.array([(1, 2.5, "é"), (2, 4, "ab")], RECORD),
        "7/5": np.array(["2001-02-03"], "M8[s]"),
        "step": np.array([1 + 2j], "c8"),
        "time": np.array([True, False]),
        "100% é": np.array([b"ab", b"c"]),
    }
    for name, array in arrays.items():
        write(tmp_path / f"a{suffix}", {4: array}, {"time": 1}, name=name, names=list(arrays))
    found = read_archive(tmp_path / f"a{suffix}")
    assert set(found) == set(arrays)
    for name, array in arrays.items():
        assert_array_equal(found[name].reader.read(4, ()), array, strict=True)


@pytest.mark.parametrize(("suffix", "compression"), [(".h5", "zstd"), (".zarr", None)])
def test_compression_saves_room(tmp_path, suffix, compression):
    array = pattern(1, (300, 1000))
    path = write(tmp_path / f"a{suffix}", {1: array}, compression=compression)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < array.nbytes / 4
    assert whole_steps(path) == [1]


def test_a_missing_package_is_named_with_its_extra(tmp_path, monkeypatch):
    path = write(tmp_path / "a.h5", {0: pattern(0, (100, 100))}, compression="zstd")
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'hetstage\[zstd\]'"):
        whole_steps(path)


def test_an_archive_is_known_by_its_content_and_from_its_successor(path):
    assert not is_archive(path) and not is_archive(path.parent)
    reader, _ = read_archive(write(path, {0: pattern(0)}))["u"]
    old = path.rename(f"{path}.old1")
    assert is_archive(old) and whole_steps(old) == [0]
    write(path, {0: pattern(1)})
    with pytest.raises(hs.MissingData, match="another run has replaced"):
        reader.read(0, ())


def test_a_copy_that_is_cut_short_gives_no_zeros(path):
    write(path, {0: pattern(0), 1: pattern(1)})
    if path.is_dir():
        shutil.rmtree(path / "u/c/1")
    else:
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="is damaged"):
        whole_steps(path)


def test_a_zarr_archive_that_has_lost_a_part_does_not_pass_for_whole(tmp_path):
    path = write(tmp_path / "a.zarr", {0: pattern(0), 1: pattern(1)})
    shutil.rmtree(path / "u/c/1")
    assert xr.open_zarr(path).u[1].isnull().all()
    log = path / "u/steps.jsonl"
    log.write_bytes(log.read_bytes().rpartition(b'{"step"')[0])
    with pytest.raises(ValueError, match="lacks steps"):
        read_archive(path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_what_xarray_saves_from_an_archive_is_no_archive(tmp_path):
    dataset = xr.open_zarr(write(tmp_path / "a.zarr", {0: pattern(0)}), chunks=None)
    dataset.to_zarr(tmp_path / "b.zarr")
    dataset.to_netcdf(tmp_path / "b.nc")
    assert not is_archive(tmp_path / "b.zarr") and not is_archive(tmp_path / "b.nc")


def test_h5py_sees_only_the_steps(tmp_path):
    path = write(tmp_path / "a.h5", {n: pattern(n) for n in range(3)}, {"time": 1.5, "text": "a\n"})
    with h5py.File(path, "a") as file:
        file.visit((names := []).append)
        assert names == ["u", "u/0", "u/1", "u/2"]
        assert dict(file["u/2"].attrs) == {"time": 1.5, "text": "a\n"}
        file["u"].attrs["note"] = "the user's own"
        file["u/mean"] = 1.0
    write(path, {3: pattern(3), 4: pattern(4)})
    with h5py.File(path) as file:
        assert list(file["u"]) == [*"01234", "mean"] and file["u"].attrs["note"] == "the user's own"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("consolidated", [None, False])
def test_plain_xarray_opens_zarr(tmp_path, consolidated):
    path, names = tmp_path / "a.zarr", ["u", "v", "mesh"]

    def attrs(step):
        return {"dims": ["y", "x"], "units": "K", "time": step / 4, "dt": step, "_FillValue": -1.0}

    for name in "u", "v":
        write(path, {n: pattern(n) for n in (0, 2, 6)}, attrs, name=name, names=names)
    write(path, {0: np.arange(7)}, {"dims": ["x"]}, name="mesh", names=names)
    dataset = xr.open_zarr(path, consolidated=consolidated, chunks=None)
    assert dataset.u.dims == dataset.v.dims == ("step", "y", "x")
    assert dataset.step.values.tolist() == (4 * dataset.time).values.tolist() == [0, 2, 6]
    assert dataset.u.attrs == {"units": "K"}
    assert_array_equal(dataset.v.sel(step=6), pattern(6))
    assert dataset.mesh.dims == ("mesh_step", "mesh_x")
    assert_array_equal(zarr.open_array(path / "u", mode="r")[1], pattern(2))


@pytest.mark.parametrize("consolidated", [None, False])
@pytest.mark.parametrize("order", ["uvw", "wvu"])
def test_zarr_coordinates_are_right_whichever_archiver_is_first(tmp_path, consolidated, order):
    def attrs(step):
        once = {} if step else {"dims": ["y", "x"]}
        once |= {"level": 5 * step, "level.units": "m"}
        return once | {"time": step + (name == "w") / 2, "time.units": "hours since 2020-01-01"}

    for name in order:
        path = write(
            tmp_path / "a.zarr", {0: pattern(0), 1: pattern(1)}, attrs, name=name, names=[*"uvw"]
        )
    dataset = xr.open_zarr(path, consolidated=consolidated)
    assert set(dataset.coords) == {"step", "level", "time", "w_time"}
    assert dataset.level.values.tolist() == [0, 5] and dataset.level.attrs == {"units": "m"}
    assert dataset.w.dims == ("step", "y", "x") and not dataset.w.attrs
    assert dataset.time.dt.hour.values.tolist() == [0, 1]
    assert dataset.w_time.dt.minute.values.tolist() == [30, 30]


def test_live_zarr_shows_the_steps_that_all_variables_have(tmp_path):
    path, names = tmp_path / "a.zarr", ["u", "v"]
    u, v = (writer_of(path, name, names) for name in names)
    u.append([new_step(n, pattern(n)) for n in range(3)])
    v.append([new_step(n, pattern(n)) for n in range(2)])
    assert xr.open_zarr(path).sizes == {"step": 2, "dim_0": 3, "dim_1": 4}
    v.finish()
    assert xr.open_zarr(path).sizes == {"step": 3, "v_step": 2, "dim_0": 3, "dim_1": 4}


@pytest.mark.parametrize(
    ("suffix", "array", "attrs", "cause"),
    [
        (".zarr", np.ones((3, 5)), {}, r"its shape is \[3, 5\]"),
        (".zarr", np.ones((3, 4), "f4"), {}, "its dtype is <f4"),
        (".zarr", np.ones((3, 4)), {"dims": ["y", "x"]}, "its dims is"),
        (".vtkhdf", np.ones(3), {}, "a grid has 2 or 3 axes"),
        (".vtkhdf", np.ones((3, 4), "c8"), {}, "VTK has no dtype complex64"),
        (".vtkhdf", np.ones((3, 4)), {"spacing": 2}, "but the first step has"),
        (".vtkhdf", np.ones((3, 4)), {"origin": [1, 2, 3]}, "a list of 2"),
        (".vtkhdf", np.ones((3, 4)), {"time": "noon"}, "Give a number"),
        (".vtkhdf", np.ones((4, 3)), {"dims": ["y", "x"]}, "x along axis 1"),
        (".vtkhdf", np.ones((3, 2, 2, 2)), {"dims": [*"czyx"]}, "components must come last"),
        (".vtkhdf", np.ones((3, 4)), {"time": 0}, "Let the times rise"),
    ],
)
def test_a_step_that_does_not_fit_is_refused(tmp_path, suffix, array, attrs, cause):
    with closing(writer_of(path := tmp_path / f"a{suffix}")) as writer:
        writer.append([new_step(0, pattern(0), {"dims": ["x", "y"]})])
        with pytest.raises(hs.WorkflowError, match=f"'u' step 1 does not fit.*{cause}"):
            writer.append([new_step(1, array, attrs)])
        writer.append([new_step(2, pattern(2))])
    assert whole_steps(path) == [0, 2]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_hdf5_keeps_small_floats_and_the_others_refuse_them(tmp_path, dtype):
    grid = np.arange(12).reshape(3, 4).astype(dtype)
    records = np.array([(row, 7) for row in grid], [("v", dtype, 4), ("id", "i4")])
    arrays = {0: grid, 1: records, 2: grid[1, 1, ...]}
    reader, steps = read_archive(write(tmp_path / "a.h5", arrays))["u"]
    for step, array in zip(steps, arrays.values(), strict=True):
        found = reader.read(step.number, ())
        assert step.dtype == found.dtype == array.dtype and found.tobytes() == array.tobytes()
    with h5py.File(tmp_path / "a.h5") as file:
        assert_array_equal(file["u/0"][f"{grid.dtype} bits"].view(dtype), grid)
    for suffix, array in (".zarr", grid), (".zarr", records[["id", "v"]]), (".vtkhdf", grid):
        with pytest.raises(hs.WorkflowError, match="has no dtype"):
            write(tmp_path / f"{array.ndim}{suffix}", {0: array})


def test_zarr_refuses_a_dtype_that_it_lacks(tmp_path):
    with pytest.raises(hs.WorkflowError, match="Zarr has no dtype"):
        write(tmp_path / "a.zarr", {0: np.ones(2, [("x", "f8", 3)])})
