"""Programs for `project.programs` that several test files run."""

SHAPE, STEPS = (96, 64, 40), 3
STEP_BYTES = 96 * 64 * 40 * 8

_SETUP = f"""
import socket
from mpi4py import MPI
world = MPI.COMM_WORLD
assert (world.rank, world.size) == (rank, ranks)
hosts = world.gather(socket.gethostname())
if rank == 0:
    print(*hosts)
field = np.arange(float({STEP_BYTES // 8})).reshape({SHAPE})
"""

#: Puts slabs along the first axis. Both print the hosts of their ranks.
WRITER = f"""{_SETUP}
mine = np.s_[96 * rank // ranks : 96 * (rank + 1) // ranks]
for step in range({STEPS}):
    stage.put("u", field[mine] + step, step, box=mine, shape=field.shape)
"""

#: Gets slabs along the second, in the other order.
READER = f"""{_SETUP}
mine = np.s_[:, 64 * rank // ranks : 64 * (rank + 1) // ranks]
seen = []
for step in stage.steps("u"):
    np.testing.assert_array_equal(stage.get("u", step, box=mine, layout="F"), field[mine] + step)
    seen.append(step)
assert seen == list(range({STEPS}))
"""


def hosts_of(run, task):
    """By rank, as the task itself has seen them."""
    lines = run.log(task).splitlines()
    [line] = [line for line in lines if not line.startswith(("[srun]", "[mpiexec]"))]
    return line.removeprefix("[0] ").split()


def set_constant(site, name, value):
    """In the launcher, for a limit that a test could not afford to reach."""
    module, _, constant = f"hetstage.{name}".rpartition(".")
    (site.path / "hooks").mkdir()
    site.write(
        "hooks/sitecustomize.py",
        f"""
        import sys
        if sys.orig_argv[1:3] == ["-m", "hetstage"]:
            import {module} as module
            assert hasattr(module, {constant!r})
            module.{constant} = {value!r}
        """,
    )
    site.env["PYTHONPATH"] = str(site.path / "hooks")
