"""Tasks with `dask: true`."""

import re
from textwrap import dedent

import pytest
from distributed import Client, Security
from workflow.conftest import mpi, open_mpi, project, quick_under  # noqa: F401

from hetstage.analysis._cluster_security import new_credentials

# ruff: noqa: F811 - fixtures are imported

#: Without the task's cluster, Client() would start one of its own, open on every interface.
CLIENT = """
import dask, distributed
assert dask.config.get("scheduler-address")
client = distributed.Client()
"""
SIM = """
for step in range(6):
    stage.put("u", np.full((4, 8), step), step, box=np.s_[4 * rank : 4 * rank + 4], shape=(8, 8))
"""
#: Calls on each port of the task's own cluster, with its credentials, another run's and none.
ADMISSION = """
import os, pathlib, socket, ssl
from hetstage.analysis._cluster_security import new_credentials
import dask

HEALTH, TLS_ALERT = b"GET /health HTTP/1.0" + bytes([13, 10] * 2), bytes([21])

def is_answered(port, greeting, credentials, use_tls=True):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if credentials:
        context.load_cert_chain(credentials)
    try:
        with socket.create_connection(("127.0.0.1", port)) as plain:
            with context.wrap_socket(plain) if use_tls else plain as line:
                line.sendall(greeting)
                return line.recv(1) not in (b"", TLS_ALERT)
    except OSError:
        return False

def check(client):
    own = pathlib.Path(os.environ["HETSTAGE_RUN_DIR"], "logs/analysis.pem")
    assert own.stat().st_mode & 0o777 == 0o600
    with dask.config.set({"distributed.comm.tls.ca-file": None}):
        pathlib.Path("other.key").write_text(new_credentials())
    servers = [
        client.run_on_scheduler(lambda dask_scheduler: ports(dask_scheduler)),
        *client.run(lambda dask_worker: ports(dask_worker)).values(),
    ]
    for dask_port, http_port in servers:
        # Dask speaks first to those whom it admits.
        for port, greeting in (dask_port, b""), (http_port, HEALTH):
            assert is_answered(port, greeting, own)
            assert not is_answered(port, greeting, "other.key")
            assert not is_answered(port, greeting, None)
            assert not is_answered(port, HEALTH, None, use_tls=False)

def ports(server):
    return server.port, server.http_server.port
"""
REFUSAL = re.compile("TLS handshake failed|SSL Error|closed before handshake")


@pytest.fixture(autouse=True)
def dask_scratch(project):
    project.env["DASK_TEMPORARY_DIRECTORY"] = str(project.path)


@quick_under("MPICH")
def test_the_ranks_are_a_cluster_on_loopback(project, mpi):
    project.write("tools.py", "def double(x):\n    return 2 * x\n")
    project.write("admission.py", ADMISSION)
    project.programs(
        sim=SIM,
        analysis=CLIENT
        + dedent("""
        import dask_mpi, gc, socket, tools

        def listening():  # Python's sockets, and so not those of the MPI library.
            sockets = [s for s in gc.get_objects() if type(s) is socket.socket and s.fileno() >= 0]
            accepts = socket.SOL_SOCKET, socket.SO_ACCEPTCONN
            return [s.getsockname()[0] for s in sockets if s.getsockopt(*accepts)]

        dask_mpi.initialize()
        assert sys.argv[1:] == ["-m", "a b"] and list(client.nthreads().values()) == [2, 2]
        everywhere = [client.run_on_scheduler(listening), *client.run(listening).values()]
        assert everywhere == [["127.0.0.1"] * 2] * 3, everywhere
        assert client.dashboard_link.startswith("https://127.0.0.1:")
        import admission
        admission.check(client)
        history = stage.to_dask("u", stage.steps("u"))
        assert history.mean((1, 2)).compute().tolist() == list(range(6))
        for step in range(0, 6, 2):
            stage.store("v", history[step].map_blocks(tools.double), step)
        """),
        check="""
        seen = {step: stage.get("v", step).mean() for step in stage.steps("v")}
        assert seen == {0: 0, 2: 4, 4: 8}
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, writes: [u]}
          analysis:
            {command: python analysis.py -m "a b", dask: true, ranks: 4, threads: 2,
             reads: [u], writes: [v]}
          check: {command: python check.py, reads: [v]}
        data: {u: {queue: 1}, v: {queue: 1}}
        """)
    assert [line for line in run.lines("analysis") if not REFUSAL.search(line)] == []
    assert list(run.folder.rglob("*.pem")) == []
    assert run.summary["warnings"] == []


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("command: python -c pass, ranks: 2", "Set it to 3 or more"),
        ("command: sleep 1, ranks: 3", "needs a Python program"),
    ],
)
def test_what_cannot_be_a_cluster_is_refused(project, task, cause):
    run = project.run(f"tasks:\n  analysis: {{dask: true, {task}}}", status=2)
    assert "workflow.yaml:2" in run.err and cause in " ".join(run.err.split())


@pytest.mark.full
@pytest.mark.parametrize(
    ("ending", "status", "shown"),
    [
        ("client.submit(lambda: {}['lost']).result()", 1, "KeyError"),
        ("client.submit(os._exit, 3).result()", 1, "rank 2"),
        ("client.shutdown()", 0, ""),
        ("client.close(); sys.exit()", 0, ""),
    ],
)
def test_the_cluster_ends_with_its_program(project, ending, status, shown):
    project.programs(analysis=CLIENT + ending)
    run = project.run(
        "tasks: {analysis: {command: python -m analysis, dask: true, ranks: 3}}", status=status
    )
    assert shown in run.err
    assert status or "Traceback" not in run.log("analysis")


@pytest.mark.full
@pytest.mark.parametrize("is_users", [False, True])
def test_the_owner_joins_from_outside(project, is_users):
    """With the task's credentials, or with those that the user has given Dask."""
    pem = project.path / "run/logs/analysis.pem"
    if is_users:
        pem = project.write("own.pem", new_credentials())
        for key in ("CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT"):
            project.env[f"DASK_DISTRIBUTED__COMM__TLS__{key}"] = str(pem)
    project.programs(analysis=CLIENT + "mark('address', client.scheduler.address); until('go')")
    run = project.launch("tasks: {analysis: {command: python analysis.py, dask: true, ranks: 3}}")
    address = project.marked("address")
    assert address.startswith("tls://127.0.0.1:")
    security = Security(tls_ca_file=str(pem), tls_client_cert=str(pem))
    with Client(address, security=security, set_as_default=False, timeout=60) as client:
        assert client.submit(abs, -3).result() == 3
    project.write("go", "")
    assert project.finish(run).status == 0


@pytest.mark.full
def test_a_window_moves_on_with_lazy_reads(project):
    project.programs(
        sim=SIM,
        analysis="""
        arrays = [stage.to_dask("u", step) for step in range(6)]
        assert [array.mean().compute() for array in arrays] == list(range(6))
        assert stage.to_dask("u").shape == (2, 8, 8)
        del arrays
        import gc; gc.collect()
        assert stage.variable("u").steps == [4, 5]
        """,
    )
    project.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, writes: [u]}
          analysis: {command: python analysis.py, reads: {u: {window: 2, queue: 1}}}
        """)
