"""MPI between two servers, on a network that is full or cut."""

import pytest
from workflow.conftest import quick_under

WORKFLOW = """
    staging: {plugins: impatient.py, movers: 1}
    tasks:
      sim: {command: python sim.py, hosts: a, writes: [u]}
      analysis: {command: python analysis.py, hosts: b, reads: [u]}
    """


def give_up_after(site, seconds):
    site.write(
        "impatient.py",
        f"from hetstage.service import _movers\n_movers._STALL_SECONDS = {seconds}",
    )


@quick_under("Open MPI")
def test_a_transfer_ends_though_the_senders_socket_was_full_at_its_end(site, mpi):
    """Open MPI then calls the send complete, and keeps the word that completes the receive."""
    site.env["OMPI_MCA_btl_tcp_sndbuf"] = "4096"
    give_up_after(site, 30)
    site.programs(
        sim="for step in range(100): stage.put('u', np.arange(9000 + 97 * step), step)",
        analysis="""
        for step in stage.steps("u"):
            assert np.array_equal(stage.get("u", step), np.arange(9000 + 97 * step))
        assert step == 99
        """,
    )
    site.run(WORKFLOW)


@pytest.mark.full
def test_blocks_go_to_a_spill_file_on_another_host_and_back(site, mpi):
    site.programs(
        sim="stage.put('u', np.arange(5_000_000))",
        analysis="""
        assert np.array_equal(stage.get("u"), np.arange(5_000_000))
        """,
    )
    run = site.run("""
        staging: {movers: 2, hosts: c, memory: 8MiB, spill: spill}
        tasks:
          sim: {command: python sim.py, hosts: a, writes: [u]}
          analysis: {command: python analysis.py, hosts: b, reads: [u], after: sim}
        """)
    assert run.summary["stats"]["peak_spilled_bytes"] == 40_000_000


@pytest.mark.full
def test_several_movers_pack_transpose_and_split(site, mpi):
    site.programs(
        sim="""
        for name in "uv":
            stage.put(name, np.arange(3e6).reshape(100, 150, 200))
        stage.put("p", np.arange(3e6).view("f8,f8,f8"))
        """,
        analysis="""
        field = np.arange(3e6).reshape(100, 150, 200)
        assert np.array_equal(stage.get("u", box=np.s_[:, 7:, ::2]), field[:, 7:, ::2])
        assert np.array_equal(stage.view("v", layout="F"), field)
        assert np.array_equal(stage.get("p", layout="soa")["f2"], np.arange(3e6)[2::3])
        """,
    )
    site.run("""
        staging: {movers: 3}
        tasks:
          sim: {command: python sim.py, hosts: a, writes: [u, v, p]}
          analysis: {command: python analysis.py, hosts: b, reads: [u, v, p]}
        """)


def test_servers_start_mpi_for_their_own_needs(site):
    site.env |= {"MPICH_GPU_SUPPORT_ENABLED": "1", "MPI4PY_RC_THREAD_LEVEL": "multiple"}
    site.env.pop("OPENBLAS_NUM_THREADS", None)
    site.write(
        "check.py",
        """
        import os
        from mpi4py import MPI

        assert MPI.Query_thread() == MPI.THREAD_FUNNELED
        assert os.environ["MPICH_GPU_SUPPORT_ENABLED"] == "0"
        assert os.environ["OPENBLAS_NUM_THREADS"] == "1"
        """,
    )
    run = site.run("""
        staging: {plugins: check.py}
        tasks: {t: {command: printenv MPICH_GPU_SUPPORT_ENABLED, ranks: 2, hosts: [a, b]}}
        """)
    assert sorted(run.lines("t")) == ["[0] 1", "[1] 1"]


@pytest.mark.full
def test_a_link_that_is_cut_for_mpi_alone(site, cluster, mpi):
    names = ("OMPI_MCA_btl_tcp_if_include", "UCX_NET_DEVICES", "FI_TCP_IFACE")
    site.env |= dict.fromkeys(names, "fabric")
    give_up_after(site, 3)
    site.programs(
        sim="for step in (0, 1): stage.put('u', np.ones(99000), step)",
        analysis="""
        mark("got", stage.get("u", 0).sum())
        until("cut")
        try:
            stage.get("u", 1)
        except hs.PeerFailed as error:
            mark("peer-failed", error)
        """,
    )
    with cluster.cable("fabric", "a", "b") as cut:
        process = site.launch(WORKFLOW)
        assert site.marked("got") == "99000.0"
        cut()
        site.write("cut", "")
        run = site.finish(process)
    assert "MPI has moved nothing" in site.marked("peer-failed")
    assert run.status == 1
    assert "MPI has moved nothing" in run.err.partition("First failure: the staging server")[2]
