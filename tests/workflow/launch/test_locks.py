"""A run's or a service's folder on a file system that has no flock, as Cray's DVS."""

import fcntl
import os
import signal
import threading
import time
from contextlib import ExitStack

import pytest

import hetstage as hs
from hetstage.base import locks
from hetstage.service.service_folder import ServiceFolder

NO_FLOCK = """
import fcntl

def flock(file, kind, real=fcntl.flock):
    if "/hetstage-service-" not in getattr(file, "name", ""):  # A service's shared memory has it.
        raise OSError(524, "Unknown error 524")
    real(file, kind)

fcntl.flock = flock
"""


@pytest.fixture
def no_flock(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", fcntl.flock)
    exec(NO_FLOCK, {})


@pytest.fixture
def on_dvs(project):
    (project.path / "hooks").mkdir()
    project.write("hooks/sitecustomize.py", NO_FLOCK)
    project.env["PYTHONPATH"] = str(project.path / "hooks")
    project.is_distributed = True  # One command lives on while another ends.


def test_a_second_run_is_kept_out_until_the_first_is_dead(project, on_dvs):
    project.programs(sim="stage.put('u', np.arange(3)); mark('started'); until('go')")
    workflow = "tasks: {sim: {command: python sim.py, writes: [u]}}\ndata: {u: {archive: u.h5}}"
    first = project.launch(workflow)
    project.marked("started")
    assert locks.is_locked(project.path / "run/logs/.run.lock")
    assert f"(process {first.pid} on " in project.run(workflow, status=2).err
    first.kill()
    project.finish(first)
    project.until(lambda: not project.processes())
    project.write("go", "")
    assert project.run(workflow).summary["tasks"]["archive.u"]["get_bytes"] == 24
    assert not locks.is_locked(project.path / "run/logs/.run.lock")


@pytest.mark.full
def test_a_service_is_known_to_be_live_dead_or_stopped(project, on_dvs):
    home = ServiceFolder(project.path / "kept")
    first = project.start("serve", "kept")
    project.marked("kept/address")
    assert home.state() == "live"
    assert "a service is running" in project.hetstage("serve", "kept").err
    with hs.connect(home.path) as stage:
        stage.put("u", [7])
    os.kill(home.running()["pids"][0], signal.SIGKILL)
    project.finish(first)
    assert home.state() == "dead"
    project.programs(a="print(stage.get('u'))")
    run = project.run("""
        staging: {service: kept}
        tasks: {a: {command: python a.py, reads: [u]}}
        data: {u: {external: true}}
        """)
    assert project.hetstage("stop", "kept", "--discard").status == 0
    assert (run.lines("a"), home.state()) == (["[7]"], "stopped")
    project.until(lambda: not project.processes())


def test_one_who_inspects_a_lock_is_not_taken_for_its_holder(tmp_path, monkeypatch):
    (lock := tmp_path / "lock").touch()
    with ExitStack() as inspection:
        assert not inspection.enter_context(locks.inspected(lock))
        monkeypatch.setattr(locks, "_pause", inspection.close)
        with locks.locked(lock, wait=False):
            assert locks.is_locked(lock)


def test_the_lease_of_another_host_lapses(tmp_path):
    lock = tmp_path / "lock"
    (tmp_path / "lock.leases").mkdir()
    (lease := tmp_path / "lock.leases/n7@1@another-boot@0").touch()
    os.utime(lease, (time.time() + 3600,) * 2)
    with pytest.raises(BlockingIOError, match="process 1 on n7"), locks.locked(lock, wait=False):
        pass
    os.utime(lease, (time.time() - locks.LEASE_SECONDS,) * 2)
    with locks.locked(lock, wait=False):
        assert not lease.exists()


def test_a_holder_renews_its_lease(tmp_path, no_flock, monkeypatch, project):
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.01)
    with locks.locked(tmp_path / "lock"):
        [lease] = (tmp_path / "lock.leases").iterdir()
        os.utime(lease, (0, 0))
        project.until(lambda: lease.stat().st_mtime > 0)
    assert not lease.exists()


def test_those_that_wait_take_turns(tmp_path, no_flock):
    (count := tmp_path / "count").write_text("0")

    def add():
        for _ in range(10):
            with locks.locked(tmp_path / "lock"):
                count.write_text(str(int(count.read_text()) + 1))

    threads = [threading.Thread(target=add) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert count.read_text() == "40"
