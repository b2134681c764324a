"""The examples whose programs know only HDF5. Each checks its own result."""

import pytest
from hdf5.builds import Build

import hetstage as hs

pytestmark = pytest.mark.timeout(600)


def output(folder, task):
    return (folder / "logs" / f"{task}.log").read_text()


def test_py_pde_hands_over_to_h5py(run_example, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # Compiling takes longer than solving.
    folder, _ = run_example("hdf5-pde", cells=48)
    assert "11 frames, compressed with gzip\ndiffusivity 0.5000" in output(folder, "analysis")
    assert list(folder.glob("*.h5")) == []


def test_a_series_is_streamed(run_example):
    folder, _ = run_example("hdf5-series")
    assert "20 files, off by at most" in output(folder, "analysis")
    assert list(folder.glob("*.h5")) == []
    assert hs.load_run(folder).variables.loc["plt0019.h5/height", "put_bytes"] == 8 * 256**2


def test_one_open_file_is_followed(run_example):
    folder, _ = run_example("hdf5-live")
    assert "frame 39: peak 0.3089" in output(folder, "monitor")
    assert "40 flushes, off by at most" in output(folder, "decay")


def test_netcdf4_feeds_xarray(run_example):
    folder, _ = run_example("hdf5-netcdf", years=6)
    assert "year 5: 13.99 degC" in output(folder, "means")
    assert [file.name for file in folder.glob("*.nc")] == ["means.nc"]


def test_a_parallel_c_writer_feeds_h5py_readers(run_example):
    folder, _ = run_example("hdf5-parallel", hdf5=Build("2-mpich").prefix, files=2, solver_ranks=3)
    assert "after 10 sweeps: amplitude 0.9058, as it should be" in output(folder, "analysis")
