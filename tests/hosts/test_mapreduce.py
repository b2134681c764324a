"""MapReduce on several hosts, where every one-sided call needs its target."""

import json

import pytest
from hosts.cluster import HEAD
from mapreduce import cases
from mapreduce.launching import HERE, launch

pytestmark = pytest.mark.timeout(400)

QUICK = ["awkward_files_are_counted", "a_slow_rank_does_less_and_holds_nobody_up"]
REST = [name for name in cases.ANYWHERE if "staged" not in name]

WRITER = """
mine = np.s_[4000 * rank : 4000 * rank + 4000]
stage.put("u", np.full(4000, rank), box=mine, shape=(4000 * ranks,))
"""

ANALYSIS = """
import socket
from hetstage import mapreduce as mr

def where(block):
    return [f"{block[0]} on {socket.gethostname()}"], [len(block)]

result = mr.run(mr.Staged(stage, "u"), where, keys=str, batch=True, task_size=4000)
if result is not None:
    mark("where", repr(dict(result)))
    mark("moved", stage.stats()["network_bytes"])
"""


@pytest.mark.parametrize("names", [QUICK, pytest.param(REST, marks=pytest.mark.full)])
@pytest.mark.parametrize("family", ["MPICH", "Open MPI"])
def test_jobs_span_hosts(cluster, tmp_path, family, names):
    hosts = (
        ["-hosts", "a:1,b:1"]
        if family == "MPICH"
        else ["-H", "a,b", "-x", "MPI4PY_LIBMPI", "-x", "PYTHONPATH"]
    )
    options = {"prefix": cluster.on(HEAD, tmp_path), "env": cluster.env, "options": hosts}
    launch(2, HERE / "cases.py", *names, cwd=tmp_path, family=family, **options)
    assert json.loads((tmp_path / "outcomes.json").read_text()) == dict.fromkeys(names, "passed")


def test_blocks_are_mapped_on_the_hosts_that_hold_them(site):
    site.programs(sim=WRITER, analysis=ANALYSIS)
    site.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, hosts: [b, a], writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, hosts: [a, b], reads: [u]}
        """)
    assert site.marked("where") == repr({"0 on b": 4000, "1 on a": 4000})
    assert site.marked("moved") == "0"


@pytest.mark.full
def test_blocks_on_a_host_with_no_rank_are_mapped_by_any(site):
    site.programs(sim=WRITER, analysis=ANALYSIS)
    site.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, hosts: [b, a], writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, hosts: [a], reads: [u]}
        """)
    assert site.marked("where") == repr({"0 on a": 4000, "1 on a": 4000})
