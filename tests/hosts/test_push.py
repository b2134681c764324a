"""Steady readers' elements cross between hosts when they are put, and no others do."""

import pytest
from workflow.conftest import quick_under

STEP_BYTES = 600 * 512 * 8

SETUP = f"""
        field = np.arange({STEP_BYTES // 8}).reshape(600, 512)
        sent = lambda: stage.stats()["network_bytes"]
"""


@quick_under("MPICH")
def test_a_step_crosses_before_it_is_asked_for_and_only_once(site, mpi):
    site.programs(
        sim=f"""{SETUP}
        for step in range(5):
            if step >= 2:
                until(f"read-{{step - 1}}-0"), until(f"read-{{step - 1}}-1")
            mine = np.s_[300 * rank : 300 * (rank + 1)]
            stage.put("u", field[mine] + step, step, box=mine, shape=field.shape)
        """,
        analysis=f"""{SETUP}
        mine = np.s_[:, 128 * rank : 128 * rank + 256]  # Three quarters in all.
        for step in stage.steps("u"):
            if step >= 2:
                until(lambda: sent() >= (step + 1) * field.nbytes * 3 // 4)
            assert np.array_equal(stage.get("u", step, box=mine, layout="F"), field[mine] + step)
            mark(f"read-{{step}}-{{rank}}")
        """,
    )
    run = site.run("""
        staging: {movers: 3}
        tasks:
          sim: {command: python sim.py, ranks: 2, hosts: a, writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, hosts: b, reads: [u]}
        """)
    assert run.summary["stats"]["network_bytes"] == 5 * STEP_BYTES * 3 // 4


@pytest.mark.parametrize(
    "options",
    [
        "every: 3",
        *(pytest.param(x, marks=pytest.mark.full) for x in ("latest: true", "when_full: drop")),
    ],
)
def test_a_reader_that_skips_steps_is_sent_only_those_that_it_gets(site, options):
    site.programs(
        sim=f"""{SETUP}
        for step in range(19):
            stage.put("u", field + step, step)
            if step in (0, 3, 6):
                until(f"read-{{step}}")
        mark("put")
        """,
        analysis=f"""{SETUP}
        for count, step in enumerate(stage.steps("u"), 1):
            assert np.array_equal(stage.get("u", step), field + step)
            mark(f"read-{{step}}")
            if step == 6 and {options!r} != "every: 3":
                until("put")
        mark("count", count)
        """,
    )
    run = site.run(f"""
        tasks:
          sim: {{command: python sim.py, hosts: a, writes: [u]}}
          analysis: {{command: python analysis.py, hosts: b, reads: {{u: {{{options}}}}}}}
        """)
    count = int(site.marked("count"))
    assert count < 19
    assert run.summary["stats"]["network_bytes"] == count * STEP_BYTES


@pytest.mark.full
def test_servers_leave_mpi_in_order_though_unwanted_steps_are_on_their_way(site, mpi):
    site.write(
        "at_exit.py",
        """
        import atexit, os
        from hetstage.service import _group_member, _movers

        _group_member.GRACE_SECONDS = _movers.GRACE_SECONDS = 20
        atexit.register(open, os.path.abspath(f"left-{os.uname().nodename}"), "w")
        """,
    )
    site.programs(
        sim="""
        for step in range(4):
            stage.put("u", np.full(20_000_000, step), step)
            if step == 1:
                until("read-1")
        """,
        analysis="""
        for step in (0, 1):
            assert (stage.get("u", step) == step).all()
            mark(f"read-{step}")
        until(lambda: stage.stats()["network_bytes"] == 4 * 160_000_000)
        """,
    )
    site.run("""
        staging: {movers: 1, memory: 1GiB, plugins: at_exit.py}
        tasks:
          sim: {command: python sim.py, hosts: a, writes: [u]}
          analysis: {command: python analysis.py, hosts: b, reads: [u]}
        """)
    assert sorted(path.name for path in site.path.glob("left-*")) == ["left-a", "left-b"]


@pytest.mark.full
@pytest.mark.parametrize("memory", ["12MiB", "256MiB"])
def test_readers_that_change_their_minds_get_what_was_put(site, mpi, memory):
    """Shapes, dtypes, boxes and orders last a few steps, so many guesses are right and many wrong.
    Readers on two hosts keep views, while the memory around those is used again."""
    setup = """
        def field_of(step):
            rng = np.random.default_rng(step // 17)
            shape = (rng.integers(40, 60), 64, rng.integers(90, 110))
            field = np.arange(np.prod(shape)).reshape(shape) + step
            return field.astype(rng.choice(["f4", "i8"]))
    """
    site.programs(
        sim=f"""{setup}
        for step in range(120):
            field = field_of(step)
            mine = np.s_[:, 32 * rank : 32 * (rank + 1)]
            with stage.step(step):
                if step % 5 == 0:
                    stage.put("u", -field[mine], step, box=mine, shape=field.shape)
                block = np.asarray(field[mine], order="CF"[step // 7 % 2])
                stage.put("u", block, step, box=mine, shape=field.shape)
        """,
        analysis=f"""{setup}
        kept = np.zeros(1), np.zeros(1)
        for step in stage.steps("u"):
            rng = np.random.default_rng([rank, step // (5 + rank)])
            box = tuple(slice(rng.integers(9), None, rng.choice([1, 1, 1, 2])) for _ in range(3))
            read = stage.view if rng.random() < 0.5 else stage.get
            if rng.random() < 0.9:
                got = read("u", step, box=box, layout=str(rng.choice(["C", "F"])))
                assert np.array_equal(*kept), step
                kept = got, field_of(step)[box]
                assert np.array_equal(*kept), step
        assert step == 119
        """,
    )
    site.run(f"""
        staging: {{movers: 2, memory: {memory}}}
        tasks:
          sim: {{command: python sim.py, ranks: 2, hosts: [a, b], writes: [u]}}
          analysis: {{command: python analysis.py, ranks: 3, hosts: [b, c], reads: [u]}}
        """)
