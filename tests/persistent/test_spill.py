"""Damage to spill files is named, and its bytes go nowhere."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from persistent.services import pattern
from stage.arrays import pick, random_box, random_layout
from stage.harness import KIB, MIB, until_stats

import hetstage as hs

COUNT = MIB // 8
DAMAGE = r"\[0:\d+.*\] is damaged: the spill file /.*segment-\d+ "


def spill_files(service):
    return list(service.path.glob("hetstage-service-*/*/segment-*"))


def flip(service, element):
    """Changes one bit of this element, which is on disk."""
    wanted = np.int64(element).tobytes()
    for file in spill_files(service):
        with file.open("r+b") as opened:
            (found,) = np.nonzero(np.frombuffer(opened.read(16 * MIB), np.int64) == element)
            if found.size:
                return os.pwrite(opened.fileno(), bytes([wanted[0] ^ 1]), 8 * int(found[0]))
    raise AssertionError("the element is not on disk")


def damaged(service):
    """A stage with four steps, of which the first three are on disk, and step 1 is damaged."""
    stage = service.start(memory="1MiB").connect()
    for step in range(4):
        stage.put("u", pattern(step, COUNT), step)
    flip(service, pattern(1, COUNT)[-1])
    return stage


def test_a_read_names_the_damage_before_and_after_a_crash(folder):
    stage = damaged(service := folder())
    for _ in range(2):
        for read in stage.get, stage.view:
            with pytest.raises(hs.ServiceUnavailable, match=f"'u' step 1.*{DAMAGE}does not match"):
                read("u", 1)
        assert_array_equal(stage.get("u", 1, box=np.s_[:9]), pattern(1, 9))
        for step in 0, 2, 3:
            assert_array_equal(stage.get("u", step), pattern(step, COUNT))
        service.crash()
    stage.put("u", pattern(1, COUNT), 1)
    assert_array_equal(stage.get("u", 1), pattern(1, COUNT))
    service.stop()


def test_salvage_leaves_the_step_out_for_good(folder):
    stage = damaged(service := folder())
    service.kill()
    assert "step 1 of 'u' is damaged: the spill file" in service.start(salvage=True).warnings
    service.crash()
    assert service.status()["variables"][0]["steps_held"] == 3
    for step in 0, 2, 3:
        assert_array_equal(stage.get("u", step), pattern(step, COUNT))


def test_damage_is_neither_backed_up_nor_saved(folder, tmp_path):
    damaged(service := folder())
    named = f"step 1 of 'u', box {DAMAGE}.*\n.*--salvage"
    with pytest.raises(hs.MissingData, match=named):
        service.back_up(tmp_path / "copy")
    assert not (tmp_path / "copy" / "manifest").exists()
    with pytest.raises(hs.MissingData, match=named):
        service.stop()
    assert "step 1 of 'u'" in service.cli("stop", "--salvage")
    stage = service.start(memory="1MiB").connect()
    assert list(stage.steps("u")) == [0, 2, 3]
    assert_array_equal(stage.get("u", 2), pattern(2, COUNT))
    flip(service, pattern(2, COUNT)[5])  # What is restored to disk has checksums too.
    with pytest.raises(hs.ServiceUnavailable, match=DAMAGE):
        stage.get("u", 2)


@pytest.mark.parametrize("how", ["put", "reserve", "tcp", "small"])
def test_a_block_that_is_written_straight_to_disk_is_checked(folder, how):
    service = folder().start(memory="4KiB", listen="127.0.0.1")
    stage, array = service.connect(tcp=how == "tcp"), pattern(1, KIB if how == "small" else COUNT)
    if how == "reserve":
        with stage.reserve("u", dtype=int, shape=COUNT) as block:
            block[...] = array
    else:
        stage.put("u", array)
    service.crash()
    assert_array_equal(stage.get("u"), array)
    flip(service, array[7])
    with pytest.raises(hs.ServiceUnavailable, match=DAMAGE):
        stage.get("u")


def test_a_file_that_is_cut_short_kills_nobody(folder, tmp_path):
    stage = damaged(service := folder())
    [file] = spill_files(service)
    os.truncate(file, MIB + 100)
    with pytest.raises(hs.ServiceUnavailable, match=f"{DAMAGE}has been cut short"):
        stage.view("u", 2)
    with pytest.raises(hs.MissingData, match=r"step 1 of 'u'.*cut short.*\nstep 2 of 'u'"):
        service.back_up(tmp_path / "copy")
    stage.put("u", pattern(4, COUNT), 4)  # The file grows again, with zeros where step 2 was.
    with pytest.raises(hs.ServiceUnavailable, match=f"{DAMAGE}does not match"):
        stage.get("u", 2)
    for step in 0, 3, 4:
        assert_array_equal(stage.get("u", step), pattern(step, COUNT))


@pytest.mark.parametrize("servers", [1, 2])
def test_no_box_in_any_layout_gets_a_damaged_element(folder, servers):
    service, rng = folder().start(servers, memory="2MiB"), np.random.default_rng(servers)
    stages = [service.connect() for _ in range(2)]
    array = pattern(1, 6 * 200 * 300).reshape(6, 200, 300)
    stages[0].put("u", array)
    flip(service, array[3, 100, 150])
    outcomes = set()
    for _ in range(80):
        box = random_box(rng, array.shape)
        try:
            got = pick(rng, stages).get("u", box=box, layout=random_layout(rng, 3))
        except hs.ServiceUnavailable as error:
            outcomes.add("is damaged" in str(error) and "refused")
        else:
            assert_array_equal(got, array[box])
            outcomes.add("served")
    assert outcomes == {"served", "refused"}
    for stage in stages:
        with pytest.raises(hs.ServiceUnavailable, match=DAMAGE):
            stage.get("u", box=np.s_[::-1, 100, ::-1])


def test_a_replica_is_not_made_of_damage_outside_the_box_that_was_asked_for(folder):
    service = folder().start(memory="2MiB", policy="rasia")
    stage, array = service.connect(), pattern(1, COUNT).reshape(512, -1)
    stage.put("u", array)
    stage.put("filler", np.zeros(2 * COUNT))
    stage.delete("filler")
    until_stats(stage, resident_bytes=0, replica_bytes=0)
    flip(service, array[-1, -1])
    assert_array_equal(stage.get("u", box=np.s_[:8], layout="F"), array[:8])
    until_stats(stage, replica_bytes=0)


def test_a_damaged_result_of_a_plugin_is_made_again(folder, tmp_path):
    file = tmp_path / "plugin.py"
    file.write_text(
        f"import os, hetstage\nassert os.getpid() != {os.getpid()}\n"
        "@hetstage.reorg('negated')\ndef negated(block):\n    return -block\n"
    )
    service = folder().start(memory="1MiB", plugins=[str(file)], policy="rasar")
    stage, array = service.connect(), pattern(1, COUNT)
    stage.put("u", array)
    for _ in range(2):
        assert_array_equal(stage.get("u", layout="negated"), -array)
    assert stage.stats()["reorgs"] == 1
    flip(service, -array[99])
    assert_array_equal(stage.get("u", layout="negated"), -array)
    assert stage.stats()["reorgs"] == 2
