"""Who holds whom back, and how long steps stay, as a workflow's tasks see it."""

import json

import pytest

import hetstage as hs

COUNT = """
for step in range(int(sys.argv[1])):
    stage.put("u", np.full(4096, step), step)
mark("written")
"""
# Puts until it is held back.
PUSH = """
step = 0
try:
    for step in range(50):
        stage.put("u", np.full(4096, step), step, timeout=0.2)
except hs.StageTimeout:
    pass
print(step, stage.stats()["resident_bytes"] // (4096 * 8))
mark("written")
"""
LATE_READER = """
until("written")
print([int(stage.get("u", step)[0]) for step in stage.steps("u")])
"""


def printed(run, task):
    return [json.loads(line.partition("] ")[2] or line) for line in run.log(task).splitlines()]


@pytest.mark.parametrize(
    ("read", "data", "admitted", "seen"),
    [
        ("{}", "{}", 4, [0, 1, 2, 3]),
        ("{}", "{queue: 1}", 1, [0]),
        ("{queue: 2, every: 3}", "{queue: 9}", 6, [0, 3]),
    ],
)
def test_a_full_queue_holds_the_writer_back(project, read, data, admitted, seen):
    project.programs(sim=PUSH, analysis=LATE_READER)
    run = project.run(f"""
        tasks:
          sim: {{command: python sim.py, writes: [u]}}
          analysis: {{command: python analysis.py, reads: {{u: {read}}}}}
        data: {{u: {data}}}
        """)
    steps, resident = map(int, run.log("sim").split())
    assert steps == admitted
    assert resident <= admitted  # The put that waited took no memory.
    assert printed(run, "analysis") == [seen]


def test_a_slow_reader_loses_nothing_and_memory_stays_bounded(project):
    project.programs(
        sim=COUNT,
        analysis="""
        from mpi4py import MPI
        seen = []
        for step in stage.steps("u"):
            MPI.COMM_WORLD.Barrier()
            time.sleep(0.002 * rank)
            seen.append(int(stage.get("u", step)[-1]))
        print(seen)
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py 100, writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, reads: [u]}
        """)
    assert printed(run, "analysis") == [list(range(100))] * 2
    most_steps = 7 + 7 + 2  # In the queue, in the slots of a route, and the size of its logs.
    assert run.summary["stats"]["peak_resident_bytes"] <= most_steps * 4096 * 8
    assert run.summary["variables"]["u"]["steps_held"] == 0
    assert run.summary["warnings"] == []


def test_readers_that_hold_nobody_back(project):
    project.programs(sim=COUNT, reader=LATE_READER)
    run = project.run("""
        tasks:
          sim: {command: python sim.py 12, writes: [u]}
          monitor: {command: python reader.py, ranks: 2, reads: {u: {latest: true}}}
          dropping: {command: python reader.py, reads: {u: {when_full: drop, queue: 3}}}
          later: {command: python reader.py, reads: [u], after: [sim]}
          gone: {command: echo, reads: [u]}
        """)
    assert printed(run, "monitor") == [[11], [11]]
    assert printed(run, "dropping") == [[9, 10, 11]]
    assert run.summary["variables"]["u"]["readers"]["dropping"]["skipped"] == 9
    assert printed(run, "later") == [list(range(12))]
    assert run.summary["variables"]["u"]["readers"]["dropping"]["missed"]["dropped"] == 9
    assert run.out.splitlines()[-4:-1] == [
        "'gone' missed 12 steps of 'u': 12 still unread when it ended",
        "'dropping' missed 9 steps of 'u': 9 dropped from its full queue",
        "'monitor' missed 11 steps of 'u': 11 passed over for the latest",
    ]


def test_a_client_from_outside_joins_by_the_folder_and_holds_nobody_back(project):
    project.programs(sim=f"stage.put('hello', 1)\nuntil('joined')\n{COUNT}\nuntil('seen')")
    process = project.launch("tasks: {sim: {command: python sim.py 20, writes: [u]}}")
    with hs.connect(project.path / "run", timeout=60) as stage:
        assert stage.get("hello") == 1
        project.write("joined", "")
        assert next(stage.steps("u")) < 20
        project.marked("written")
        assert stage.get("u", 19)[0] == 19
    project.write("seen", "")
    assert project.finish(process).status == 0


def test_how_long_steps_stay(project):
    project.programs(
        sim="""
        for name in ("plain", "windowed", "kept", "unread", "undeclared"):
            for step in range(6):
                stage.put(name, step, step)
        """,
        analysis="""
        def present(name):
            for step in range(6):
                try:
                    stage.info(name, step, timeout=0)
                    yield step
                except hs.MissingData:
                    pass

        for step in range(6):
            stage.get("plain", step)
            stage.get("windowed", step)
        stage.release("plain", 1)
        list(stage.steps("kept"))
        for name in ("plain", "windowed", "kept", "unread", "undeclared"):
            print(list(present(name)))
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, writes: [plain, windowed, kept, unread]}
          analysis:
            command: python analysis.py
            after: [sim]
            reads: [plain, kept, {windowed: {window: 2}}]
        data:
          kept: {keep: all}
          unread: {queue: 3}
        """)
    everything = list(range(6))
    assert printed(run, "analysis") == [[2, 3, 4, 5], [4, 5], everything, [3, 4, 5], everything]


