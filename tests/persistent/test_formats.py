"""What earlier versions have stored opens whole."""

import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from persistent.sample import LAG_PLANS, PATCHES, PLANS, relocate
from persistent.services import contents
from persistent.test_runs import Run

import hetstage as hs

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())


def unpack(sample, root):
    subprocess.run(["tar", "-xf", sample, "--no-same-owner", "-C", root], check=True)
    relocate(root, root / "memory", root / "spill", hosts=[socket.gethostname()])


@pytest.mark.parametrize("source", ["journals", "backup"])
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda file: file.name)
def test_a_sample_opens(folder, cleanup, tmp_path, sample, source):
    unpack(sample, tmp_path)
    if source == "journals":
        service = folder("stage").start()
    else:
        service = folder("new").start(restore=tmp_path / "backup")
    stage = service.connect()
    names = {"grid", "half", "records", "spilled", "u", "unshaped"}
    if sample != SAMPLES[0]:
        names.add("stepped")
        assert stage.latest("stepped") == 0
        assert_array_equal(stage.get("stepped"), np.arange(40_000) % 5)
        _, late = Run(service, "lag", cleanup, *LAG_PLANS, finished=[]).start("sim")
        late.put("w", np.arange(5.0), 0, attrs={"t": 0})
        with pytest.raises(hs.WorkflowError, match="would change its elements"):
            late.put("w", np.ones(5), 1)
    if "blocks" in sample.name:
        names.add("patches")
        assert stage.latest("patches") == 0 and len(stage.blocks("unshaped")) == 2
        for level, (block, array) in enumerate(zip(stage.blocks("patches"), PATCHES, strict=True)):
            assert block.attrs == {"level": level}
            assert_array_equal(stage.get("patches", block=block), array, strict=True)
    assert [block.box for block in stage.blocks("grid", 5)] == [np.s_[0:3, 0:4], np.s_[1:2, 1:2]]
    assert set(stage.variables()) - {"w"} == names
    assert_array_equal(stage.get("grid", 5), [[0, 3, 6, 9], [1, -1, 7, 10], [2, 5, 8, 11]])
    assert stage.info("grid", 5).attrs == {"dims": ["y", "x"], "t": 0.5}
    records = np.array([(0, 1), (1, 1), (2, 1)], [("id", "u2"), ("x", "f4")])
    assert_array_equal(stage.get("records"), records, strict=True)
    assert_array_equal(stage.get("unshaped"), range(4))
    assert_array_equal(stage.get("spilled"), np.arange(9000) % 7)
    assert stage.info("half").blocks == [(slice(0, 2),)] and stage.latest("half") is None
    ana = Run(service, "heat", cleanup, *PLANS, finished=["sim"]).start("ana")
    assert [ana.get("u", step)[0] for step in ana.steps("u")] == [4, 6]


def test_version_1_gains_checksums_and_goes_on_as_version_2(folder, tmp_path):
    unpack(SAMPLES[0], tmp_path)
    service, backup = folder("stage").start(), tmp_path / "backup"
    before = contents(stage := service.connect())
    assert service.back_up(backup, replace=True)["new_bytes"] == 0
    assert (backup / "manifest").read_bytes().startswith(b"hetstage-backup 2\n")
    assert contents(folder("new").start(restore=backup).connect()) == before
    service.crash()
    assert contents(stage) == before
    for journal in service.memory.glob("*/*.journal"):
        assert journal.read_bytes().startswith(b"hetstage-journal 2\n")
    service.kill()
    [file] = (tmp_path / "spill").glob("*/segment-*")
    with file.open("r+b") as opened:
        opened.write(b"?")
    with pytest.raises(hs.ServiceUnavailable, match=r"'spilled'.*is damaged"):
        service.start().connect().get("spilled")


def test_a_later_journal_is_refused_and_kept(folder):
    service = folder().start()
    service.connect().put("u", 7)
    service.kill()
    journal = service.memory / "0" / "flow.journal"
    sound = journal.read_bytes()
    journal.write_bytes(sound.replace(b"hetstage-journal 2", b"hetstage-journal 3"))
    with pytest.raises(hs.ServiceUnavailable, match="later version"):
        service.start()
    journal.write_bytes(sound)
    assert service.start().connect().get("u") == 7
