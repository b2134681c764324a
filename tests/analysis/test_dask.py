"""`to_dask` and `store` under the schedulers that need no cluster."""

import copy
import operator
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from analysis.staging import field, put_grid, service, stage  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.testing import assert_array_equal

import hetstage as hs
from hetstage.analysis import _grids

# ruff: noqa: F811 - fixtures are imported


def same(lazy, expected):
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(lazy.compute(scheduler="sync"), expected)


def test_chunks_follow_the_blocks(stage):
    put_grid(stage, "u", u := field(6, 9), cuts=[[2], [4, 5]])
    lazy = stage.to_dask("u", 0)
    assert lazy.chunks == ((2, 4), (4, 1, 4))
    same(lazy, u)
    assert lazy.sum().compute() == u.sum()


def test_steps_are_stacked_on_a_first_axis(stage):
    u = field(3, 4, 6)
    for step, array, cut in zip((0, 5, 7), u, (1, 1, 3), strict=True):
        put_grid(stage, "u", array, step, cuts=[[cut], []])
    stage.put("u", u[0, :1], 8, box=np.s_[:1], shape=(4, 6))  # Incomplete.
    assert stage.to_dask("u").chunks == ((1, 1, 1), (1, 2, 1), (6,))
    same(stage.to_dask("u"), u)
    same(stage.to_dask("u", [7, 0]), u[[2, 0]])
    same(stage.to_dask("u", np.array([5])), u[1:2])
    same(stage.to_dask("u", np.int64(5)), u[1])


@settings(max_examples=40)
@given(data=st.data())
def test_any_slices_of_overlapping_blocks_are_numpys(service, data):
    shape = data.draw(npst.array_shapes(max_dims=3, max_side=5))
    expected = np.stack([field(*shape), -field(*shape)])
    with hs.connect(service.address) as stage:
        for step, array in enumerate(expected):
            put_grid(stage, "drawn", array, step, order="CF"[step])
            for mark in range(data.draw(st.integers(0, 3))):
                ends = [sorted(data.draw(st.tuples(*[st.integers(0, n)] * 2))) for n in shape]
                box = tuple(slice(*pair) for pair in ends)
                array[box] = 100 + mark
                stage.put("drawn", array[box], step, box=box, shape=shape)
        lazy = stage.to_dask("drawn")
        for _ in range(2):
            index = data.draw(npst.basic_indices(expected.shape, allow_newaxis=True))
            lazy, expected = lazy[index], expected[index]
            same(lazy, expected)
        stage.delete("drawn")


def test_it_mixes_with_other_arrays_and_can_be_assigned_to(stage):
    put_grid(stage, "u", u := field(6, 6))
    lazy, plain = stage.to_dask("u", 0), da.from_array(u + 1, 4)
    for combine in operator.sub, operator.lt, operator.matmul, np.hypot, lambda *x: np.stack(x):
        same(combine(plain, lazy), combine(u + 1, u))
        same(combine(lazy, plain), combine(u, u + 1))
    lazy[1] = u[1] = -1
    same(lazy[:2, 1], u[:2, 1])
    same(lazy[3:], u[3:])


def test_fancy_indices_work(stage):
    put_grid(stage, "u", u := field(6, 8))
    lazy = stage.to_dask("u", 0)
    same(lazy[[5, 0, 0], 1:], u[[5, 0, 0], 1:])
    same(lazy.vindex[[1, 5], [7, 2]], u[[1, 5], [7, 2]])


@pytest.mark.parametrize("order", "CF")
def test_chunks_are_views_and_no_server_converts(order):
    with hs.serve(policy="rasar") as service, hs.connect(service.address) as stage:
        put_grid(stage, "u", field(128, 128), order=order)
        chunk = stage.to_dask("u", 0).to_delayed()[1, 1]
        first, second = chunk.compute(), chunk.compute()
        assert np.shares_memory(first, second)
        assert first.flags[order] and not first.flags.writeable
        assert stage.stats()["reorgs"] == 0


