"""Small steps that take a route from one host to another."""

import os
import signal

import pytest

pytestmark = pytest.mark.full

SETUP = """
        from pathlib import Path
        field = np.arange(24 * 16).reshape(24, 16)
        has_route = lambda: "hetstage-route" in Path("/proc/self/maps").read_text()
"""


def test_every_step_arrives_once_and_only_the_readers_parts_cross(site):
    site.programs(
        sim=f"""{SETUP}
        mine = np.s_[12 * rank : 12 * (rank + 1)]
        for step in range(2000):
            stage.put("u", field[mine] + step, step, box=mine, shape=field.shape)
        assert has_route()
        """,
        analysis=f"""{SETUP}
        mine = np.s_[:, 4 * rank : 4 * rank + 8]  # Three quarters in all.
        for count, step in enumerate(stage.steps("u")):
            if step < 300:  # Ranks that have drifted apart get no route.
                mark(f"at-{{step}}-{{rank}}")
                until(f"at-{{step}}-{{1 - rank}}")
            assert step == count and (step != 1000 or has_route())
            assert np.array_equal(stage.get("u", step, box=mine, layout="F"), field[mine] + step)
        assert count == 1999
        """,
    )
    run = site.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, hosts: a, writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, hosts: b, reads: [u]}
        """)
    # Steps that are in staging when a route starts or ends may cross again.
    assert 1 <= run.summary["stats"]["network_bytes"] / (2000 * 24 * 12 * 8) < 1.02


def test_a_reader_on_a_route_hears_that_the_writers_server_has_died(site):
    site.write(
        "note_pid.py",
        "import os, socket\nopen(f'server-{socket.gethostname()}', 'w').write(str(os.getpid()))",
    )
    site.programs(
        sim=f"""{SETUP}
        for step in range(300):
            stage.put("u", field + step, step)
        until("never")
        """,
        analysis=f"""{SETUP}
        for step in stage.steps("u"):
            if step == 299:
                mark("routed", has_route())
        """,
    )
    process = site.launch("""
        staging: {plugins: note_pid.py}
        tasks:
          analysis: {command: python analysis.py, hosts: a, reads: [u]}
          sim: {command: python sim.py, hosts: b, writes: [u]}
        """)
    assert site.marked("routed") == "True"
    os.kill(int(site.marked("server-b")), signal.SIGKILL)
    run = site.finish(process)
    assert run.status == 1
    assert "on b" in run.err.partition("First failure: ")[2].splitlines()[0]
