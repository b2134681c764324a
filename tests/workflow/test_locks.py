"""A run's folder on a file system that has no flock, as Cray's DVS."""

import fcntl
import os
import threading
import time

import pytest

from hetstage import _locks

NO_FLOCK = """
import fcntl

def flock(*_):
    raise OSError(524, "Unknown error 524")

fcntl.flock = flock
"""


@pytest.fixture
def no_flock(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", fcntl.flock)
    exec(NO_FLOCK, {})


def test_a_second_run_is_kept_out_until_the_first_is_dead(project):
    (project.path / "hooks").mkdir()
    project.write("hooks/sitecustomize.py", NO_FLOCK)
    project.env["PYTHONPATH"] = str(project.path / "hooks")
    project.is_distributed = True  # The first run lives on while the second ends.
    project.programs(sim="stage.put('u', np.arange(3)); mark('started'); until('go')")
    workflow = "tasks: {sim: {command: python sim.py, writes: [u]}}\ndata: {u: {archive: u.h5}}"
    first = project.launch(workflow)
    project.marked("started")
    assert _locks.is_locked(project.path / "run/logs/.run.lock")
    assert f"(process {first.pid} on " in project.run(workflow, status=2).err
    first.kill()
    project.finish(first)
    project.until(lambda: not project.processes())
    project.write("go", "")
    assert project.run(workflow).summary["tasks"]["archive.u"]["get_bytes"] == 24
    assert not _locks.is_locked(project.path / "run/logs/.run.lock")


def test_the_lease_of_another_host_lapses(tmp_path):
    lock = tmp_path / "lock"
    (tmp_path / "lock.leases").mkdir()
    (lease := tmp_path / "lock.leases/n7@1@another-boot@0").touch()
    os.utime(lease, (time.time() + 3600,) * 2)
    with pytest.raises(BlockingIOError, match="process 1 on n7"), _locks.locked(lock, wait=False):
        pass
    os.utime(lease, (time.time() - _locks.LEASE_SECONDS,) * 2)
    with _locks.locked(lock, wait=False):
        assert not lease.exists()


def test_a_holder_renews_its_lease(tmp_path, no_flock, monkeypatch, project):
    monkeypatch.setattr(_locks, "_RENEWAL_SECONDS", 0.01)
    with _locks.locked(tmp_path / "lock"):
        [lease] = (tmp_path / "lock.leases").iterdir()
        os.utime(lease, (0, 0))
        project.until(lambda: lease.stat().st_mtime > 0)
    assert not lease.exists()


def test_those_that_wait_take_turns(tmp_path, no_flock):
    (count := tmp_path / "count").write_text("0")

    def add():
        for _ in range(10):
            with _locks.locked(tmp_path / "lock"):
                count.write_text(str(int(count.read_text()) + 1))

    threads = [threading.Thread(target=add) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert count.read_text() == "40"
