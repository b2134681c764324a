"""`stage.step` blocks across crashes and backups."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from persistent.services import contents, pattern
from stage.harness import MIB, die, until_stats

LARGE = MIB // 8


def test_an_open_block_survives_crashes_unseen_and_then_commits(service):
    stage, other = service.connect(), service.connect()
    stage.put("u", pattern(0, LARGE))
    before = contents(other)
    with stage.step(0) as step:
        step.put("u", pattern(1, LARGE), attrs={"a": 1})
        step.put("empty", np.zeros(0), attrs={"b": 2})
        service.crash()
        step.put("u", [-1], box=np.s_[:1], shape=LARGE)
        step.put("v", pattern(2, 5))
        service.crash(0)
        assert contents(other) == before
    after = contents(other)
    assert_array_equal(other.get("u"), [-1, *pattern(1, LARGE)[1:]])
    assert [after[name, 0][3] for name in ("u", "empty", "v")] == [{"a": 1}, {"b": 2}, {}]
    service.crash()
    assert contents(other) == after


def test_the_block_of_a_writer_that_dies_with_the_service_is_dropped(folder, fork):
    service = folder().start(silence=1)
    stage = service.connect()
    stage.put("u", pattern(0, LARGE))

    def program():
        with service.connect().step(0) as step:
            step.put("u", pattern(1, LARGE))
            service.kill()
            die()

    fork(program).join()
    service.start()
    until_stats(stage, resident_bytes=MIB)
    service.crash()
    assert_array_equal(stage.get("u"), pattern(0, LARGE))


@pytest.mark.parametrize("servers", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_backup_has_no_part_of_an_open_block(service, folder, tmp_path, servers):
    stage = service.connect()
    with stage.step(0) as step:
        step.put("u", pattern(0, 9))
    before = contents(stage)
    with stage.step(0) as step:
        step.put("u", pattern(1, 9))
        step.put("v", pattern(2, 9))
        assert service.back_up(tmp_path / "copy")["blocks"] == 1
    restored = folder("restored").start(servers, restore=tmp_path / "copy").connect()
    assert contents(restored) == before and restored.variables() == ["u"]


def test_local_blocks_survive_crashes_and_backups(service, folder, tmp_path):
    first, second = service.connect(), service.connect()
    arrays = [pattern(seed, count) for seed, count in enumerate([3, 0, LARGE, 5, LARGE, 2])]
    first.put("grid", np.empty(0), box=np.s_[:0], shape=2)
    second.put("grid", [1.0, 2.0])
    with second.step(0) as step:
        step.put_block("u", arrays[4])
    with first.step(0) as step:
        for index, array in enumerate(arrays[:4]):
            step.put_block("u", array, attrs={"index": index})
            if index == 2:
                service.crash()
    second.close()
    service.crash(0)
    with service.connect() as third, third.step(0) as step:  # It must not pass for the second.
        step.put_block("u", arrays[5])
    lists = [first.blocks(name) for name in ("u", "grid")]
    assert [b.attrs.get("index") for b in lists[0]] == [0, 1, 2, 3, None, None]
    assert [b.shape for b in lists[1]] == [(0,), (2,)] and lists[1][0].task != lists[1][1].task
    service.back_up(tmp_path / "copy")
    service.crash()
    for stage in first, folder("restored").start(restore=tmp_path / "copy").connect():
        assert [stage.blocks(name) for name in ("u", "grid")] == lists
        assert_array_equal(stage.get("u"), np.concatenate(arrays))
        for position, array in enumerate(arrays):
            assert_array_equal(stage.get("u", block=position), array)
