"""Maps of staged variables, and mapped arrays in puts and gets."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from storage.paging.sizes import PAGE, eventually, noise

import hetstage as hs
from hetstage.storage import Staged

SHAPE = (23, 37, 41)
FIELD = np.arange(np.prod(SHAPE), dtype="f8").reshape(SHAPE)
TIGHT = {"segment": PAGE, "limit": 8 * PAGE}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("box", [None, np.s_[2:20, 5:, :-3], np.s_[:, 7]])
def test_a_step_is_read_and_changed(ummap, stage, box, order):
    for part in range(4):
        block = hs.decompose(SHAPE, 4, part)
        stage.put("u", np.asfortranarray(FIELD[block]), 3, box=block, shape=SHAPE)
    expected = FIELD.copy()
    with ummap(Staged(stage, "u", 3, box), order=order, **TIGHT) as m:
        assert m.array.tobytes(order) == expected[box or ...].tobytes(order)
        m.array[3:9] *= -1
        expected[box or ...][3:9] *= -1
    assert_array_equal(stage.get("u", 3, timeout=0), expected)


def test_a_new_step_of_records_is_made_from_two_boxes(ummap, stage):
    dtype = np.dtype([("id", "i4"), ("x", "f4", 2)])
    expected = np.zeros((2, 30_000), dtype)
    expected["id"][:, :20_000] = np.arange(20_000)
    for row in (0, 1):
        target = Staged(stage, "p", box=row)
        with ummap(target, expected.shape, dtype, read=False, limit=16 * PAGE) as m:
            m.array["id"][:20_000] = np.arange(20_000)
            assert_array_equal(m.array[:25_000], expected[row, :25_000])
    assert_array_equal(stage.get("p", timeout=0), expected)


def await_evictions(m):
    eventually(lambda: m.array.sum() and m.stats()["dirty_segments"] == 0)


def test_evictions_do_not_complete_a_step(ummap, stage):
    with ummap(Staged(stage, "u"), SHAPE, "f8", read=False, **TIGHT) as m:
        m.array[...] = FIELD
        assert_array_equal(m.array, FIELD)
        await_evictions(m)
        assert stage.latest("u") is None
    assert_array_equal(stage.get("u", timeout=0), FIELD)


def test_the_background_flush_does_not_complete_a_step(ummap, stage):
    with ummap(Staged(stage, "u"), SHAPE, "f8", read=False, flush_interval=0.01, **TIGHT) as m:
        m.array[...] = FIELD
        eventually(lambda: m.stats()["dirty_segments"] == 0)
        m.sync(0)
        assert stage.latest("u") is None
    assert_array_equal(stage.get("u", timeout=0), FIELD)


def test_the_background_flush_reaches_all_of_a_step_that_was_complete(ummap, stage):
    stage.put("u", FIELD)
    with ummap(Staged(stage, "u"), SHAPE, "f8", read=False, flush_interval=0.01) as m:
        m.array[...] = 1
        eventually(lambda: (stage.get("u") == 1).all())


def test_a_step_that_is_dropped_stays_incomplete(ummap, stage):
    m = ummap(Staged(stage, "u"), SHAPE, "f8", read=False, **TIGHT)
    m.array[...] = FIELD
    await_evictions(m)
    m.array[0, 0, 0] = -1
    m.close(sync=False)
    assert stage.latest("u") is None


def test_a_failure_hands_readers_no_half_of_a_step(python, stage, mechanism):
    program = f"""
        import hetstage as hs
        stage = hs.connect({stage.address!r})
        def half(name):
            m = ummap(hs.storage.Staged(stage, name), 1 << 16, "f8", read=False, limit="64KiB")
            m.array[: 1 << 15] = 1
            return m

        half("left")
        half("synced").sync()
        with half("exited"):
            at_exit = half("open")
            try:
                with half("raised"):
                    1 / 0
            except ZeroDivisionError:
                sys.exit()
        """
    done = python(program)
    complete = [name for name in stage.variables() if stage.latest(name) is not None]
    assert complete == ["exited", "synced"]
    assert re.findall(r"step 0 of '(.*)' may be incomplete", done.stderr) == ["left", "open"]


def test_an_array_larger_than_the_service_and_the_limit(ummap, stage):
    data = noise(24 << 20)
    with ummap(Staged(stage, "big"), data.shape, "u1", read=False, limit="4MiB") as m:
        m.array[...] = data
        m.sync(evict=True)
        assert stage.stats()["spilled_bytes"] > 0
        assert np.array_equal(m.array, data)
        assert m.stats()["peak_bytes"] <= 4 << 20


def test_remaps_go_between_files_and_steps(ummap, stage, path, tmp_path):
    with ummap(path, SHAPE, "f8", **TIGHT) as m:
        m.array[...] = FIELD
        m.remap(Staged(stage, "u", 1))
        m.sync(evict=True)
        assert_array_equal(stage.get("u", 1, timeout=0), FIELD)
        m.remap(tmp_path / "back")
    assert_array_equal(np.fromfile(tmp_path / "back").reshape(SHAPE), FIELD)


@pytest.mark.parametrize("tcp", [False, True])
def test_puts_and_gets_take_mapped_arrays(ummap, stage, path, tcp):
    with (
        hs.connect(stage.address, tcp=tcp) as own,
        ummap(path, SHAPE, "f8", **TIGHT) as m,
    ):
        own.put("u", np.asfortranarray(FIELD))
        own.get("u", out=m.array)
        own.put("v", m.array)
        own.put("small", m.array[0, 0])
        own.put_async("w", m.array[::-1]).result()
        loan = own.put("lent", m.array, borrow=True)
        assert_array_equal(stage.get("lent"), FIELD)
        loan.reclaim()
        with ummap(Staged(own, "v"), **TIGHT) as staged:
            own.put("again", staged.array)
            own.get_async("w", out=staged.array).result()
    for name, expected in [("again", FIELD), ("small", FIELD[0, 0]), ("v", FIELD[::-1])]:
        assert_array_equal(stage.get(name), expected)
    assert_array_equal(np.fromfile(path).reshape(SHAPE), FIELD)


@pytest.mark.parametrize("tcp", [False, True])
def test_so_do_large_ones_in_one_piece(ummap, stage, path, tcp):
    data = noise(5 << 20)
    with hs.connect(stage.address, tcp=tcp) as own, ummap(path, data.size, "u1", limit="1MiB") as m:
        own.put("u", data)
        own.get("u", out=m.array)
        m.sync(evict=True)
        own.put("v", m.array)
        assert np.array_equal(own.get("v"), data)


def test_a_step_that_lies_on_several_servers(ummap):
    with hs.serve(memory="16MiB", servers=2) as group:
        for part in range(4):
            with hs.connect(group.address) as stage:
                block = hs.decompose(SHAPE, 4, part)
                stage.put("u", FIELD[block], box=block, shape=SHAPE)
        with hs.connect(group.address) as stage:
            for times in (1, 2):
                with ummap(Staged(stage, "u"), **TIGHT) as m:
                    m.array[...] += 1
                    assert_array_equal(m.array, FIELD + times)
            assert_array_equal(stage.get("u"), FIELD + 2)


def test_what_does_not_fit_the_step_is_refused(ummap, stage):
    stage.put("u", FIELD)
    stage.put("half", FIELD[:9], box=np.s_[:9], shape=SHAPE)
    with pytest.raises(hs.MissingData):
        ummap(Staged(stage, "nothing"))
    with pytest.raises(hs.StorageError, match="not complete"):
        ummap(Staged(stage, "half"))
    with pytest.raises(ValueError, match="another dtype or shape"):
        ummap(Staged(stage, "u"), dtype="i8")
    with pytest.raises(ValueError, match="another dtype or shape"):
        ummap(Staged(stage, "u"), 5, "f8", read=False)
    with pytest.raises(ValueError, match="would split elements"):
        ummap(Staged(stage, "new"), 5, "S3", read=False, segment=PAGE)
    with pytest.raises(ValueError, match="no offset"):
        ummap(Staged(stage, "u"), offset=8)
    assert stage.variables() == ["half", "u"]


def test_a_deleted_step_gives_no_made_up_byte(python, stage):
    stage.put("u", FIELD)
    program = f"""
        import hetstage as hs
        stage = hs.connect({stage.address!r})
        m = ummap(hs.storage.Staged(stage, "u"))
        stage.delete("u")
        print(m.array[0, 0, 0])
        """
    done = python(program, status=os.EX_IOERR)
    assert done.stdout == ""
    assert "'u'" in done.stderr


def run_tasks(folder, program, writer_ranks):
    (folder / "task.py").write_text(
        f"""