def test_only_the_listed_ranks_count(project):
    project.programs(
        sim="""
        for step in range(20 if rank == 1 else 0):
            stage.put("u", [step], step, box=np.s_[0:1])  # With no shape, it is whole once closed.
        until("read")
        """,
        analysis="""
        if rank == 0:
            for step in stage.steps("u"):
                if step == 18:
                    print(stage.get("u", step).tolist())
                    mark("read")
        until("read")
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, writes: {u: {ranks: [1]}}}
          analysis: {command: python analysis.py, ranks: 2, reads: {u: {ranks: [0]}}}
        """)
    assert printed(run, "analysis") == [[18]]
    assert run.summary["warnings"] == []


def test_steps_that_pile_up_get_one_warning(project):
    project.programs(sim=COUNT, analysis="for step in range(150): stage.get('u', step)")
    run = project.run("""
        tasks:
          sim: {command: python sim.py 150, writes: [u]}
          analysis: {command: python analysis.py, reads: [u]}
        """)
    [warning] = run.summary["warnings"]
    assert all(word in warning for word in ("analysis", "steps", "window"))
    assert run.err == f"warning: {warning}\n"


def test_a_full_queue_yields_to_a_reader_that_waits_for_its_writer(project):
    project.programs(
        sim="""
        for step in range(10):
            stage.put("u", step, step)
        stage.put("count", 10)
        """,
        analysis="""
        count = int(stage.get("count"))
        print([int(stage.get("u", step)) for step in range(count)])
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, writes: [u, count]}
          analysis: {command: python analysis.py, reads: [u, count]}
        data: {u: {queue: 1}}
        """)
    assert printed(run, "analysis") == [list(range(10))]


def test_two_way_coupling_is_no_deadlock(project):
    project.programs(
        side="""
        mine, theirs = sys.argv[1:]
        value = 1
        for step in range(30):
            stage.put(mine, value, step)
            value += int(stage.get(theirs, step))
        print(value)
        """
    )
    run = project.run("""
        tasks:
          left: {command: python side.py a b, writes: [a], reads: {b: {window: 1}}}
          right: {command: python side.py b a, writes: [b], reads: {a: {window: 1}}}
        data: {a: {queue: 1}, b: {queue: 1}}
        """)
    assert printed(run, "left") == printed(run, "right") == [2**30]


def test_a_get_that_nothing_can_satisfy_raises(project):
    project.programs(sim=COUNT, analysis="stage.get('u', 2)")
    run = project.run(
        """
        tasks:
          sim: {command: python sim.py 2, writes: [u]}
          analysis: {command: python analysis.py, reads: [u]}
        """,
        status=1,
    )
    assert "First failure: task 'analysis' rank 0 raised MissingData" in run.err


MEGABYTES = """
for step in range(24):
    stage.put("u", np.full(1 << 17, step), step)
mark("written")
"""
BOUNDED = """
staging: {{memory: 8MiB, {options}}}
tasks:
  sim: {{command: python sim.py, writes: [u]}}
  analysis: {{command: python analysis.py, reads: [u], after: [sim]}}
"""


def test_what_does_not_fit_in_memory_spills(project):
    project.programs(sim=MEGABYTES, analysis=LATE_READER)
    run = project.run(BOUNDED.format(options="spill: overflow"))
    assert printed(run, "analysis") == [list(range(24))]
    assert run.summary["stats"]["peak_resident_bytes"] <= 8 << 20
    assert run.summary["stats"]["peak_spilled_bytes"] >= 16 << 20
    assert list(project.path.glob("overflow/*")) == []


@pytest.mark.parametrize("options", ["spill: false", "spill_limit: 4MiB"])
def test_with_no_room_and_no_reader_to_free_any_a_put_raises(project, options):
    project.programs(sim=MEGABYTES, analysis=LATE_READER)
    run = project.run(BOUNDED.format(options=options), status=1)
    assert "First failure: task 'sim' rank 0 raised StagingFull" in run.err


def test_policies_and_plugins_reach_the_server(project):
    project.write(
        "layouts.py",
        """
        import hetstage as hs
        @hs.reorg("coarse")
        def coarse(block):
            return block[::2, ::2]
        """,
    )
    project.programs(
        both="""
        field = np.arange(2.0**16).reshape(256, 256)
        for name in ("lazy", "served"):
            stage.put(name, field)
            np.testing.assert_array_equal(stage.get(name, layout="F"), field)
            print(stage.stats()["reorgs"])
        np.testing.assert_array_equal(stage.get("served", layout="coarse"), field[::2, ::2])
        """
    )
    run = project.run("""
        staging: {policy: rad, plugins: [layouts.py], threads: 1, kernels: native}
        tasks: {both: {command: python both.py, writes: [lazy, served]}}
        data: {served: {policy: rasar}}
        """)
    assert printed(run, "both") == [0, 1]
