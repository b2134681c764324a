"""Storage windows that span hosts."""

import json
import sys

import numpy as np
import pytest
from hosts.cluster import HEAD
from storage.windows import cases, mpis

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

# As the manual has it for Open MPI 4.
PT2PT = {"OMPI_MCA_osc": "sm,pt2pt", "MPI4PY_RC_THREAD_LEVEL": "serialized"}

# Cases whose ranks have ranges in one page of a file.
ON_ONE_HOST = {
    "ranks_share_a_file_at_any_offsets",
    "unlink_removes_the_file_and_memory_makes_none",
    "a_range_is_new_though_a_later_one_came_first",
    "a_short_file_is_refused",
    "files_of_other_sizes_are_refused_unless_reshaped",
    "sizes_are_noted_in_format_1",
}

COUNTER = """
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
win = MPI.Win.Allocate(8, 8, comm=comm)
amount = np.array([comm.rank + 1])
win.Fence()
win.Accumulate(amount, 1 - comm.rank)
win.Fence()
win.Free()
"""


@pytest.mark.parametrize("name", ["mpich", "openmpi4"])
def test_the_cases_hold_on_two_hosts(cluster, tmp_path, name):
    names = [case for case in cases.CASES if not case.startswith("shared")]
    names = [case for case in names if case not in ON_ONE_HOST]
    names += ["a_shared_window_cannot_span_hosts", "hosts_cannot_share_a_page"]
    names.append("hosts_cannot_share_a_page_of_two_allocations")
    mpi = mpis.find(name)
    passed_on = [word for key in mpi.env | mpis.POLITE | PT2PT for word in ("-x", key)]
    hosts = ["-hosts", "a:1,b:1"] if name == "mpich" else ["-H", "a,b", *passed_on]
    command = [*hosts, mpis.BIN / "hetstage", "exec", "--windows", "--"]
    command += [sys.executable, cases.__file__, "preloaded", *names]
    before = cluster.on(HEAD, tmp_path)
    mpi.run(2, command, tmp_path, options=(), env=cluster.env | PT2PT, before=before)
    assert json.loads((tmp_path / "passed.json").read_text()) == names


def test_tasks_find_their_windows_from_other_hosts(site, mpi):
    site.programs(count=COUNTER)
    site.env |= PT2PT
    site.run("""
        tasks:
          first: {command: python count.py, ranks: 2, hosts: [a, b], windows_dir: kept}
          second:
            {command: python count.py, ranks: 2, hosts: [c, a], windows_dir: kept, after: [first]}
        """)
    kept = [np.fromfile(site.path / f"kept/window-0.rank-{rank}", "i8") for rank in (0, 1)]
    assert np.concatenate(kept).tolist() == [4, 2]