import os, numpy as np, hetstage as hs
from hetstage.storage import Staged, ummap
stage, is_writer = hs.connect(), os.environ["HETSTAGE_TASK"] == "writer"
{program}"""
    )
    (folder / "flow.yaml").write_text(
        f"""
tasks:
  writer: {{command: python task.py, ranks: {writer_ranks}, writes: [u], reads: [seen]}}
  reader: {{command: python task.py, reads: [u], writes: [seen]}}
"""
    )
    command = [sys.executable, "-m", "hetstage", "run", "flow.yaml", "--run-dir", "r"]
    subprocess.run(command, cwd=folder, check=True)


def test_tasks_map_their_steps(tmp_path):
    program = """
if is_writer:
    for step in range(3):
        mine = Staged(stage, "u", step, int(os.environ["HETSTAGE_RANK"]))
        with ummap(mine, (2, 1 << 17), "i8", read=False, limit="256KiB") as m:
            m.array[...] = step
            m.array[...] += 1
else:
    for step in stage.steps("u"):
        with ummap(Staged(stage, "u", step), mode="r", limit="256KiB") as m:
            print(m.array.min(), m.array.max())
"""
    run_tasks(tmp_path, program, writer_ranks=2)
    assert (tmp_path / "r/logs/reader.log").read_text().split() == list("112233")


def test_a_sync_cannot_change_a_step_that_a_reader_has(tmp_path):
    program = """
if is_writer:
    m = ummap(Staged(stage, "u"), 1 << 17, "i8", read=False)
    m.array[...] = 1
    m.sync()
    stage.get("seen")
    m.array[0] = 1
    m.sync()
    m.array[0] = 2
    try:
        m.close()
    except hs.StorageError as error:
        print(error)
else:
    stage.put("seen", stage.get("u").sum())
"""
    run_tasks(tmp_path, program, writer_ranks=1)
    assert "stage.step" in (tmp_path / "r/logs/writer.log").read_text()
