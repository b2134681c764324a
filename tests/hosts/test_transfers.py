"""MPI between two servers, on a network that is full or cut."""

import pytest
from workflow.conftest import quick_under

WORKFLOW = """
    staging: {plugins: impatient.py}
    tasks:
      sim: {command: python sim.py, hosts: a, writes: [u]}
      analysis: {command: python analysis.py, hosts: b, reads: [u]}
    """


def give_up_after(site, seconds):
    site.write(
        "impatient.py",
        f"from hetstage.service import _carrier\n_carrier._STALL_SECONDS = {seconds}",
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
