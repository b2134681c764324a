"""Arrays that mean more than their numbers: the meaning is kept, or they are refused."""

import datetime

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from analysis.staging import service, stage, write_archive  # noqa: F401
from numpy.testing import assert_array_equal

import hetstage as hs
from hetstage.arrays import plugins

# ruff: noqa: F811 - fixtures are imported

VALUES = np.arange(9.0).reshape(3, 3)
FIELD = xr.DataArray(VALUES, {"x": [5, 6, 7]}, ("y", "x"), attrs={"units": "K", "level": 2})
FIELD_ATTRS = {"units": "K", "level": 2, "dims": ["y", "x"]}
MASKED = np.ma.masked_less(VALUES, 1)


class Quantity(np.ndarray):
    """An array with a `unit`, as astropy's and unyt's are."""

    def __array_finalize__(self, parent):
        self.unit = getattr(parent, "unit", None)


def quantity(values, unit):
    array = np.array(values, float).view(Quantity)
    array.unit = unit
    return array


class Wrapped:
    """A wrapper with `units`, as pint's is."""

    def __init__(self, magnitude, units):
        self.magnitude, self.units = magnitude, units


WAYS = {
    "put": lambda stage, data: stage.put("u", data),
    "put_async": lambda stage, data: stage.put_async("u", data).result(),
    "put_rows": lambda stage, data: stage.put_rows("u", data),
    "store": lambda stage, data: stage.store("u", data),
}
KEPT = [
    (quantity(VALUES, "km"), {"units": "km"}),
    (quantity(VALUES, ""), {}),
    (Wrapped(VALUES, "km"), {"units": "km"}),
    (np.ma.array(quantity(VALUES, "km")), {"units": "km"}),
    (list(quantity(VALUES, "km")), {"units": "km"}),
    (da.from_array(quantity(VALUES, "km"), 2, asarray=False), {"units": "km"}),
    (FIELD, FIELD_ATTRS),
    (FIELD.variable, FIELD_ATTRS),
    (FIELD.chunk(2), FIELD_ATTRS),
    (list(FIELD), FIELD_ATTRS | {"dims": ["dim_0", "x"]}),
    (pd.DataFrame(VALUES, columns=["unit", "mask", "dims"]), {}),
]
REFUSED = [
    (Wrapped(MASKED, "km"), "masked"),
    ([[1.0, np.ma.masked]], "masked"),
    ({"a": [MASKED]}, "masked"),
    (da.from_array(MASKED, 2), "masked"),
    (pd.Series([1, None], dtype="category"), "missing"),
    ([quantity([1], "km"), quantity([1], "m")], "'km' and in 'm'"),
    ([quantity([1], "km"), [1.0]], "no unit"),
    ({"a": FIELD, "b": FIELD.rename(y="z")}, "dims"),
    ({"a": FIELD, "b": FIELD.T, "c": VALUES}, "dims"),
    ({"a": FIELD, "b": FIELD[:, ::-1]}, "different orders"),
    ({"a": pd.Series([1, 2]), "b": pd.Series([1, 2])[::-1]}, "different orders"),
]


@pytest.mark.parametrize("way", WAYS)
def test_every_way_in_keeps_the_meaning_or_refuses(stage, way):
    for data, attrs in KEPT:
        WAYS[way](stage, data)
        assert_array_equal(stage.get("u"), VALUES, strict=True)
        assert stage.info("u").attrs == attrs
        stage.delete("u")
    for data, words in REFUSED:
        with pytest.raises((TypeError, ValueError), match=words):
            WAYS[way](stage, data)
        assert stage.latest("u") is None


def test_fields_and_items_are_matched_by_name(stage):
    dataset = xr.Dataset({"a": FIELD, "b": FIELD.T.assign_attrs(units="m")}, attrs={"run": 1})
    stage.put("d", dataset)
    assert stage.get("d")[0, 1].tolist() == (1, 1)
    back = stage.to_xarray("d", 0)
    assert back["d.b"].dims == ("y", "x")
    assert back["d.a"].attrs == {"run": 1, "units": "K", "level": 2}
    assert back["d.b"].attrs == {"run": 1, "units": "m", "level": 2}
    assert_array_equal(hs.reorganize(dataset, "soa")["b"], VALUES)
    stage.put("l", [FIELD, FIELD.T.assign_attrs(level=3)])
    assert_array_equal(stage.get("l"), [VALUES, VALUES])
    assert stage.info("l").attrs == {"units": "K", "level": [2, 3], "dims": ["dim_0", "y", "x"]}


def test_explicit_attrs_win_unless_they_contradict(stage):
    attrs = {"units": "K", "level": 3, "dims": ["lat", "lon"]}
    stage.put("u", FIELD, attrs=attrs)
    assert stage.info("u").attrs == attrs
    for data, attrs in [
        (FIELD, {"dims": ["x", "y"]}),
        (FIELD, {"units": "degC"}),
        (quantity([1], "km"), {"units": "m"}),
        ({"x": quantity([1], "km")}, {"x.units": "m"}),
    ]:
        with pytest.raises(ValueError, match="but the data"):
            stage.put("v", data, attrs=attrs)


