"""Lazy arrays on a cluster of processes, and in a notebook that looks into a running workflow."""

import gc

import dask.array as da
import distributed
import numpy as np
import psutil
import pytest
import xarray as xr
from analysis.staging import field, put_grid, service, stage  # noqa: F401
from numpy.testing import assert_array_equal
from workflow.conftest import project  # noqa: F401

import hetstage as hs

# ruff: noqa: F811 - fixtures are imported


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with distributed.Client(
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        n_workers=2,
        threads_per_worker=1,
        memory_limit="512MiB",
        local_directory=tmp_path_factory.mktemp("dask"),
    ) as client:
        yield client


def test_workers_read_and_store(client, service, stage):
    u = field(2, 64, 96)
    for step in range(2):
        put_grid(stage, "u", u[step], step, order="F")
    lazy = stage.to_dask("u")
    assert_array_equal(lazy[:, 3:50:7, ::-1].compute(), u[:, 3:50:7, ::-1])
    with hs.connect(service.address) as writer:
        writer.store("mean", lazy.mean(0))
    assert list(stage.steps("mean", timeout=60)) == [0]  # No worker is left as a writer.
    assert_array_equal(stage.get("mean"), u.mean(0))


def test_a_store_is_part_of_an_open_step(client, stage):
    u = field(8, 8)
    with pytest.raises(ZeroDivisionError), stage.step(0):
        stage.store("u", da.from_array(-u, 4))
        raise ZeroDivisionError
    assert stage.latest("u") is None
    with stage.step(0):
        stage.store("u", da.from_array(u, (4, 3)))
        assert stage.latest("u") is None
    assert_array_equal(stage.get("u"), u)


def test_the_clusters_memory_never_stands_in_for_new_data(client, stage):
    kept = []
    for value in 1.0, 2.0:
        stage.store("u", da.full(4, value, chunks=2))
        opened = xr.open_dataset(stage.address, engine="hetstage", chunks={})
        kept += client.persist([stage.to_dask("u"), opened.u.data])
        assert [array.sum().compute() for array in kept[-2:]] == [4 * value] * 2


def test_store_over_its_own_input_reads_all_first(client, stage):
    put_grid(stage, "u", u := field(8, 8), cuts=[[2, 4, 6]] * 2)
    stage.store("u", stage.to_dask("u", 0).T)
    assert_array_equal(stage.get("u"), u.T)


@pytest.mark.full
def test_a_worker_can_read_more_than_its_memory_limit(client):
    with hs.serve(memory="1GiB") as service, hs.connect(service.address) as stage:
        for step in range(40):
            stage.put("u", np.ones(16 << 20, "u1"), step)
        worker = next(iter(client.nthreads()))
        assert client.compute(stage.to_dask("u").max(), workers=worker).result(60) == 1
        shared = client.submit(lambda: psutil.Process().memory_info().shared, workers=worker)
        assert shared.result() < 256 << 20


def test_a_notebook_keeps_its_steps_and_holds_nobody_back(client, project):
    project.programs(
        sim="""
        for step in range(50):
            for name in "uv":
                stage.put(name, np.full((64, 64), step), step, attrs={"dims": ["y", "x"]})
            if step < 2:
                until(f"seen{step}")
        mark("written")
        until("left")
        """
    )
    process = project.launch("""
        tasks: {sim: {command: python sim.py, writes: [u, v]}}
        data: {u: {queue: 1}, v: {archive: v.h5}}
        """)
    folder = project.path / "run"
    with hs.connect(folder, timeout=60) as stage:
        following = stage.steps("u", latest=True)
        derived = stage.to_dask("u", next(following)) + 10
        project.write("seen0", "")
        gate = distributed.Event()
        second, opens = stage.to_dask("u", next(following)), client.submit(gate.wait)
        pending = client.compute(da.map_blocks(lambda x, _: x, second, opens, meta=second._meta))
        del second
        gc.collect()
        project.write("seen1", "")
        project.marked("written")
        assert next(following) == 49
    with hs.connect(folder) as stage:
        assert stage.variable("u").steps == [0, 1, 49]
        gate.set()
        assert (pending.result() == 1).all() and (derived.compute() == 10).all()
        del derived
        project.until(lambda: (gc.collect(), stage.variable("u").steps)[1] == [49])
    project.write("left", "")
    assert project.finish(process).status == 0
    archived = xr.open_dataset(folder, engine="hetstage", chunks={})
    assert archived.v.mean(["y", "x"]).values.tolist() == archived.step.values.tolist()
    assert archived.sizes["step"] == 50
