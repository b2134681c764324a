"""Each format of a source against its own library, what is refused, and streams in real runs."""

import re
import subprocess
import sys

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.testing import assert_array_equal
from workflow.conftest import refusal

from hetstage.workflow.jobs.sources import classic, formats
from hetstage.workflow.jobs.sources.stored import StoredStep, steps_of
from hetstage.workflow.plan.planner import make_plan
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.spec.schema import Source

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
HOURS = "hours since 2020-01-01"
SST = 280 + np.arange(24.0).reshape(4, 2, 3)
SST[1, 0, 0] = np.nan


def assembled(step, limit_bytes=64):
    """Each element must come once, in a piece within the limit."""
    array, counts = np.zeros(step.shape, step.dtype), np.zeros(step.shape, int)
    for box, data in step.pieces(limit_bytes):
        assert data.nbytes <= max(limit_bytes, step.dtype.itemsize) and data.dtype == step.dtype
        array[box] = data
        counts[box] += 1
    assert (counts == 1).all()
    return array


def read(path, **keys):
    source = Source(path=str(path), **keys)
    formats.check(source)
    with formats.opened(source) as steps:
        return {step.number: (assembled(step), step.attrs) for step in steps}


def read_blocks(path, **keys):
    with formats.opened(Source(path=str(path), **keys)) as steps:
        return {x.number: [block.read().tolist() for block in x.local_blocks] for x in steps}


@pytest.fixture
def fault(load):
    def fault(source):
        [text] = refusal(
            load, f"tasks: {{a: {{command: 'true'}}}}\ndata: {{u: {{source: {source}}}}}"
        )
        return text

    return fault


def write_netcdf(path, kind="NETCDF4"):
    with netCDF4.Dataset(path, "w", format=kind) as file:
        for name, length in ("time", None), ("lat", 2), ("lon", 3):
            file.createDimension(name, length)
        file.createVariable("lat", "f4", "lon")[:] = [5, 6, 7]  # It is named like a dimension.
        file.createVariable("time", "f8", "time").units = HOURS
        file["time"][:] = [0, 6, 12, 18]
        sst = file.createVariable("sst", "i2", ("time", "lat", "lon"), fill_value=-32767)
        sst.setncatts({"scale_factor": 0.5, "add_offset": 280.0, "units": "K"})
        sst[:] = np.ma.array(np.nan_to_num(SST, nan=280), mask=np.isnan(SST))
        file.createVariable("flux", "f8", "time", fill_value=-1)[:2] = [8, 9]
    return path


@settings(max_examples=60)
@given(data=st.data())
def test_pieces_and_steps_are_numpys(data):
    shape = data.draw(npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5))
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    chunks = data.draw(st.none() | st.tuples(*[st.integers(1, 4)] * len(shape)))
    order = {"chunks": chunks, "is_fortran": data.draw(st.booleans())}
    whole = StoredStep(shape, array.dtype, lambda box: array[(*box, ...)], **order)
    limit_bytes = data.draw(st.integers(1, 200))
    assert_array_equal(assembled(whole, limit_bytes), array, strict=True)
    for axis in range(array.ndim):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("hetstage.workflow.jobs.sources.stored.SLAB_BYTES", limit_bytes)
            steps = [assembled(step, limit_bytes).tolist() for step in steps_of(whole, str(axis))]
        assert steps == np.moveaxis(array, axis, 0).tolist()


