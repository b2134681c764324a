"""Workflows that end well on several hosts."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
from hosts.programs import READER, SHAPE, STEP_BYTES, STEPS, WRITER, hosts_of
from workflow.conftest import quick_under

from hetstage.workflow.launch.guard_link import decode


def servers(run, key):
    return [(server["host"], server["stats"][key]) for server in run.summary["servers"]]


def test_only_intersections_cross_the_network(site, cluster, mpi):
    site.programs(sim=WRITER, analysis=READER)
    before = cluster.sent_bytes("a") + cluster.sent_bytes("b")
    run = site.run(
        """
        tasks:
          sim: {command: python sim.py, ranks: 3, nodes: 2, writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, near: sim, reads: [u]}
        """,
        *("--hosts", "b,a"),
    )
    assert (hosts_of(run, "sim"), hosts_of(run, "analysis")) == (["b", "b", "a"], ["b", "a"])
    assert run.summary["tasks"]["sim"]["hosts"] == {"b": 2, "a": 1}
    # Each reader has half of either host's rows to fetch from the other.
    crossing = STEPS * STEP_BYTES // 2
    assert run.summary["stats"]["network_bytes"] == crossing
    assert crossing < cluster.sent_bytes("a") + cluster.sent_bytes("b") - before < 1.2 * crossing
    puts = [line for line in (run.folder / "trace.csv").read_text().split() if ",put," in line]
    assert len(puts) == 3 * STEPS
    top = {"address", "logs", "summary.json", "trace.csv", "workflow.resolved.yaml"}
    assert {file.name for file in run.folder.iterdir()} == top


@quick_under("MPICH")
def test_dedicated_hosts_keep_the_data_of_their_rack(site, mpi):
    site.programs(sim=WRITER, analysis=READER)
    run = site.run("""
        staging:
          hosts: [b, c]
          topology: {"a,c": left, "head,b": right}
        tasks:
          sim: {command: python sim.py, ranks: 2, hosts: a, writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, hosts: [a, head], reads: [u]}
        data: {u: {keep: all, archive: u.h5}}
        """)
    assert hosts_of(run, "analysis") == ["head", "a"]
    held = {host: size // STEP_BYTES for host, size in servers(run, "resident_bytes") if size}
    assert (held.pop("c"), set(held.values()) - {0}) == (STEPS, set())
    with h5py.File(run.folder / "u.h5") as archive:
        assert [data[-1, -1, -1] for data in archive["u"].values()] == [
            STEP_BYTES // 8 - 1 + step for step in range(STEPS)
        ]


@quick_under("MPICH")
def test_localhost_beside_another_host(site, mpi):
    run = site.run("tasks: {t: {command: hostname, ranks: 2, hosts: [a, localhost]}}")
    assert sorted(run.log("t").splitlines()) == ["[0] head", "[1] a"]


def test_several_servers_on_this_host(project):
    project.programs(sim=WRITER, analysis=READER)
    run = project.run("""
        staging: {servers: 2}
        tasks:
          sim: {command: python sim.py, ranks: 2, writes: [u]}
          analysis: {command: python analysis.py, reads: [u]}
        """)
    assert [size > 0 for _, size in servers(run, "peak_resident_bytes")] == [True, True]


@quick_under("Open MPI")
def test_a_rank_on_another_host_gets_its_environment_threads_and_gpus(site, mpi):
    site.programs(
        show="""
        import json
        mark(sys.argv[1], json.dumps(dict(os.environ)))
        """
    )
    site.env["LD_LIBRARY_PATH"] = libraries = f"/my libs:{site.env.get('LD_LIBRARY_PATH', '/lib')}"
    site.env["FROM_THE_SHELL"] = "a b; c"
    site.run("""
        hosts: b:8:3
        tasks:
          one: {command: python show.py one, gpus: 2, threads: 4, env: {OWN: x}}
          other: {command: python show.py other, gpus: 1}
        """)
    one, other = (json.loads(site.marked(task)) for task in ("one", "other"))
    assert (one["FROM_THE_SHELL"], one["OWN"], one["OMP_NUM_THREADS"]) == ("a b; c", "x", "4")
    assert (one["CUDA_VISIBLE_DEVICES"], other["CUDA_VISIBLE_DEVICES"]) == ("0,1", "2")
    assert one["LD_LIBRARY_PATH"] == libraries


OUTSIDER = f"""
import numpy as np, hetstage as hs
with hs.connect("run") as stage:
    assert np.array_equal(stage.get("u", 2), np.arange({STEP_BYTES // 8}).reshape({SHAPE}) + 2)
    stage.put("note", 7)
"""


@pytest.mark.parametrize("hosts", ["a,b", "head", pytest.param("a", marks=pytest.mark.full)])
def test_a_client_on_a_host_with_no_server(site, cluster, hosts):
    site.programs(sim=f"{WRITER}\nmark('put')\nuntil('go')\nassert stage.get('note') == 7")
    process = site.launch(
        f"""
        tasks: {{sim: {{command: python sim.py, ranks: 2, hosts: [{hosts}], writes: [u]}}}}
        data: {{u: {{keep: all}}}}
        """,
        *("--hosts", "head,a,b,c"),
    )
    site.marked("put")
    subprocess.run([*cluster.on("c", site.path), sys.executable, "-c", OUTSIDER], check=True)
    site.write("go", "")
    run = site.finish(process)
    assert run.status == 0, run.err
    assert [server["host"] for server in run.summary["servers"]] == hosts.split(",")


CALLER = """
import socket, struct
from hetstage.workflow.launch.guard_link import decode, encode
contact = decode(open("run/logs/.launcher", "rb").read())
hello = b"0" * 32 + encode({"job": b"sim".hex(), "role": "mpiexec"})
for garbage in (struct.pack("!BI", 0, len(hello)) + hello, b"GET / HTTP/1.1" + b"x" * 9000):
    with socket.create_connection((contact["host"], contact["port"])) as call:
        call.sendall(garbage)
        try:
            assert call.recv(100) == b""
        except ConnectionResetError:
            pass
"""


def test_the_launchers_port_wants_a_secret_that_is_on_no_command_line(site, cluster):
    site.programs(sim="mark('started'); until('go')")
    process = site.launch("tasks: {sim: {command: python sim.py, hosts: a}}")
    site.marked("started")
    file = site.path / "run/logs/.launcher"
    assert file.stat().st_mode & 0o777 == 0o600
    contact = decode(file.read_bytes())
    assert contact["host"] == cluster.addresses["head"]
    commands = "".join(Path(f"/proc/{pid}/cmdline").read_text() for pid in cluster.processes())
    assert "hetstage-guard" in commands
    assert contact["knock"] not in commands
    subprocess.run([*cluster.on("c", site.path), sys.executable, "-c", CALLER], check=True)
    site.write("go", "")
    assert site.finish(process).status == 0
    assert not file.exists()