def test_a_slice_fetches_only_its_elements():
    with hs.serve(servers=2) as service:
        # Clients of one host take its servers in turn.
        stages = [hs.connect(service.address) for _ in range(8)]
        writers = {stage._client.server(): stage for stage in stages}
        u = field(256, 256)
        for half, writer in zip((np.s_[:128], np.s_[128:]), writers.values(), strict=True):
            writer.put("u", u[half], box=half, shape=u.shape)
        lazy = stages[0].to_dask("u")
        assert stages[0].stats()["network_bytes"] == 0
        same(lazy[0, 64:192][:, 8:24], u[64:192, 8:24])
        assert stages[0].stats()["network_bytes"] == u[:64, 8:24].nbytes
        same(lazy[0, :, 0] + lazy[0, :, 1], u[:, 0] + u[:, 1])
        assert stages[0].stats()["network_bytes"] == u[:64, 8:24].nbytes + u[:128, :2].nbytes


@pytest.mark.parametrize(
    "array",
    [
        np.array(2.5),
        np.array("text"),
        np.empty((0, 3), "i2"),
        np.empty((3, 0)),
        field(4, 3, dtype=">i4"),
        field(5, dtype="M8[s]"),
        np.array([(1, [2, 3]), (4, [5, 6])], [("id", "i2"), ("x", "f4", 2)]),
    ],
    ids=lambda array: f"{array.dtype.str}{array.shape}",
)
def test_odd_arrays_go_there_and_back(stage, array):
    for step in range(2):
        put_grid(stage, "a", array, step)
    same(stage.to_dask("a", 1), array)
    same(stage.to_dask("a"), np.array([array, array], array.dtype))
    stage.store("b", stage.to_dask("a", 0))
    assert_array_equal(stage.get("b"), array, strict=True)


def test_a_field_of_records_is_an_index(stage):
    stage.put("p", {"id": [7, 8], "x": [0.5, 1.5]})
    same(stage.to_dask("p", 0)["x"], np.array([0.5, 1.5]))


def test_thousands_of_tiny_blocks_are_merged(stage):
    put_grid(stage, "u", u := field(50, 40), cuts=[range(1, 50), range(1, 40)])
    lazy = stage.to_dask("u", 0)
    assert _grids.FEW_CHUNKS // 4 < lazy.npartitions <= _grids.FEW_CHUNKS
    same(lazy, u)


@pytest.mark.parametrize(
    ("limit", "chunks"), [(3200, ((3, 3, 4), (100,))), (400, ((1,) * 10, (50, 50)))]
)
def test_a_huge_block_is_cut_to_dasks_chunk_size(stage, limit, chunks):
    stage.put("u", u := field(10, 100))
    with dask.config.set({"array.chunk-size": limit}):
        lazy = stage.to_dask("u", 0)
    assert lazy.chunks == chunks
    same(lazy, u)


def test_steps_that_differ_are_not_stacked(stage):
    for step, array in enumerate([field(3), field(3), field(4), field(3, dtype="f4")]):
        stage.put("u", array, step)
    with pytest.raises(ValueError, match=r"step 0 has shape \(3,\).* step 2 has \(4,\)"):
        stage.to_dask("u")
    with pytest.raises(ValueError, match=r"step 3 has .* float32. Give one step"):
        stage.to_dask("u", [1, 3])
    same(stage.to_dask("u", 2), field(4))


@pytest.mark.parametrize("shape", [(4,), None])
def test_an_incomplete_step_is_awaited(service, stage, shape):
    name = f"late{shape}"
    with hs.connect(service.address) as writer, ThreadPoolExecutor() as pool:
        writer.put(name, [0.0, 1.0], box=np.s_[0:2], shape=shape)
        with pytest.raises(hs.StageTimeout, match="step 0"):
            stage.to_dask(name, 0, timeout=0)
        future = pool.submit(stage.to_dask, name, 0, timeout=60)
        writer.put(name, [2.0, 3.0], box=np.s_[2:4], shape=shape)
        writer.finish(name)
        same(future.result(), field(4))


def test_what_is_not_there_raises_at_once(stage):
    stage.put("holed", [1.0], box=np.s_[0:1], shape=2)
    stage.finish("holed")
    for name, step in ("typo", None), ("typo", 0), ("holed", None), ("holed", 0), ("holed", []):
        with pytest.raises(hs.MissingData, match=name):
            stage.to_dask(name, step)
    for step in 1.5, "0", True:
        with pytest.raises(TypeError, match="step must be an integer"):
            stage.to_dask("holed", step)


def test_an_array_never_passes_for_an_older_one(stage):
    stage.put("u", [1.0])
    old = stage.to_dask("u", 0).persist()
    stage.put("u", [3.0])
    assert (stage.to_dask("u", 0) - old).compute() == 2