@pytest.mark.parametrize("kind", [*CLASSIC, "NETCDF4", "NETCDF4_CLASSIC", 2, 3])
def test_netcdf_and_zarr_give_what_xarray_gives(tmp_path, kind):
    path, engine = tmp_path / "no suffix", {"engine": "netcdf4"}
    if isinstance(kind, int):
        with xr.open_dataset(write_netcdf(tmp_path / "in.nc")) as dataset:
            dataset.to_zarr(path, zarr_format=kind, consolidated=False)
        engine = {"engine": "zarr", "consolidated": False}
    else:
        write_netcdf(path, kind)
    for decode in True, False:
        with xr.open_dataset(path, decode_cf=decode, **engine) as dataset:
            for name, variable in dataset.variables.items():
                [(array, attrs)] = read(f"{path}:/{name}", decode=decode).values()
                assert_array_equal(array, variable.values, strict=True)
                np.testing.assert_equal(attrs, variable.attrs | {"dims": list(variable.dims)})
    steps = read(f"{path}:/sst", steps="time")
    assert_array_equal([array for array, _ in steps.values()], SST)
    assert steps[2][1].items() >= {"dims": ["lat", "lon"], "units": "K", "time": 12}.items()
    assert steps[2][1]["time.units"] == HOURS


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_groups_and_variables_that_cannot_be_decoded(tmp_path, fault):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("t", 2)
        file.createVariable("/a/b/u", "i4", "t")[:] = [1, 2]
        file.createDimension("n", 3)
        file.createVariable("late", "f8", "n").units = "days since 2000-01-01"
        file["late"][:] = [0, 200_000, 1]
        ragged = file.createVariable("ragged", file.createVLType("i4", "row"), "t")
        ragged[0], ragged[1] = np.arange(2, dtype="i4"), np.arange(3, dtype="i4")
        for name, attrs in {
            "t": {"units": "days since 2000-01-01", "calendar": "360_day"},
            "odd": {"units": "days since launch"},
            "v": {},
        }.items():
            file.createVariable(name, "f8", "t")[:] = [0, 1]
            file[name].setncatts(attrs)
    assert read(tmp_path / "in.nc:/a/b/u")[0][0].tolist() == [1, 2]
    for name in "v", "a/b/u":
        assert read(tmp_path / f"in.nc:/{name}", steps="t")[1][1]["t.calendar"] == "360_day"
    assert "differ in length" in fault("'in.nc:/ragged'")
    with pytest.raises(ValueError, match="dates that NumPy lacks"):
        read(tmp_path / "in.nc:/late")
    for name in "t", "odd":
        assert "Add `decode: false`" in fault(f"'in.nc:/{name}'")


def test_text_gets_the_width_of_the_longest(tmp_path):
    dataset = xr.Dataset({"s": ("n", np.array(["é", "longer", ""], object))})
    dataset.to_zarr(tmp_path / "zarr", consolidated=False)
    for kind in "NETCDF4", "NETCDF3_CLASSIC":
        dataset.to_netcdf(tmp_path / kind, format=kind)
    for path in tmp_path.iterdir():
        assert_array_equal(read(f"{path}:/s")[0][0], np.array(["é", "longer", ""]), strict=True)


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("dims", [[("x",)], [("t", "x")], [("x",), ("t", "x"), ("t",)]])
def test_a_classic_file_is_refused_wherever_it_is_cut(tmp_path, kind, dims):
    with netCDF4.Dataset(path := tmp_path / "in.nc", "w", format=kind) as file:
        file.createDimension("t", None)
        file.createDimension("x", 3)
        for number, own in enumerate(dims):
            variable = file.createVariable(f"v{number}", "i2", own, fill_value=0)
            variable[:] = np.full([3] * len(own), 0x7777)
    content = path.read_bytes()
    end = content.rindex(b"\x77") + 1
    for size in range(4, len(content) + 1):
        path.write_bytes(content[:size])
        if size >= end:
            classic.check_whole(path)
            continue
        with pytest.raises(ValueError, match="cut short"):
            classic.check_whole(path)


def test_hdf5_npy_and_bare_zarr_arrays_are_streamed_along_any_axis(tmp_path):
    np.save(tmp_path / "in.npy", np.asfortranarray(SST))
    zarr.create_array(tmp_path / "in.zarr", data=SST, chunks=(3, 1, 2))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("u", data=SST, chunks=(3, 1, 2), compression="gzip").dims[2].label = "x"
        file.create_dataset("vectors", (4, 2), ("f8", 3))[...] = SST
    for path, steps in (
        ("in.npy", "-1"),
        ("in.zarr", "2"),
        ("in.h5:/u", "x"),
        ("in.h5:vectors", "2"),
    ):
        found = read(tmp_path / path, steps=steps)
        assert_array_equal(np.stack([array for array, _ in found.values()], 2), SST)


