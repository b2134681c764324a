"""Backups: what they hold, what they write, and what becomes of damage and of a full disk."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hosts.cluster import why_not
from numpy.testing import assert_array_equal
from persistent.services import contents, pattern
from persistent.test_recovery import LARGE, fill
from stage.harness import MIB, until

import hetstage as hs


def disk_bytes(folder):
    return sum(file.stat().st_blocks * 512 for file in (folder / "packs").iterdir())


@pytest.mark.parametrize(
    ("before", "after"), [(1, 1), (3, 2), pytest.param(1, 3, marks=pytest.mark.full)]
)
def test_a_backup_opens_on_any_number_of_servers(folder, tmp_path, before, after):
    service = folder().start(before)
    for writer in [service.connect() for _ in range(3)]:
        writer.put("large", pattern(7, 99), 100 + writer._client.server())
    fill(stage := service.connect())
    saved = json.loads(service.cli("backup", "--to", tmp_path / "copy", "--json"))
    assert saved["bytes"] == saved["new_bytes"] == stage.stats()["resident_bytes"]
    new = folder("new")
    new.cli(
        "serve", "--detach", "--restore", tmp_path / "copy", "--servers", after, "--memory", "2MiB"
    )
    assert contents(new.connect()) == contents(stage)
    assert all(server["resident_bytes"] for server in new.status()["servers"])
    assert new.back_up(tmp_path / "copy", replace=True)["new_bytes"] == 0


def test_a_backup_adds_what_is_new_and_frees_what_is_gone(service, tmp_path):
    stage, to = service.connect(), tmp_path / "copy"
    for step in range(4):
        stage.put("u", pattern(step, LARGE), step)
    assert service.back_up(to)["new_bytes"] == 4 * MIB
    stage.delete("u", 3)
    service.crash()  # The next block may have the number of the deleted one.
    stage.put("u", pattern(8, LARGE), 3)
    stage.delete("u", 1)
    assert service.back_up(to) == {"blocks": 3, "bytes": 3 * MIB, "new_bytes": MIB}
    assert 3 * MIB <= disk_bytes(to) < 3.1 * MIB
    assert service.back_up(to)["new_bytes"] == 0


def test_a_backup_is_of_one_moment_while_clients_work(service, folder, tmp_path):
    """Two clients take turns at overwriting the halves of an array, and at adding steps."""
    stages, done, serials = [service.connect() for _ in range(2)], threading.Event(), []

    def work():
        for serial in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            stage, half = stages[serial % 2], serial % 2
            stage.put("u", pattern(serial, 4096)[None], box=np.s_[half : half + 1], shape=(2, 4096))
            stage.put("log", serial, serial)
            serials.append(serial)

    worker = threading.Thread(target=work)
    worker.start()
    try:
        until(lambda: len(serials) > 2)
        acknowledged = []
        for number in range(3):
            acknowledged.append(serials[-1])
            service.back_up(tmp_path / f"copy{number}")
    finally:
        done.set()
        worker.join()
    for number, least in enumerate(acknowledged):
        stage = folder(f"new{number}").start(restore=tmp_path / f"copy{number}").connect()
        halves, log = stage.get("u"), list(stage.steps("log"))
        older, newer = sorted(halves[:, 0] >> 32)
        assert_array_equal(np.sort(halves, axis=0), [pattern(older, 4096), pattern(newer, 4096)])
        assert log == list(range(len(log)))
        assert older + 1 == newer and newer - 1 <= log[-1] <= newer and log[-1] >= least


def test_a_crash_during_a_backup_leaves_the_last_one_whole(folder, fork, tmp_path):
    service, to = folder().start(), tmp_path / "copy"
    stage = service.connect()
    fill(stage)
    service.back_up(to)
    before, packs = contents(stage), set((to / "packs").iterdir())
    stage.put("more", pattern(5, 8 * LARGE))
    os.mkfifo(to / "manifest.new")  # It stops there, with its new pack written.
    backup = fork(service.back_up, to)
    until(lambda: set((to / "packs").iterdir()) - packs)
    service.kill()
    with pytest.raises(hs.ServiceUnavailable):
        backup.result()
    assert contents(folder("new").start(restore=to).connect()) == before
    (to / "manifest.new").unlink()
    saved = service.start().back_up(to)
    assert saved["new_bytes"] == 8 * MIB and len(list((to / "packs").iterdir())) == 2


def test_damage_is_named_and_never_served(folder, tmp_path):
    service, to = folder().start(), tmp_path / "copy"
    stage = service.connect()
    for step in range(3):
        stage.put("u", pattern(step, 100), step)
    service.back_up(to)
    [pack] = (to / "packs").iterdir()
    sound, manifest, new = pack.read_bytes(), (to / "manifest").read_bytes(), folder("new")
    for file, damaged, named in [
        (to / "manifest", manifest[:-1], "manifest is damaged"),
        (to / "manifest", manifest.replace(b"backup 2", b"backup 3"), "later version"),
        (pack, sound[:2000], "step 2 of 'u'.*cut short"),
        (pack, sound[:900] + b"?" + sound[901:], r"step 1 of 'u', box \[0:100\].*checksum"),
    ]:
        (to / "manifest").write_bytes(manifest)
        file.write_bytes(damaged)
        with pytest.raises(hs.ServiceUnavailable, match=named):
            new.start(restore=to)
        assert not new.memory.exists()
    assert "step 1 of 'u' is damaged" in new.start(restore=to, salvage=True).warnings
    assert list(new.connect().steps("u")) == [0, 2]
    assert service.back_up(to)["new_bytes"] == 800  # The next backup mends it.


def test_nothing_else_is_overwritten(folder, tmp_path):
    one, other = folder("one").start(), folder("other").start()
    one.connect().put("u", 1)
    one.back_up(tmp_path / "copy")
    with pytest.raises(hs.WorkflowError, match="backup of another service"):
        other.back_up(tmp_path / "copy")
    with pytest.raises(hs.WorkflowError, match="not empty, and is no backup"):
        one.back_up(tmp_path)
    other.stop()
    with pytest.raises(hs.HetstageError, match="has a service's data already"):
        other.start(restore=tmp_path / "copy")


def test_a_full_disk_is_a_clear_error_and_loses_nothing(tmp_path):
    if reason := why_not():
        pytest.skip(f"cannot mount a small file system: {reason}")
    program = [sys.executable, "-m", "persistent.full_disks", tmp_path]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run(["unshare", "--mount", *program], env=env, check=True, timeout=100)
    shutil.rmtree(tmp_path / "disk")