def test_an_arrays_attributes_that_json_lacks_become_text_or_are_named(stage):
    odd = {"day": datetime.date(2001, 2, 3), "tags": np.array([b"a"]), "z": 1j, 7: np.float32(2)}
    data = xr.DataArray([1], attrs=odd | {"grid": object(), "large": np.zeros(300_000)})
    with pytest.warns(UserWarning, match="left out") as said:
        stage.put("u", data)
    assert ["'grid'" in str(said[0].message), "'large'" in str(said[1].message)] == [True, True]
    kept = {"day": "2001-02-03", "tags": ["a"], "z": "1j", "7": 2, "dims": ["dim_0"]}
    assert stage.info("u").attrs == kept


def test_a_dataset_of_hdf5_brings_its_labels(stage, tmp_path):
    with h5py.File(tmp_path / "u.h5", "w") as file:
        file["u"], file["x"] = VALUES, [5, 6, 7]
        file["u"].attrs["units"] = np.bytes_("K")
        file["u"].dims[1].label = "x"
        file["u"].dims[1].attach_scale(file["x"])
        stage.put("u", file["u"])
    assert stage.info("u").attrs == {"units": "K", "dims": ["dim_0", "x"]}


def test_a_quantity_is_refused_where_its_unit_cannot_go(stage, monkeypatch):
    monkeypatch.setattr(plugins, "_defined", defined := {})
    with plugins._defining(defined):
        hs.reorg("in km")(lambda block: quantity(block, "km"))
    stage.put("u", VALUES)
    for call in [
        lambda: stage.get("u", out=quantity(VALUES, "km")),
        lambda: stage.get("u", layout="in km"),
        lambda: stage.put("v", 1, attrs={"dx": [quantity(1, "km")]}),
        lambda: hs.reorganize({"x": quantity(VALUES, "km")}, "soa"),
        lambda: hs.reorganize(VALUES, "C", out=quantity(VALUES, "km")),
    ]:
        with pytest.raises((TypeError, hs.PluginError), match="is in 'km'"):
            call()


def test_chunks_are_held_to_the_unit_of_the_step(stage):
    chunks = da.ones(4, chunks=2).map_blocks(quantity, "km", meta=np.empty(0))
    for attrs in None, {"units": "m"}:
        with pytest.raises(ValueError, match="a chunk is in 'km'"):
            stage.store("u", chunks, attrs=attrs)
    stage.store("v", chunks, attrs={"units": "km"})
    assert stage.get("v").tolist() == [1] * 4


def test_steps_are_stacked_by_the_names_of_their_axes(stage, tmp_path):
    cube = xr.DataArray(np.arange(24.0).reshape(2, 3, 4), dims=("z", "y", "x"))
    for step, dims in enumerate(["zyx", "xzy", "yxz"]):
        stage.store("u", cube.transpose(*dims).chunk({dims[0]: 2}), step)
    archive = write_archive(stage, tmp_path / "u.h5")
    for dataset in stage.to_xarray("u"), xr.open_dataset(archive, engine="hetstage"):
        assert dataset.u.dims == ("step", "z", "y", "x")
        assert_array_equal(dataset.u[:, :, 1, ::-2], [cube[:, 1, ::-2]] * 3)
        assert_array_equal(dataset.u, [cube] * 3)
    assert_array_equal(stage.to_dask("u")[1:, 1], [cube[1]] * 2)


@pytest.mark.parametrize("other", [FIELD.assign_attrs(units="degC"), FIELD.rename(y="z")])
def test_steps_of_other_units_or_dims_are_not_stacked(stage, other):
    stage.put("u", FIELD, 0)
    stage.put("u", other, 1)
    for call in stage.to_dask, stage.to_xarray:
        with pytest.raises(ValueError, match=r"step 0 has (units|dims) .* but step 1 has"):
            call("u")


def test_blocks_of_a_step_must_agree(stage):
    others = {"order": FIELD.T, "name": FIELD.rename(y="z"), "units": FIELD.assign_attrs(units="C")}
    for name, other in others.items():
        stage.put(name, FIELD, box=np.s_[:3], shape=(6, 3))
        with pytest.raises(ValueError, match=r'other blocks have (dims\[0\] "y"|units "K"), not'):
            stage.put(name, other, box=np.s_[3:], shape=(6, 3))
        assert not stage.info(name).complete
        stage.put(name, FIELD.T.assign_attrs(units="m"), 1)
        stage.put(name, FIELD, 1)  # It replaces the whole step.
        assert stage.info(name, 1).attrs == FIELD_ATTRS
    stage.put("cube", FIELD, box=0, shape=(2, 3, 3))
    stage.put("cube", FIELD.expand_dims("z"), box=np.s_[1:], shape=(2, 3, 3))
    stage.put("cube", FIELD, box=1, shape=(2, 3, 3))
    assert stage.info("cube").attrs["dims"] == ["z", "y", "x"]


def test_axes_that_xarray_has_numbered_may_differ_in_length(stage):
    stage.put("a", xr.DataArray([1, 2]))
    stage.put("b", xr.DataArray([1, 2, 3]))
    assert stage.to_xarray().sizes == {"step": 1, "dim_0": 2, "dim_0_3": 3}


def test_a_store_replaces_the_labels_with_the_step(stage):
    for data in FIELD, FIELD.T, FIELD.assign_attrs(units="m"), FIELD.T, FIELD:
        stage.store("u", data.chunk(2))
        back = stage.to_xarray("u", 0).u.drop_vars("step").rename(None)
        xr.testing.assert_identical(back, data.drop_vars("x"))
