"""A persistent service on several hosts."""

import json
import os
import signal
import subprocess
import sys

from workflow.conftest import quick_under

USER = """
import sys, numpy as np, hetstage as hs
stage, mine = hs.connect("stage"), int(sys.argv[1])
whole = np.arange(2e5).reshape(2, -1)
if mine < 2:
    stage.put("u", whole[mine], box=mine, shape=whole.shape)
else:
    assert (stage.get("u") == whole).all()
    print(*stage.info("u").hosts)
"""


@quick_under("MPICH")
def test_data_stays_on_its_host_through_a_crash_and_a_stop(site, cluster, mpi):
    def hetstage(*arguments):
        outcome = site.finish(site.start(*arguments))
        assert outcome.status == 0, outcome.err
        return outcome.out

    def use(host, row):
        command = [*cluster.on(host, site.path), sys.executable, "-c", USER, str(row)]
        return subprocess.check_output(command, text=True, env=site.env, timeout=60).split()

    hetstage("serve", "stage", "--detach", "--hosts", "a,b")
    use("b", 0)
    use("a", 1)
    servers = json.loads(hetstage("status", "stage", "--json"))["servers"]
    os.kill(servers[1]["pid"], signal.SIGKILL)
    hetstage("serve", "stage", "--detach")
    assert use("a", 2) == use("c", 2) == ["b", "a"]
    hetstage("stop", "stage")
    hetstage("serve", "stage", "--detach", "--hosts", "c", "--interface", "eth0")
    assert use("a", 2) == ["c", "c"]
    hetstage("stop", "stage")
