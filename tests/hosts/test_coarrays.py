"""Persistent coarrays of images on several hosts."""

import re

import pytest
from storage.coarrays.programs import COMPILER, HERE, build

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

WORKFLOW = """
tasks:
  ring:
    command: ./cases ring {steps}
    ranks: 4
    hosts: {hosts}
    coarrays: kept
    env: {{PCAF_SYNCIMAGES: paired}}
  killed:
    command: ./cases paired 0
    ranks: 2
    hosts: {hosts}
    coarrays: lasting
    after: [ring]
"""


def test_images_go_on_from_other_hosts(site):
    if not COMPILER:
        pytest.skip("OpenCoarrays for Open MPI is not installed")
    build(HERE / "cases.f90", site.path)
    site.env["OMPI_MCA_mpi_yield_when_idle"] = "1"
    site.run(WORKFLOW.format(steps=3, hosts="[a, b]"), status=1)
    run = site.run(WORKFLOW.format(steps=5, hosts="[c, a]"), status=1)
    assert re.findall("= (.*)", run.log("ring")) == ["3 3 3 3", "0 0 0 0"]
    assert "passed 5" in run.log("ring")
    assert "resume from checkpoint 1" in run.log("killed")
