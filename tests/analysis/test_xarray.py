"""`to_xarray`, and the engine on a service and on archives."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from analysis.staging import field, put_grid, service, stage, write_archive  # noqa: F401
from numpy.testing import assert_array_equal

import hetstage as hs

# ruff: noqa: F811 - fixtures are imported

U = field(3, 4, 6)
STEPS = [0, 2, 10]


@pytest.fixture(params=["to_xarray", "service", "archive", "chunked archive"])
def opener(request, stage, tmp_path):
    """All ways in must give the same dataset."""

    def open_it(names=None, step=None):
        if request.param == "to_xarray":
            return stage.to_xarray(names, step)
        is_service = request.param == "service"
        where = stage.address if is_service else write_archive(stage, tmp_path / "a.h5")
        chunks = {} if "chunked" in request.param else None
        return xr.open_dataset(where, engine="hetstage", names=names, step=step, chunks=chunks)

    return open_it


def put_u(stage, name="u"):
    for step, u in zip(STEPS, U, strict=True):
        put_grid(stage, name, u, step, attrs={"dims": ["y", "x"], "units": "K", "time": step / 2})


def test_dims_attrs_and_steps_are_carried(stage, opener):
    put_u(stage)
    put_u(stage, "group/v")
    variable = (("step", "y", "x"), U, {"units": "K"})
    coords = {"step": STEPS, "time": ("step", [0.0, 1.0, 5.0])}
    expected = xr.Dataset({"u": variable, "group/v": variable}, coords)
    xr.testing.assert_identical(opener(), expected)
    xr.testing.assert_identical(opener("u", [10, 0]), expected[["u"]].sel(step=[10, 0]))
    for index in {"x": slice(None, None, -2)}, {"step": 1, "y": [3, 0]}, {"step": slice(0)}:
        xr.testing.assert_identical(opener().isel(index), expected.isel(index))
    xr.testing.assert_identical(pickle.loads(pickle.dumps(opener())), expected)


def test_one_step_has_no_step_axis(stage, opener):
    put_u(stage)
    expected = xr.DataArray(
        U[1], {"step": 2, "time": 1.0}, ("y", "x"), "u", {"units": "K", "time": 1.0}
    )
    xr.testing.assert_identical(opener("u", 2).u, expected)


def test_named_variables_have_their_common_steps_and_others_their_own(stage, opener):
    put_u(stage)
    stage.put("mesh", field(6), 2, attrs={"dims": ["x"]})
    assert opener(["u", "mesh"]).step.values.tolist() == [2]
    everything = opener()
    assert (everything.step.values.tolist(), everything.mesh_step.values.tolist()) == (STEPS, [2])
    assert everything.mesh.dims == ("mesh_step", "x")


def test_time_is_a_coordinate_from_the_first_step(stage, opener):
    stage.put("a mesh", field(2), 7, attrs={"time": 0})
    for step in range(2):
        for name in "uv":
            stage.put(name, field(2), step, attrs={"time": 0.5, "time.units": "s"})
        expected = xr.Variable("step", [0.5] * (step + 1), {"units": "s"})
        xr.testing.assert_identical(opener().time.variable.to_base_variable(), expected)
        assert opener().u.attrs == {}


def test_a_staged_axis_selects_unless_it_moves(stage, opener):
    put_u(stage)
    stage.put("x", 10 * field(6), attrs={"dims": ["x"], "units": "m"})
    for step in STEPS:
        stage.put("y", field(4), step, attrs={"dims": ["y"]})
    assert_array_equal(opener().u.sel(x=20.0, y=1.0), U[:, 1, 2])
    assert (opener().x.attrs, set(opener().dims)) == ({"units": "m"}, {"step", "y", "x"})
    stage.put("y", -field(4), STEPS[-1])
    assert opener().y.dims == ("step", "y")


def test_many_small_steps_share_their_chunks(stage, opener):
    u = field(300, 2, 3)
    for step, array in enumerate(u):
        stage.put("u", array.T.copy().T if step % 2 else array, step)
    lazy = opener().u
    assert lazy.chunks in (None, ((300,), (2,), (3,)))
    for index in np.s_[...], np.s_[::-7, 1, 2], np.s_[299], np.s_[5:9, :0]:
        assert_array_equal(lazy[index], u[index], strict=True)


def test_a_step_that_is_replaced_or_deleted_among_many_is_named(stage):
    for step in range(300):
        stage.put("u", [step], step)
    lazy = stage.to_dask("u")
    stage.delete("u", 200)
    with pytest.raises(hs.MissingData, match="step 200"):
        lazy.compute()
    stage.put("u", [0.5], 200)
    with pytest.raises(hs.MissingData, match="step 200"):
        lazy.compute()


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("where", ["service", "archive"])
def test_the_engine_decodes_as_xarray_does(stage, tmp_path, where, chunks):
    attrs = {"scale_factor": 0.5, "add_offset": 280.0, "_FillValue": -1, "bounds": [0, 1]}
    for step in range(2):
        time = {"time": 6 * step, "time.units": "hours since 2020-01-01"}
        stage.put("sst", np.array([2, -1], "i2"), step, attrs=attrs | time)
    path = stage.address if where == "service" else write_archive(stage, tmp_path / "a.h5")

    def opened(**options):
        return xr.open_dataset(path, engine="hetstage", chunks=chunks, **options)

    assert_array_equal(opened().sst, [[281, np.nan]] * 2)
    assert opened().sst.attrs == {"bounds": [0, 1]}
    assert opened().time[1] == np.datetime64("2020-01-01T06")
    assert opened(decode_times=False).time.values.tolist() == [0, 6]
    assert opened(mask_and_scale=False).sst.dtype == "i2"
    xr.testing.assert_identical(opened(decode_cf=False), stage.to_xarray())


def test_steps_that_are_packed_differently_are_not_decoded_together(stage):
    for step in range(2):
        stage.put("u", [4], step, attrs={"scale_factor": 0.5**step})
    with pytest.raises(ValueError, match="differ in 'scale_factor'"):
        xr.open_dataset(stage.address, engine="hetstage")
    assert xr.open_dataset(stage.address, engine="hetstage", step=1).u.values == 2


def test_unnamed_axes_are_shared_where_they_are_alike(stage, opener):
    for name, shape in {"a": (2, 3), "b": (2, 3), "c": (2, 5), "d": ()}.items():
        stage.put(name, field(*shape))
    dataset = opener(step=0)
    assert (dataset.a + dataset.b).dims == ("dim_0", "dim_1")
    assert (dataset.c.dims, dataset.d.values) == (("dim_0", "dim_1_5"), 0)


def test_each_field_of_records_is_a_variable(stage, opener):
    records = np.array([(1, [2, 3]), (4, [5, 6])], [("id", "i2"), ("x", "f4", 2)])
    stage.put("p", records, attrs={"dims": ["particle"]})
    dataset = opener()
    assert dataset["p.x"].dims == ("step", "particle", "p.x_dim_0")
    assert_array_equal(dataset["p.x"][0, :, 1], records["x"][:, 1], strict=True)
    assert dataset["p.id"][0, 1].values == 4


def test_text_times_and_empty_arrays_survive(stage, opener):
    arrays = {"t": field(2, dtype="M8[s]"), "s": np.array(["é", "ab"]), "e": np.empty((0, 2))}
    for name, array in arrays.items():
        stage.put(name, array)
    for name, variable in opener(step=0).items():
        assert_array_equal(variable.values, arrays[name], strict=True)


def test_attrs_that_differ_between_variables_are_kept_apart(stage, opener):
    for step in range(2):
        stage.put("a", 0, step, attrs={"time": step, "b": -step} | ({"note": "x"} if step else {}))
        stage.put("b", 0, step, attrs={"time": step + 0.5})
    assert {key: coord.values.tolist()[1] for key, coord in opener().coords.items()} == {
        "step": 1,
        "time": 1,
        "a_b": -1,
        "note": "x",
        "b_time": 1.5,
    }


def test_what_makes_no_dataset_is_explained(stage, opener):
    put_u(stage)
    for step in range(2):
        stage.put("rows", field(step), step)
    with pytest.warns(UserWarning, match="'rows' is left out"):
        assert list(opener()) == ["u"]
    with pytest.raises(ValueError, match="cannot be stacked"):
        opener("rows")
    with pytest.raises(hs.MissingData, match="typo"):
        opener("typo")
    with pytest.raises(hs.MissingData, match="step 1"):
        opener("u", 1)
    stage.put("short", field(2), attrs={"dims": ["x"]})
    with pytest.raises(ValueError, match="'x' has length 2 in 'short', but 6"):
        opener(["u", "short"])


def test_chunks_follow_the_blocks_and_a_data_array_can_be_stored(stage):
    put_u(stage)
    opened = xr.open_dataset(stage.address, engine="hetstage", chunks={})
    assert stage.to_xarray("u").u.chunks == opened.u.chunks == ((1, 1, 1), (2, 2), (3, 3))
    stage.store("mean", opened.u.mean("step", keep_attrs=True).T)
    expected = xr.DataArray(U.mean(0).T, {"step": 0}, ("x", "y"), "mean", {"units": "K"})
    xr.testing.assert_identical(stage.to_xarray("mean", 0)["mean"], expected)


def test_an_opened_dataset_never_passes_for_an_older_one(stage):
    stage.put("u", [1.0])
    old = xr.open_dataset(stage.address, engine="hetstage", chunks={}).persist()
    stage.put("u", [3.0])
    assert (xr.open_dataset(stage.address, engine="hetstage", chunks={}) - old).u.values == 2


def test_what_is_loaded_is_the_users_own(stage):
    stage.put("u", np.zeros(5000))
    stage.put("v", 0)
    loaded = xr.load_dataset(stage.address, engine="hetstage", drop_variables="v")
    loaded.u.values += 1
    assert list(loaded) == ["u"] and not stage.get("u").any()


def test_an_archive_that_has_been_replaced_is_not_read(stage, tmp_path):
    stage.put("u", [1.0])
    opened = xr.open_dataset(path := write_archive(stage, tmp_path / "u.h5"), engine="hetstage")
    path.rename(tmp_path / "u.h5.old1")
    write_archive(stage, path)
    with pytest.raises(hs.MissingData, match="replaced"):
        opened.load()


def test_other_files_and_folders_are_refused(tmp_path):
    (tmp_path / "text").write_text("text")
    h5py.File(tmp_path / "plain.h5", "w").close()
    with h5py.File(tmp_path / "new.h5", "w") as file:
        file.attrs["hetstage_archive_version"] = 3
    for name, error, cause in [
        ("text", ValueError, "no HDF5 file"),
        ("plain.h5", ValueError, "no archive"),
        ("new.h5", ValueError, "version 3"),
        ("absent", FileNotFoundError, "absent"),
        ("", hs.ServiceUnavailable, tmp_path.name),
    ]:
        with pytest.raises(error, match=cause):
            xr.open_dataset(tmp_path / name, engine="hetstage")


@pytest.mark.parametrize("form", [pd.Series, pd.DataFrame, pd.Index, pd.array])
def test_missing_values_do_not_make_floats_of_integers(stage, form):
    with pytest.raises(TypeError, match="fillna"):
        stage.put("id", form(pd.array([2**60 + 1, None], "Int64")))


def test_a_frames_columns_are_not_cast_to_one_dtype(stage):
    frame = pd.DataFrame({"id": [2**60 + 1], "x": [0.5]})
    with pytest.raises(TypeError, match=r"dict\(frame\)"):
        stage.put("p", frame)
    stage.put("p", dict(frame))
    assert stage.get("p").tolist() == [(2**60 + 1, 0.5)]
