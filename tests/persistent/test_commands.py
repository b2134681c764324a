"""serve, ls, status, delete and stop, as a user types them."""

import io
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from persistent.services import contents, pattern
from stage.harness import until

import hetstage as hs
from hetstage.base import wait_notice

MPIEXEC = Path(sys.executable).with_name("mpiexec")


@pytest.mark.parametrize("servers", [1, 2])
def test_a_service_from_its_start_to_its_stop_and_again(folder, servers):
    service = folder("my stäge")
    assert "no service" in service.cli("status", status=1)
    service.cli("serve", "--detach", "--servers", servers, "--memory", "64 MiB")
    assert "is running" in service.cli("serve", "--detach", status=1)
    with hs.connect(service.path) as stage:
        for step in (0, 1, 2, 7):
            stage.put("u", np.full((3, 4), step, "f4"), step, attrs={"dims": ["x", "y"]})
        stage.put("u", np.zeros((1, 4), "f4"), 8, box=np.s_[:1], shape=(3, 4))
        stage.put("[red]old", 1)
        assert stage.put("lent", pattern(1, 1 << 16), borrow=True).returned
    service.cli("delete", "[red]old")
    assert "0-2, 7, 1 incomplete  3 x 4  float32" in service.cli("ls", "u")
    assert json.loads(service.cli("ls", "--json"))[1] == {
        "name": "u",
        "run": None,
        "steps": [0, 1, 2, 7],
        "incomplete_steps": 1,
        "shape": [3, 4],
        "dtype": "float32",
        "bytes": 4 * 48 + 16,
    }
    status = json.loads(service.cli("status", "--json"))
    assert (status["state"], status["variables"], status["clients"]) == ("live", 2, 0)
    assert [(s["pid"], s["memory_bytes"]) for s in status["servers"]] == [
        (pid, 64 << 20) for pid in service.pids
    ]
    stage = service.connect()
    before, view = contents(stage), stage.view("lent")
    service.cli("stop")
    assert not service.memory.exists()
    assert_array_equal(view, pattern(1, 1 << 16))
    with pytest.raises(hs.ServiceUnavailable, match="stopped"):
        stage.variables()
    assert "is stopped" in service.cli("ls", status=1)
    stage = service.start().connect()
    assert contents(stage) == before
    assert list(stage.steps("u")) == [0, 1, 2, 7]


def test_stop_saves_and_clears_what_a_dead_service_has_left(service):
    service.connect().put("u", pattern(1, 1 << 16))
    service.kill()
    assert json.loads(service.cli("status", "--json", status=1))["state"] == "dead"
    assert service.memory_bytes() > 0
    report = json.loads(service.cli("stop", "--json"))
    assert report == {"state": "stopped", "folder": str(service.path), "discarded": False}
    assert not service.memory.exists()
    assert_array_equal(service.start().connect().get("u"), pattern(1, 1 << 16))


@pytest.mark.parametrize("end", ["live", "kill", "stop"])
def test_stop_discards_only_if_it_is_told_to(folder, end):
    service = folder().start()
    service.connect().put("u", 1)
    service.stop()
    service.start()
    getattr(service, end, lambda: None)()
    service.cli("stop", "--discard")
    assert not service.memory.exists()
    assert service.start().connect().variables() == []


@pytest.mark.parametrize(
    ("prefix", "options", "number"),
    [
        ([], [], signal.SIGTERM),
        ([], ["--servers", "2"], signal.SIGINT),
        pytest.param([MPIEXEC, "-n", "2"], [], signal.SIGINT, marks=pytest.mark.full),
    ],
)
def test_a_signal_saves_a_service_in_the_foreground(folder, cleanup, prefix, options, number):
    service = folder()
    command = [*prefix, sys.executable, "-m", "hetstage", "serve", service.path, *options]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    cleanup.callback(process.kill)
    service.connect(timeout=60).put("u", pattern(1, 9))
    assert len(service.pids) == (2 if prefix or options else 1)
    os.killpg(process.pid, number)
    assert b"Serving at" in process.communicate(timeout=60)[0]
    assert process.returncode == 0
    until(lambda: not service.memory.exists())
    assert_array_equal(service.start().connect().get("u"), pattern(1, 9))


def test_faulty_starts_are_refused_with_their_cause(folder, tmp_path):
    service = folder()
    assert "no backup in" in service.cli("serve", "--restore", tmp_path, status=2)
    assert "never been stopped" in service.cli("serve", "--from-saved", status=2)
    assert "no policy" in service.cli("serve", "--policy", "fast", status=2)
    with pytest.raises(hs.ServiceUnavailable, match=r"no interface 'ib9'.* It has lo"):
        service.start(interface="ib9")
    assert not service.memory.exists()
    other = folder("other")
    other.path.mkdir()
    (other.path / "saved").write_text("mine")
    assert "would overwrite saved" in other.cli("serve", status=2)


def test_a_long_wait_for_a_stalled_service_is_explained(folder, monkeypatch):
    service = folder().start()
    monkeypatch.setattr(wait_notice, "_SECONDS", 0)
    os.kill(service.pids[0], signal.SIGSTOP)
    with ThreadPoolExecutor() as pool, redirect_stderr(said := io.StringIO()):
        status = pool.submit(service.status)
        try:
            until(lambda: "does not answer" in said.getvalue())
        finally:
            os.kill(service.pids[0], signal.SIGCONT)
        assert status.result()["variables"] == []


def test_a_folder_may_be_named_from_the_home_folder(folder, tmp_path, monkeypatch):
    folder().start().connect().put("u", 7)
    monkeypatch.setenv("HOME", str(tmp_path))
    with hs.connect("~/stage") as stage:
        assert stage.get("u") == 7
