"""A project that an earlier version has left is read whole, and one of a later is refused."""

import subprocess
from pathlib import Path

import pytest
import xarray as xr
from formats.sample import ROOT, replace_in_files
from hdf5.programs import Site
from persistent.services import Service

import hetstage as hs
from hetstage.workflow.plan.loader import WorkflowFile

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())


@pytest.fixture(
    params=[SAMPLES[0], *(pytest.param(file, marks=pytest.mark.full) for file in SAMPLES[1:])],
    ids=lambda file: file.name,
)
def root(request, tmp_path):
    subprocess.run(["tar", "-xf", request.param, "--no-same-owner", "-C", tmp_path], check=True)
    replace_in_files(tmp_path, ROOT, str(tmp_path))
    return tmp_path


@pytest.fixture
def service(root, cleanup):
    service = Service(root / "stage")
    cleanup.callback(service.destroy)
    return service


def test_its_summary_and_trace_load(root):
    run = hs.load_run(root / "run")
    assert (run.name, run.status, run.params) == ("sample", "failed", {"last": "1"})
    assert run.cause.startswith("First failure: task 'sums' rank 0 raised AssertionError")
    assert run.tasks.loc["sim", ["status", "puts", "put_bytes"]].tolist() == ["done", 5, 120]
    assert run.transfers.query("task == 'sums'")[["step", "layout"]].values.tolist() == [[0, "F"]]
    assert "sums" in run.report().read_text()


def test_its_resolved_workflow_is_the_one_that_ran(root):
    original, resolved = (
        WorkflowFile(root / name).resolve({}, root / "run").model_dump()
        for name in ("workflow.yaml", "run/workflow.resolved.yaml")
    )
    assert resolved == original


def test_its_archive_opens(root):
    u = xr.open_dataset(root / "run", engine="hetstage").u
    assert u.sizes == {"step": 5, "y": 2, "x": 3} and u.dtype == "f4"
    assert u.mean(["y", "x"]).values.tolist() == (2 * u.t).values.tolist() == [0, 1, 2, 3, 4]


def test_its_run_is_resumed_and_its_staged_file_opens(root, service, cleanup):
    run = hs.run(root, {"last": 4}, run_dir=root / "run", resume=True, quiet=True)
    assert run.tasks["jobs"][["sim", "sums"]].tolist() == [1, 2]
    assert run.tasks.loc["sim", "puts"] == 5
    assert run.transfers.query("task == 'sums'")["step"].tolist() == [0, 2, 4]
    assert (root / "run/logs/sums.log").read_text().splitlines()[1:] == ["2 12.0", "4 24.0"]
    (root / "model.h5").rename(root / "moved.h5")  # Now only the placeholder has its name.
    Site(root, service.path, cleanup).run(
        """
        file = h5py.File("moved.h5")
        assert np.array_equal(file["mesh/u"], np.arange(20_000) % 7)
        assert file["mesh/u"].attrs["units"] == "K" and list(file["small"]) == [1.5, 2.5]
        file.close()
        with h5py.File("moved.h5", "r+") as file:
            file["mesh/u"][0] = 9
        assert h5py.File("moved.h5")["mesh/u"][:3].tolist() == [9, 1, 2]
        """
    )


def advance(file, stamp):
    content = file.read_bytes()
    assert stamp in content
    file.write_bytes(content.replace(stamp, stamp.replace(b"1", b"99"), 1))


def test_a_later_resolved_workflow_is_refused(root):
    advance(root / "run/workflow.resolved.yaml", b"version: '1'")
    with pytest.raises(hs.WorkflowError, match="not of format 1"):
        hs.load_run(root / "run")
    with pytest.raises(ValueError, match="not of format 1"):
        xr.open_dataset(root / "run", engine="hetstage")


def test_a_later_services_folder_is_refused_and_kept(root, service):
    before = service.home.identity.read_bytes()
    advance(service.home.identity, b'"version": 1')
    assert "later version" in service.cli("stop", "--discard", status=1)
    with pytest.raises(hs.ServiceUnavailable, match="later version"):
        service.start()
    service.home.identity.write_bytes(before)
    assert service.home.has_saved()


def test_a_later_staged_file_is_refused(tmp_path, cleanup):
    site = Site(tmp_path, cleanup.enter_context(hs.serve(memory="16MiB")).address, cleanup)
    site.stage.put("later.h5", bytearray(b"hetstage-hdf5 2\n"))
    assert "no file of this release" in site.run("h5py.File('later.h5')", status=1)