def test_hdf5_datasets_that_lack_a_part_are_refused(tmp_path, fault):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["u"] = [1.0, 2.0]
    with h5py.File(tmp_path / "in.h5", "w") as file:
        layout = h5py.VirtualLayout(2, "f8")
        layout[:] = h5py.VirtualSource("part.h5", "u", (2,))
        file.create_virtual_dataset("virtual", layout)
        file["link"] = h5py.ExternalLink("part.h5", "u")
        file.create_dataset("external", data=[1.0, 2.0], external=tmp_path / "raw")
    for name in "virtual", "link", "external":
        assert read(tmp_path / f"in.h5:/{name}")[0][0].tolist() == [1, 2]
    (tmp_path / "part.h5").unlink()
    (tmp_path / "raw").write_bytes(bytes(15))
    for name in "virtual", "link", "external":
        assert "is missing or cut short" in fault(f"'in.h5:/{name}'")


@pytest.mark.parametrize("name", ["in.npy", "in.h5:/u", "in.nc:/u"])
def test_a_file_that_is_saved_again_meanwhile_gives_no_other_values(tmp_path, monkeypatch, name):
    def save(file, array):
        if name == "in.npy":
            np.save(file, array)
        elif name == "in.nc:/u":
            xr.Dataset({"u": (("t", "y", "x"), array)}).to_netcdf(file, format="NETCDF3_CLASSIC")
        else:
            with h5py.File(file, "w") as opened:
                opened["u"] = array
        return file

    monkeypatch.setattr("hetstage.workflow.jobs.sources.stored.SLAB_BYTES", 1)
    source = Source(path=str(tmp_path / name), steps="0")
    path = save(source.split()[0], SST)
    other = save(path.with_stem("other"), -SST[:3])
    with formats.opened(source) as steps:
        assert_array_equal(assembled(next(steps)), SST[0])
        path.write_bytes(other.read_bytes())
        with pytest.raises(ValueError, match="has changed while it was read"):
            assembled(next(steps))


def test_a_file_that_is_being_written_is_refused(tmp_path, fault):
    program = "import h5py; f = h5py.File('in.h5', 'w'); f['u'] = 1; f.flush(); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", program], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        assert "still writing" in fault("'in.h5:/u'")
        writer.communicate(b"\n")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("'in.nc:/lon'", "only a dimension"),
        ("'in.nc:/ssst'", "Did you mean '/sst'?"),
        ("in.nc", "it lacks a `:/VARIABLE`"),
        ("{path: 'in.nc:/sst', steps: tiem}", "Did you mean 'time'?"),
        ("{path: 'in.nc:/sst', step: time}", "Did you mean 'steps'?"),
        ("{path: 'in.nc:/sst', engine: grib}", "Use one of: netcdf"),
        ("{steps: time}", "has no `path`"),
        ("'cut.nc:/sst'", "cannot be read"),
        ("'pointer.nc:/u'", "Git LFS"),
        ("'page.nc:/u'", "HTML"),
        ("'in.npz:/u'", "ZIP"),
        ("twice.npy", "np.save is called again"),
        ("'folder:/u'", "no Zarr store"),
        ("'in.zarr:/v'", "no array '/v'"),
        ("'in.zarr:/u'", "cannot be read"),
        ("{path: 'f.bp:/u', steps: time}", "Remove `steps`"),
        ("{path: f, engine: sst}", "it lacks a `:/VARIABLE`"),
        ("{path: 'f:/u', engine: sst, after: a}", "Remove `after`"),
        ("{path: 'in.nc:/sst', after: b}", "which is no task"),
    ],
)
def test_what_is_wrong_with_a_source_is_named(tmp_path, fault, source, expected):
    (tmp_path / "cut.nc").write_bytes(write_netcdf(tmp_path / "in.nc").read_bytes()[:-9])
    (tmp_path / "pointer.nc").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "page.nc").write_text("<!DOCTYPE html>")
    (tmp_path / "folder").mkdir()
    with (tmp_path / "twice.npy").open("wb") as file:
        np.save(file, SST)
        np.save(file, SST)
    np.savez(tmp_path / "in.npz", u=SST)
    zarr.open_group(tmp_path / "in.zarr", mode="w").create_array("u", data=SST, chunks=(1, 2, 3))
    (tmp_path / "in.zarr/u/c/3/0/0").write_bytes(b"cut")
    assert expected in fault(source)