def test_a_step_that_is_deleted_or_replaced_raises(stage):
    stage.put("u", field(4))
    lazy = stage.to_dask("u", 0)
    stage.delete("u")
    with pytest.raises(hs.MissingData, match="deleted"):
        lazy.compute()
    stage.put("u", field(4, dtype="i8"))
    with pytest.raises(hs.MissingData, match="replaced"):
        lazy.compute()


def test_an_array_outlives_its_stage_and_can_be_copied(service, stage):
    put_grid(stage, "u", u := field(64, 64))
    with hs.connect(service.address) as other:
        lazy = other.to_dask("u", 0)
    for each in lazy, copy.deepcopy(lazy), pickle.loads(pickle.dumps(lazy)):
        same(each, u)
    with pytest.raises(hs.ServiceUnavailable, match="closed"):
        other.to_dask("u", 0)


def test_an_array_does_not_read_a_later_service_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with hs.serve(directory="here"), hs.connect("here") as stage:
        monkeypatch.chdir("/")
        stage.put("u", [1.0])
        lazy = stage.to_dask("u", 0)
    with hs.serve(directory=tmp_path / "here"), hs.connect(tmp_path / "here") as stage:
        stage.put("u", [2.0])
        for each in lazy, pickle.loads(pickle.dumps(lazy)):
            with pytest.raises(hs.ServiceUnavailable):
                each.compute()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_connect_for_themselves(stage):
    put_grid(stage, "u", u := field(64, 64))
    lazy = stage.to_dask("u", 0)
    same(pickle.loads(pickle.dumps(lazy)), u)  # So that there is a shared connection to inherit.
    with dask.config.set({"multiprocessing.context": "fork"}, scheduler="processes", num_workers=2):
        stage.store("v", 2 * lazy)
    assert_array_equal(stage.get("v"), 2 * u)
    same(lazy, u)


def test_a_read_outlives_the_replacement_of_its_connection(stage, monkeypatch):
    class ReplacedAtOnce(dict):
        def __setitem__(self, service, connection):
            pass

    monkeypatch.setattr("hetstage.analysis._worker_connections._connections", ReplacedAtOnce())
    for step in range(3):
        stage.put("u", np.full(4, step), step)
    for steps, wanted in (1, [1] * 4), (range(3), [[step] * 4 for step in range(3)]):
        lazy = stage.to_dask("u", steps)
        assert pickle.loads(pickle.dumps(lazy)).compute().tolist() == wanted


def test_store_puts_a_block_for_each_chunk(stage):
    u = field(6, 8)
    stage.store("u", da.from_array(u, (4, 4)), 3, attrs={"t": 0.5})
    info = stage.info("u", 3)
    assert (len(info.blocks), info.attrs, info.complete) == (4, {"t": 0.5}, True)
    assert_array_equal(stage.get("u", 3), u)


def test_store_over_its_own_input_reads_all_first(stage):
    put_grid(stage, "u", u := field(8, 8), cuts=[[2, 4, 6]] * 2)
    with dask.config.set(scheduler="sync"):
        stage.store("u", stage.to_dask("u", 0).T)
    assert_array_equal(stage.get("u"), u.T)


def test_store_refuses_before_it_computes(stage):
    never = da.ones(4, chunks=2).map_blocks(lambda _: 1 / 0, meta=np.empty(0))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        stage.store("u", never[never > 0])
    with pytest.raises(TypeError, match="no fixed size"):
        stage.store("u", never.astype(object))
    with pytest.raises(ValueError, match="dims"):
        stage.store("u", never, attrs={"dims": ["x", "y"]})
    assert stage.variables() == []


def test_a_store_that_fails_leaves_the_step_incomplete(stage):
    mislabelled = da.ones(4, chunks=2).map_blocks(lambda x: x.astype("f4"), dtype="f8")
    with pytest.raises(ValueError, match="has dtype"):
        stage.store("u", mislabelled)
    assert stage.latest("u") is None


def test_without_the_extra_the_error_says_what_to_install(service):
    program = f"""
import sys, hetstage as hs
assert not {{"dask", "xarray", "pandas"}} & sys.modules.keys()
sys.modules.update(dask=None, xarray=None)
stage = hs.connect({service.address!r})
for call in stage.to_dask, stage.to_xarray, lambda name: stage.store(name, [1]):
    try:
        call("u")
    except ImportError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.count("pip install 'hetstage[analysis]'") == 3
