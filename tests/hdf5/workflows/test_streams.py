"""Streams of HDF5 files between a workflow's tasks: who gets which, and who waits."""

import pytest
from hdf5.workflows.pairs import pair, warnings


def test_a_series_is_a_stream(flow):
    flow.programs(
        sim="""
        until(lambda: waits("waits for the file 'plt0.h5' from 'sim'"))
        for n in range(12):
            write(f"plt{n}.h5", n)
            assert os.path.exists(f"plt{n}.h5")
        """,
        ana="""
        assert read("plt0.h5") == 0
        until(lambda: waits("waits to write 'plt3.h5': the queue of 'ana' is full"))
        assert sorted(glob.glob("*.h5")) == ["plt0.h5", "plt1.h5", "plt2.h5"]
        for n in range(12):
            assert read(f"plt{n}.h5") == read(f"plt{n}.h5") == n
        until(lambda: glob.glob("*.h5") == ["plt11.h5"])
        assert "'sim' ended without" in failure(FileNotFoundError, read, "plt12.h5")
        assert "keep: all" in failure(FileNotFoundError, read, "plt3.h5")
        """,
    )
    (flow.path / "plt99.h5").write_bytes(b"\x89HDF\r\n\x1a\nhetstage-placeholder 1\nof old\n")
    summary = flow.run(pair(data="queue: 2")).summary
    assert summary["stats"]["peak_resident_bytes"] < 4.5 * 800_000
    assert warnings(summary) == [] and list(summary["variables"]) == ["plt*.h5"]
    assert summary["variables"]["plt*.h5"]["steps_complete"] == 12
    assert summary["tasks"]["sim"]["put_bytes"] > 12 * 800_000


@pytest.mark.parametrize(
    ("pattern", "mode"),
    [("out.h5", "memory"), ("*.h5", "file"), pytest.param("*.h5", "both", marks=pytest.mark.full)],
)
def test_one_name_is_a_stream(flow, pattern, mode):
    flow.programs(
        sim="for n in range(10): write('out.h5', n)",
        ana="""
        for n in range(0, 10, 3):
            with h5py.File("out.h5"):
                assert read("out.h5") == n
        failure(FileNotFoundError, read, "out.h5")
        """,
    )
    flow.run(pair(pattern, mode, read="every: 3", data="queue: 1"))
    assert (flow.path / "out.h5").exists() == (mode != "memory")


@pytest.mark.parametrize(
    "read", ["latest: true", pytest.param("when_full: drop", marks=pytest.mark.full)]
)
def test_a_slow_reader_may_skip_files(flow, read):
    flow.programs(
        sim="""
        until("began")
        for n in range(8):
            write("out.h5", n)
        mark("written")
        """,
        ana="""
        mark("began")
        until("written")
        print(read("out.h5"))
        """,
    )
    run = flow.run(pair("out.h5", read=read, data="queue: 2"))
    assert run.lines("ana") == ["7" if "latest" in read else "6"]


@pytest.mark.full
def test_a_reader_of_the_latest_holds_few_files_of_a_series(flow):
    flow.programs(
        sim="""
        for n in range(9):
            write(f"plt{n}.h5", n)
            if n == 4:
                mark("halfway")
                until("read")
        mark("written")
        """,
        ana="""
        until("halfway")
        assert read("plt4.h5") == 4
        mark("read")
        until("written")
        until(lambda: sorted(glob.glob("*.h5")) == ["plt4.h5", "plt7.h5", "plt8.h5"])
        assert "skipped" in failure(FileNotFoundError, read, "plt5.h5")
        """,
    )
    flow.run(pair(read="latest: true", data="queue: 2"))


@pytest.mark.full
@pytest.mark.parametrize("data", ["queue: 2", "keep: all"])
def test_files_that_no_task_reads(flow, data):
    flow.programs(
        sim="""
        for n in range(5):
            write(f"plt{n}.h5", n)
        assert sorted(map(read, glob.glob("*.h5"))) == [0, 1, 2, 3, 4]
        """
    )
    lines = pair(data=data).splitlines()
    flow.run("\n".join(line for line in lines if "ana" not in line))
    assert [path.stat().st_size > 800_000 for path in flow.path.glob("*.h5")] == [True] * 5


def test_fan_in_fan_out_and_readers_of_several_ranks(flow):
    flow.programs(
        sim="for n in range(6): write(f'plt{n}.h5', 10 * copy + n)",
        ana="""
        order = (0, 1) if rank else (1, 0)
        for n in range(6):
            assert [read(f"s{c}/plt{n}.h5") - n for c in order] == [10 * c for c in order]
        """,
        pool="""
        for name in (f"s{c}/plt{n}.h5" for n in range(6) for c in (0, 1)):
            try:
                print("got", read(name))
            except FileNotFoundError:
                pass
        """,
    )
    for name in ("s0", "s1"):
        (flow.path / name).mkdir()
    run = flow.run("""
        tasks:
          sim: {command: python ../sim.py, copies: 2, cwd: s$copy, writes: ["plt*.h5"]}
          ana: {command: python ana.py, ranks: 2, reads: ["plt*.h5"]}
          pool: {command: python pool.py, copies: 2, reads: {"plt*.h5": {share: true}}}
          idle: {command: "true", reads: ["plt*.h5"]}
        data:
          "plt*.h5": {hdf5: memory, queue: 1}
        """)
    lines = run.lines("pool.0") + run.lines("pool.1")
    got = sorted(int(line[4:]) for line in lines if line.startswith("got"))
    assert got == [*range(6), *range(10, 16)]
    # Nothing keeps the ranks of 'ana' in step, so files may pile up for the slower.
    [warning] = (text for text in warnings(run.summary) if "every rank of 'ana'" not in text)
    assert "'idle' reads 'plt*.h5', and opened no such file" in warning


@pytest.mark.full
def test_two_tasks_answer_each_other_under_the_same_names(flow):
    flow.programs(
        ask="""
        for n in range(5):
            write("a.h5", n)
            assert read("b.h5") == -n
        """,
        answer="""
        for n in range(5):
            assert read("a.h5") == n
            if rank == 0:
                write("b.h5", -n)
        """,
    )
    flow.run("""
        tasks:
          ask: {command: python ask.py, reads: b.h5, writes: a.h5}
          answer: {command: python answer.py, ranks: 2, reads: a.h5, writes: b.h5}
        data: {a.h5: {hdf5: memory}, b.h5: {hdf5: memory}}
        """)


@pytest.mark.full
def test_ranks_that_share_out_a_long_series_keep_a_window(flow):
    flow.programs(
        sim="for n in range(1000): write(f'plt{n}.h5', n, 10_000)",
        ana="""
        from mpi4py import MPI
        for n in range(rank, 1000, ranks):
            assert read(f"plt{n}.h5") == n
            MPI.COMM_WORLD.barrier()
        """,
    )
    summary = flow.run(pair(reader="ranks: 2", read="window: 1")).summary
    assert summary["stats"]["peak_resident_bytes"] < 20 * 90_000 and warnings(summary) == []


@pytest.mark.full
def test_a_writer_waits_for_memory_that_a_reader_will_free(flow):
    flow.programs(
        sim="for n in range(6): write(f'plt{n}.h5', n, 3 << 20)",
        ana="assert [read(f'plt{n}.h5') for n in range(6)] == list(range(6))",
    )
    flow.run(pair() + "staging: {memory: 40MiB, spill: false}")
