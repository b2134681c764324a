"""What a service brings back after SIGKILL, and what its clients notice."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from persistent.services import contents, pattern
from stage.harness import MIB, abort, die, until, until_stats

import hetstage as hs

LARGE = MIB // 8


def fill(stage):
    stage.put("grid", np.asfortranarray(pattern(1, 60 * 70).reshape(60, 70)), attrs={"a": 1})
    stage.put("grid", -np.ones((5, 5), int), box=np.s_[3:8, 3:8], shape=(60, 70), attrs={"b": [2]})
    stage.put("records", {"x": np.arange(5.0), "id": np.arange(5, dtype="u2")}, 3)
    stage.put("nothing", np.zeros((0, 3)), attrs={"why": "none"})
    stage.put("scalar", 2.5, 2**40)
    for step in range(4):
        stage.put("large", pattern(step, LARGE), step)
    stage.put("large", pattern(9, LARGE), 1)
    stage.delete("large", 2)
    stage.put("unshaped", np.arange(4), box=np.s_[:4])
    stage.finish("unshaped")


def test_all_that_was_put_comes_back_and_nothing_else(service):
    stage = service.connect()
    fill(stage)
    stage.put("half", np.ones(2), box=np.s_[:2], shape=4)
    before, used = contents(stage), stage.stats()["resident_bytes"]
    for server in (0, -1):
        service.crash(server)
        assert contents(stage) == contents(service.connect()) == before
    assert stage.stats()["resident_bytes"] == used
    assert not stage.info("half").complete
    stage.put("half", np.zeros(3), box=np.s_[1:], shape=4)
    assert_array_equal(stage.get("half"), [1, 0, 0, 0])


def test_spilled_blocks_come_back(folder):
    service = folder().start(memory="2MiB")
    stage = service.connect()
    for step in range(6):
        stage.put("u", pattern(step, LARGE), step)
    view = stage.view("u", 0)
    service.crash()
    assert stage.stats()["spilled_bytes"] >= 4 * MIB
    for step in range(6):
        assert_array_equal(stage.get("u", step), pattern(step, LARGE))
    stage.delete("u")
    until_stats(stage, spilled_bytes=0)
    assert_array_equal(view, pattern(0, LARGE))
    service.stop()
    assert not list(service.path.glob("hetstage-service-*"))


@pytest.mark.parametrize("tcp", [False, True])
def test_waiting_clients_carry_on(folder, tcp):
    service = folder().start(listen="127.0.0.1")
    writer, reader = service.connect(tcp=tcp), service.connect(tcp=tcp)
    writer.put("u", pattern(0, LARGE))
    with ThreadPoolExecutor() as threads:
        read = threads.submit(lambda: [reader.get("u", s)[0] >> 32 for s in reader.steps("u")])
        got = reader.get_async("u", 2)
        until(lambda: len(service.status()["waits"]) == 2)
        with writer.reserve("u", 1, dtype=int, shape=LARGE) as block:
            block[:100] = pattern(1, 100)
            service.kill()
            puts = [writer.put_async("v", pattern(step, LARGE), step) for step in range(3)]
            with pytest.raises(hs.StageTimeout, match="service was down"):
                writer.get("u", timeout=0)
            service.start()
            assert [put.result() for put in puts] == [None] * 3
            block[100:] = pattern(1, LARGE)[100:]
        writer.put("u", pattern(2, LARGE), 2)
        assert_array_equal(got.result(), pattern(2, LARGE))
        writer.close()
        assert read.result() == [0, 1, 2]
    assert_array_equal(reader.get("u", 1), pattern(1, LARGE))
    assert_array_equal(reader.get("v", 2), pattern(2, LARGE))


def test_asynchronous_calls_sit_out_a_crash_without_a_thread_each(folder):
    service = folder().start()
    stage, threads = service.connect(), Path("/proc/self/task")
    before = len(list(threads.iterdir()))
    gets = [stage.get_async("u", box=index) for index in range(500)]
    service.kill()
    hasty, unwanted = stage.get_async("u", timeout=0.1), stage.get_async("u")
    assert "service was down" in str(hasty.exception()) and unwanted.cancel()
    puts = [stage.put_async("u", np.full(LARGE, count)) for count in range(5)]
    until(lambda: len(list(threads.iterdir())) - before <= 4)
    service.start()
    assert [put.result() for put in puts] == [None] * 5
    assert {int(get.result()) for get in gets} <= set(range(5))
    assert set(stage.get("u")) == {4}


def test_a_call_gives_up_after_its_patience_and_the_stage_does_not(folder):
    service = folder().start(patience=1)
    stage = service.connect()
    stage.put("u", 5)
    service.kill()
    with pytest.raises(hs.ServiceUnavailable, match=r"not come back within 1 s.*hetstage serve"):
        stage.get("u")
    assert "not come back within 1 s" in str(stage.get_async("u").exception())
    service.start()
    until(lambda: service.status()["clients"] == 2)
    assert stage.get("u") == 5


def test_a_writer_that_dies_with_the_service_does_not_pass_for_finished(folder, fork):
    service = folder().start(silence=1)

    def write():
        stage = hs.connect(service.path)
        stage.put("u", 0)
        service.kill()
        die()

    fork(write).join()
    steps = service.start().connect().steps("u")
    assert next(steps) == 0
    with pytest.raises(hs.PeerFailed, match="did not come back"):
        next(steps)


def test_a_view_keeps_its_bytes_and_then_gives_its_memory_back(folder):
    service = folder().start(memory="32MiB")
    stage = service.connect()
    stage.put("kept", 1)
    stage.put("u", pattern(0, 16 * LARGE))
    view = stage.view("u")
    stage.delete("u")
    for crashes in range(1, 3):
        service.crash()
        stage.put("u", pattern(crashes, 16 * LARGE))
        stage.delete("u")
    assert_array_equal(view, pattern(0, 16 * LARGE))
    held = service.memory_bytes()
    del view
    stage.stats()
    assert service.memory_bytes() <= held - 14 * MIB


def test_the_journal_is_rewritten_and_stays_small(folder):
    service = folder().start()
    stage = service.connect()
    stage.put("first", 1)
    for step in range(300):
        stage.put("u", step, step, attrs={"text": str(step) * 10_000})
        if step:
            stage.delete("u", step - 1)
    before = contents(stage)
    service.crash()
    assert contents(stage) == before
    assert {file.stat().st_size for file in service.memory.glob("*/*.journal")} == {2 * MIB}


def test_after_a_reboot_it_starts_from_its_last_stop_and_says_so(folder, tmp_path):
    service = folder().start()
    service.connect().put("saved", 1)
    service.stop()
    (old := service.start().connect()).put("lost", 2)
    service.back_up(tmp_path / "copy")
    service.kill()
    shutil.rmtree(service.memory)
    assert "what was put since is lost" in service.start().warnings
    assert service.connect().variables() == ["saved"]
    with pytest.raises(hs.ServiceUnavailable, match="without all its data"):
        old.variables()
    with pytest.raises(hs.WorkflowError, match="before it lost"):
        service.back_up(tmp_path / "copy")


def test_a_group_is_taken_over_only_with_all_its_memory(folder):
    service = folder().start(2)
    fill(stage := service.connect())
    before = contents(stage)
    service.crash()
    assert contents(stage) == before
    service.kill()
    with pytest.raises(hs.ServiceUnavailable, match="in the memory of 2 servers"):
        service.start(1)
    shutil.rmtree(service.memory / "1")
    with pytest.raises(hs.ServiceUnavailable, match=r"lost its part.*--from-saved"):
        service.start()
    assert service.start(1, from_saved=True).connect().variables() == []
    service.stop()
    assert not service.memory.exists()


@pytest.mark.parametrize("journal", ["flow", "blocks"])
def test_a_damaged_journal_is_named_and_left_as_it_is(folder, journal):
    service = folder().start()
    fill(service.connect())
    service.kill()
    file = service.memory / "0" / f"{journal}.journal"
    sound = file.read_bytes()
    file.write_bytes(sound[:60] + bytes([sound[60] ^ 1]) + sound[61:])
    with pytest.raises(hs.ServiceUnavailable, match=f"{journal}.journal is damaged at byte 32"):
        service.start()
    file.write_bytes(sound)
    assert len(contents(service.start().connect())) == 8


def test_a_missing_segment_is_named_and_its_steps_are_never_served(folder):
    service = folder().start()
    stage = service.connect()
    stage.put("small", 1)
    stage.put("huge", np.zeros(65 * LARGE))
    service.kill()
    (service.memory / "0" / "segment-1").unlink()
    with pytest.raises(hs.ServiceUnavailable, match=r"step 0 of 'huge'.*segment-1.*--salvage"):
        service.start()
    assert "step 0 of 'huge' is damaged" in service.start(salvage=True).warnings
    service.crash()
    assert stage.variables() == ["small"]


def test_a_writer_that_comes_back_is_not_given_up(folder):
    service = folder().start(silence=1)
    writer, absent = service.connect(), service.connect()
    writer.put("u", np.ones(4), 0, box=np.s_[:4])
    absent.put("sign", 1)
    service.kill()
    absent.close()
    with pytest.raises(hs.PeerFailed):  # By then the time for coming back is over.
        list(service.start().connect().steps("sign"))
    writer.put("u", np.ones(4), 1, box=np.s_[:4])
    writer.close()
    assert list(service.connect().steps("u")) == [0, 1]


@pytest.mark.parametrize("end", ["writer", "service"])
def test_the_next_writer_does_not_make_half_a_step_whole(folder, end):
    service = folder().start()
    (first := service.connect()).put("u", np.ones(4), 1, box=np.s_[:4])
    if end == "service":
        service.stop()
        service.start()
    abort(first)
    with service.connect() as second:
        second.put("u", np.ones(8), 2, box=np.s_[:8])
    service.crash()
    assert list(service.connect().steps("u")) == [2]


def test_a_deleted_variable_waits_for_its_next_writer(service):
    with service.connect() as writer:
        writer.put("u", 1)
    (stage := service.connect()).delete("u")
    with pytest.raises(hs.StageTimeout):
        next(stage.steps("u", timeout=0))


def test_a_stalled_server_does_not_take_its_clients_for_dead(folder):
    service = folder().start(listen="127.0.0.1", silence=1, patience=1)
    writer = service.connect(tcp=True)
    writer.put("u", 0)
    os.kill(service.pids[0], signal.SIGSTOP)
    try:
        with pytest.raises(hs.PeerFailed, match="gone silent"):
            writer.put("u", 1, 1)
    finally:
        os.kill(service.pids[0], signal.SIGCONT)
    steps = service.connect().steps("u", timeout=0)
    assert next(steps) == 0
    with pytest.raises(hs.StageTimeout):
        list(steps)


def test_a_copy_of_the_folder_leaves_the_original_alone(folder):
    service, copy = folder().start(), folder("copy")
    service.connect().put("u", pattern(1, LARGE))
    shutil.copytree(service.path, copy.path)
    assert copy.start().connect().variables() == []
    copy.cli("stop", "--discard")
    service.crash()
    assert_array_equal(service.connect().get("u"), pattern(1, LARGE))


def test_the_journals_count_as_metadata_and_shrink_after_a_delete(folder):
    service = folder().start()
    stage = service.connect()
    for step in range(8):
        stage.put("u", step, step, attrs={"text": str(step) * 500_000})

    def journal_bytes():
        return sum(file.stat().st_size for file in service.memory.glob("*/*.journal*"))

    counted = stage.stats()["metadata_bytes"]
    assert counted > journal_bytes() > 16 * MIB
    service.crash()
    assert stage.stats()["metadata_bytes"] == pytest.approx(counted, rel=0.01)
    stage.delete("u")
    until(lambda: journal_bytes() == 8 * MIB)
