import subprocess
import sys

import pytest


@pytest.mark.full
def test_a_rank_on_another_host_is_attached_to_from_there(site, cluster):
    workflow = "tasks: {sim: {command: hostname, ranks: 2, hosts: [a, b]}}"
    process = site.launch(workflow, "--manual", "sim")
    assert any("hetstage attach" in line for line in process.stderr)

    def attach(host):
        command = [sys.executable, "-m", "hetstage", "attach", "run", "sim", "--rank", "1"]
        argv = [*cluster.on(host, site.path), *command]
        return subprocess.run(argv, input="", capture_output=True, text=True, timeout=90)

    assert "runs on b. Attach from there" in attach("a").stderr
    attached = attach("b")
    assert (attached.returncode, attached.stdout) == (0, "b\n"), attached.stderr
    assert site.finish(process).lines("sim") == ["[0] a"]
