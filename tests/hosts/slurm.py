"""A real Slurm on a `Cluster`, from a private folder: a controller on its head, and three nodes."""

import os
import secrets
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager

from .cluster import HEAD

_NODES = ("a", "b", "c")
_DAEMONS = "/usr/sbin"

_CONFIGURATION = """\
ClusterName=tests
SlurmctldHost={head}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
TmpFS={folder}/tmp-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
MaxStepCount=5000
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=a,b CPUs=3 RealMemory=1000 Gres=gpu:2
NodeName=c Sockets=1 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=1000
PartitionName=plain Nodes=a,b Default=YES
PartitionName=threaded Nodes=c
"""


def is_installed():
    return all(shutil.which(d, path=_DAEMONS) for d in ("munged", "slurmctld", "slurmd"))


@contextmanager
def running_slurm(cluster):
    """Yields the environment that leads Slurm's commands to it."""
    folder = cluster.folder / "slurm"
    folder.mkdir()
    # With UCX, MPICH now and then sends a line that is too long for Slurm. See docs/clusters.md.
    env = {"SLURM_CONF": str(folder / "slurm.conf"), "MPIR_CVAR_CH4_NETMOD": "ofi"}
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(head=HEAD, folder=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    # Slurm only counts GPUs and names them, so any device will do for one.
    (folder / "gpu0").symlink_to("/dev/null")
    (folder / "gpu1").symlink_to("/dev/zero")
    (folder / "gres.conf").write_text(f"NodeName=a,b Name=gpu File={folder}/gpu[0-1]\n")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(64))

    with ExitStack() as stack:

        def start(host, daemon, *arguments):
            argv = [*cluster.on(host, folder), f"{_DAEMONS}/{daemon}", *arguments]
            output = stack.enter_context((folder / "daemons.log").open("ab"))
            process = subprocess.Popen(argv, env=os.environ | env, stdout=output, stderr=output)
            stack.enter_context(process)
            stack.callback(process.kill)

        def until(condition):
            deadline = time.monotonic() + 60
            while not condition():
                assert time.monotonic() < deadline, (folder / "daemons.log").read_text()
                time.sleep(0.05)

        def idle_nodes():
            argv = [*cluster.on(HEAD), "sinfo", "--noheader", "--Node", "--format=%t"]
            states = subprocess.run(argv, env=os.environ | env, capture_output=True).stdout
            return states.split().count(b"idle")

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        # It would refuse a folder that other users cannot enter.
        start(HEAD, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists)
        start(HEAD, "slurmctld", "-D")
        for node in _NODES:
            (folder / f"tmp-{node}").mkdir()
            start(node, "slurmd", "-D", "-N", node)
        until(lambda: idle_nodes() == len(_NODES))
        yield env
