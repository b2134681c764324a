"""A Dask cluster on several hosts."""

import subprocess
import sys

import pytest
from hosts.programs import SHAPE, STEP_BYTES, STEPS, WRITER

ANALYSIS = f"""
import dask, socket
from distributed import Client

assert dask.config.get("scheduler-address")
client = Client()
u = stage.to_dask("u", stage.steps("u"))
field = np.arange(float({STEP_BYTES // 8})).reshape({SHAPE})
where = lambda chunk: np.full((1,) * chunk.ndim, socket.gethostname())
hosts = (u + 1).map_blocks(where, chunks=(1,) * 4, meta=np.empty((0,) * 4, "U8")).compute()
mark("where", " ".join(hosts.ravel()))
assert u.sum().compute() == {STEPS} * field.sum() + sum(range({STEPS})) * field.size
mark("moved", stage.stats()["network_bytes"])
stage.store("v", u[-1] - u[0])
assert (stage.get("v") == {STEPS - 1}).all()
mark("stored", " ".join(stage.info("v").hosts))
"""


def test_chunks_are_read_and_stored_on_the_hosts_that_hold_them(site):
    site.env["DASK_TEMPORARY_DIRECTORY"] = str(site.path)
    site.env["DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING"] = "False"
    site.programs(sim=WRITER, analysis=ANALYSIS)
    site.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, hosts: [b, a], writes: [u]}
          analysis:
            {command: python analysis.py, dask: true, ranks: 5, hosts: [a, b],
             reads: [u], writes: [v]}
        """)
    assert site.marked("where").split() == ["b", "a"] * STEPS
    assert site.marked("moved") == "0"
    assert sorted(site.marked("stored").split()) == ["a", "b"]


@pytest.mark.full
def test_a_worker_on_a_host_with_no_server_uses_tcp(site, cluster):
    worker = [str(cluster.ssh), "c", sys.executable, "-m", "distributed.cli.dask_worker"]
    program = f"""
import subprocess, numpy as np, hetstage as hs
from distributed import Client

ip, here = {cluster.addresses["head"]!r}, {str(site.path)!r}
options = f"--no-nanny --no-dashboard --nthreads 1 --local-directory {{here}}".split()
with (
    hs.serve(directory="service", listen=ip), hs.connect("service") as stage,
    Client(host=ip, n_workers=0, dashboard_address="127.0.0.1:0", local_directory=here) as client,
):
    process = subprocess.Popen([*{worker!r}, client.scheduler.address, *options])
    stage.put("u", u := np.arange(1e5).reshape(100, -1))
    stage.store("v", stage.to_dask("u", 0)[:, :100] + 1)
    assert (stage.get("v") == u[:, :100] + 1).all()
    assert stage.stats()["network_bytes"] == 2 * u[:, :100].nbytes
    client.retire_workers(list(client.nthreads()))
    process.wait()
"""
    env = site.env | {"DASK_TEMPORARY_DIRECTORY": str(site.path)}
    subprocess.run([*site.prefix, sys.executable, "-c", program], env=env, check=True, timeout=90)
