"""What earlier versions have stored opens whole."""

import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from persistent.sample import PLANS, relocate
from persistent.test_runs import Run

import hetstage as hs

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())


@pytest.mark.parametrize("source", ["journals", "backup"])
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda file: file.name)
def test_a_sample_opens(folder, cleanup, tmp_path, sample, source):
    subprocess.run(["tar", "-xf", sample, "--no-same-owner", "-C", tmp_path], check=True)
    if source == "journals":
        relocate(tmp_path, tmp_path / "memory", tmp_path / "spill", hosts=[socket.gethostname()])
        service = folder("stage").start()
    else:
        service = folder("new").start(restore=tmp_path / "backup")
    stage = service.connect()
    assert stage.variables() == ["grid", "half", "records", "spilled", "u", "unshaped"]
    assert_array_equal(stage.get("grid", 5), [[0, 3, 6, 9], [1, -1, 7, 10], [2, 5, 8, 11]])
    assert stage.info("grid", 5).attrs == {"dims": ["y", "x"], "t": 0.5}
    records = np.array([(0, 1), (1, 1), (2, 1)], [("id", "u2"), ("x", "f4")])
    assert_array_equal(stage.get("records"), records, strict=True)
    assert_array_equal(stage.get("unshaped"), range(4))
    assert_array_equal(stage.get("spilled"), np.arange(9000) % 7)
    assert stage.info("half").blocks == [(slice(0, 2),)] and stage.latest("half") is None
    ana = Run(service, "heat", cleanup, *PLANS, finished=["sim"]).start("ana")
    assert [ana.get("u", step)[0] for step in ana.steps("u")] == [4, 6]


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
