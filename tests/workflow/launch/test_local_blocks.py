"""Local blocks in real runs, with the options of ensembles, restarts and several servers."""

import json
import shlex
import subprocess

import pytest
from archives.vtk_reader import meshes

pytestmark = pytest.mark.full

#: Each element says whose it is. Some ranks have no block, and some blocks are too large to batch.
BLOCKS = """
import numpy as np

def blocks_of(copy, step, rank):
    rows = [2, 0, 20000, 9000][: (copy + step + 3 * rank) % 5]
    mark = 1e6 * copy + 1e3 * step + 10 * rank
    return [np.full((n, 2), mark + k) for k, n in enumerate(rows + [1] * (rank == 0))]

def check(stage, name, copy, step, ranks):
    due = [block for rank in range(ranks) for block in blocks_of(copy, step, rank)]
    found = [stage.get(name, step, block=block) for block in stage.blocks(name, step)]
    assert len(found) == len(due) and all(map(np.array_equal, found, due))
    assert np.array_equal(stage.get(name, step), np.concatenate(due))
"""


@pytest.fixture(autouse=True)
def _blocks(project):
    project.write("blocks.py", BLOCKS)


@pytest.mark.parametrize("servers", [1, 2])
def test_copies_share_the_arrivals_of_members_that_die_in_a_step(project, servers):
    project.programs(
        sim="""
        from blocks import blocks_of

        for number in range(12):
            with stage.step(number) as step:
                for block in blocks_of(copy, number, rank):
                    step.put_block(f"u{copy}", block)
                if (copy, number, rank) == (1, 7, 0):
                    until(lambda: all(os.path.exists(f"seen-u1-{k}") for k in range(7)))
                    os.kill(os.getpid(), signal.SIGKILL)
        """,
        collect="""
        from blocks import check

        for batch in stage.arrivals("u*", batch=3):
            for name, step in batch:
                check(stage, name, int(name[1:]), step, 2)
                open(f"seen-{name}-{step}", "x").close()
        """,
    )
    project.run(f"""
        staging: {{servers: {servers}}}
        tasks:
          sim: {{command: python sim.py, ranks: 2, copies: 3, at_once: 2, max_failures: 1,
                writes: u$copy}}
          collect:
            command: python collect.py
            copies: 2
            reads: {{u0: {{share: true}}, u1: {{share: true}}, u2: {{share: true}}}}
        """)
    due = {f"seen-u{n}-{k}" for n, count in enumerate([12, 7, 12]) for k in range(count)}
    assert {path.name for path in project.path.glob("seen-*")} == due


@pytest.mark.parametrize("again", ["restart", "resume"])
def test_a_solver_goes_on_from_its_kept_blocks(project, again):
    project.programs(
        sim="""
        from blocks import blocks_of, check

        if (last := stage.latest("u")) is not None:
            check(stage, "u", 0, last, ranks)
        for number in range(0 if last is None else last + 1, 12):
            with stage.step(number) as step:
                for block in blocks_of(0, number, rank):
                    step.put_block("u", block)
                if (number, rank) == (5, 1) and not os.path.exists("failed"):
                    mark("failed")
                    os._exit(1)
        """,
        ana="""
        from blocks import check

        for step in stage.steps("u"):
            check(stage, "u", 0, step, 2)
            mark(f"seen-{step}")
        """,
    )
    staging, restarts = ({"service": "service"}, 0) if again == "resume" else ({}, 1)
    workflow = f"""
        staging: {json.dumps(staging | {"memory": "64MiB"})}
        tasks:
          sim: {{command: python sim.py, ranks: 2, restarts: {restarts}, writes: u}}
          ana: {{command: python ana.py, reads: u}}
        data: {{u: {{keep: 1}}}}
        """
    project.is_distributed = True  # A persistent service outlives the runs.
    try:
        run = project.run(workflow, status=1 - restarts)
        if again == "resume":
            run = project.hetstage("run", "--resume", "run")
        assert run.status == 0, run.err
    finally:
        project.hetstage("stop", "service", "--discard")
    assert {path.name for path in project.path.glob("seen-*")} == {f"seen-{k}" for k in range(12)}


@pytest.mark.parametrize("says_where", [True, False])
def test_an_analysis_that_deals_out_equal_blocks_gets_no_mismatched_file(project, says_where):
    project.programs(
        sim="""
        with stage.step(0) as step:
            for k in range([3, 0, 2][rank]):
                step.put_block("points", np.full((4, 3), 10.0 * rank + k))
        """,
        ana=f"""
        with stage.step(0) as step:
            for at, block in list(enumerate(stage.blocks("points")))[rank::ranks]:
                attrs = {{"mesh_block": at}} if {says_where} else None
                step.put_block("x", stage.get("points", block=block)[:, 0], attrs=attrs)
        """,
    )
    workflow = """
        tasks:
          sim: {command: python sim.py, ranks: 3, writes: points}
          ana: {command: python ana.py, ranks: 2, reads: points, writes: x}
        data:
          points: {archive: {path: mesh.vtkhdf, mesh: points}}
          x: {archive: {path: mesh.vtkhdf, mesh: point_data}}
        """
    run = project.run(workflow, status=0 if says_where else 1)
    if says_where:
        [frame] = meshes(run.folder / "mesh.vtkhdf")
        found = [(part.points[0, 0], part.arrays["x"][0]) for part in frame.parts]
        assert found == [(x, x) for x in (0, 1, 2, 20, 21)]
    else:
        assert "Give each block attrs['mesh_block']" in run.err


def test_a_restarted_solver_in_c_may_cut_its_unfinished_step_differently(project):
    project.write(
        "sim.c",
        """
        #include <hetstage.h>
        #include <stdlib.h>

        int main(void) {
          const int rank = atoi(getenv("HETSTAGE_RANK")), again = atoi(getenv("HETSTAGE_ATTEMPT"));
          static double values[20000];
          hetstage_stage* stage;
          int failed = hetstage_connect(NULL, NULL, 10, &stage);
          for (int step = 0; step < 4 && !failed; ++step) {
            failed |= hetstage_begin_step(stage, step, NULL, 0);
            const int count = again ? 1 + rank : 2 - rank;
            for (int block = 0; block < count; ++block) {
              const int64_t rows = 20000 / count;
              for (int row = 0; row < rows; ++row)
                values[row] = step + rank * 20000 + block * rows + row;
              const hetstage_array array = {HETSTAGE_ABI, 1, "f8", values, &rows};
              failed |= hetstage_put_block(stage, "u", step, &array, NULL, HETSTAGE_FOREVER);
            }
            if (step == 2 && rank == 1 && !again) abort();
            failed |= hetstage_end_step(stage);
          }
          return hetstage_close(stage) || failed;
        }
        """,
    )
    flags = shlex.split(project.hetstage("config", "--cflags", "--libs").out)
    subprocess.run(["cc", "sim.c", "-o", "sim", *flags], cwd=project.path, check=True)
    project.programs(
        ana="""
        for step in stage.steps("u"):
            blocks = [stage.get("u", step, block=block) for block in stage.blocks("u", step)]
            assert np.array_equal(np.concatenate(blocks), step + np.arange(40000))
            print(step)
        """
    )
    run = project.run("""
        tasks:
          sim: {command: ./sim, ranks: 2, restarts: 1, writes: u}
          ana: {command: python ana.py, reads: u}
        """)
    assert run.lines("ana") == ["0", "1", "2", "3"]