@pytest.mark.parametrize(
    ("source", "package", "extra"),
    [
        ("'in.nc:/sst'", "netCDF4", "netcdf"),
        ("{path: 'in.nc:/sst', engine: zarr}", "zarr", "zarr"),
        ("{path: 'f:/u', engine: sst}", "adios2", "adios2"),
    ],
)
def test_a_missing_extra_names_its_command(tmp_path, monkeypatch, fault, source, package, extra):
    write_netcdf(tmp_path / "in.nc")
    monkeypatch.setitem(sys.modules, package, None)
    for reader in "netcdf", "zarr", "adios":
        monkeypatch.delitem(sys.modules, f"hetstage.workflow.jobs.sources.{reader}", raising=False)
        monkeypatch.delattr(f"hetstage.workflow.jobs.sources.{reader}", raising=False)
    assert f"pip install 'hetstage[{extra}]'" in fault(source)


def test_sources_take_their_places_among_the_tasks(tmp_path, load):
    np.save(tmp_path / "in.npy", SST)
    text = """
        tasks:
          make: {command: 'true'}
          a: {command: 'true', reads: [stream, all, made, e, b], after: make}
        data:
          stream: {source: {path: in.npy, steps: 0}}
          all: {source: {path: in.npy, steps: 0, preload: true}}
          made: {source: {path: later.npy, after: make}}
          e: {source: {path: "f:/e", engine: sst}}
          b: {source: {path: "f:/b", engine: sst}}
        """
    plan = make_plan(load(text), RunFolder(tmp_path / "run"))
    assert {job.name: job.after for job in plan.jobs} == {
        "make": (),
        "a": ("make", "source.all", "source.made"),
        "source.stream": ("make",),
        "source.all": (),
        "source.made": ("make",),
        "source.e": (),
    }
    [cycle] = refusal(load, text.replace("npy, after: make", "npy, after: a"))
    assert re.search("wait for each other: .*the source of 'made' after a", cycle)
    [written] = refusal(load, text.replace("'true'}", "'true', writes: e}"))
    assert "but task 'make' writes it" in written


def test_a_stream_passes_through_a_memory_that_is_smaller_than_its_file(project):
    u = np.arange(40 * 30_000.0).reshape(40, -1)
    xr.Dataset({"u": (("time", "x"), u)}, {"time": np.arange(40) / 2}).to_netcdf(
        project.path / "in.nc"
    )
    project.programs(
        read="""
        until(lambda: "u" in stage.variables())
        for step in stage.steps("u"):
            assert (stage.get("u", step) == np.arange(30_000) + 30_000 * step).all()
            assert stage.variable("u").steps[-1] <= step + 3
            print(stage.info("u", step).attrs["time"])
        """
    )
    run = project.run("""
        staging: {memory: 4MiB, spill: false}
        tasks: {read: {command: python read.py, reads: u}}
        data: {u: {source: {path: "in.nc:/u", steps: time}, queue: 2}}
        """)
    assert run.lines("read") == [str(step / 2) for step in range(40)]
    assert run.summary["variables"]["u"]["source"] == f"{project.path}/in.nc:/u"
