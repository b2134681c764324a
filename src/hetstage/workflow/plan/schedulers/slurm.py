"""Slurm: a job's nodes, and the site's settings that bear on its steps."""

import os
import re
from collections.abc import Mapping

from hetstage.workflow.plan.schedulers.base import Host, Scheduler, numbered, query
from hetstage.workflow.spec import hostlist

DEFAULT_MAX_STEPS = 40_000

# Variables that describe the whole job, and that srun would apply to each step.
_JOB_SHAPE = re.compile(
    r"SLURM_(NTASKS|NPROCS|CPUS_PER_|TRES_(PER_|BIND)|GPU_BIND|GPUS($|_PER_|_HET_|_PACK_)|MEM_PER_"
    r"|DISTRIBUTION)|SRUN_CPUS_PER_"
)
# Set by srun for its own step. Outside a step they are the user's, and are kept.
_STEP_BINDING = re.compile(r"SLURM_(CPU|MEM)_BIND")
# The batch script and salloc's shell have ids above this one, and hold no CPUs.
_LAST_ORDINARY_STEP = 0xFFFFFFF0


class Slurm(Scheduler):
    name, variable = "Slurm", "SLURM_JOB_ID"
    enforces_counts = True

    def is_active(self) -> bool:
        return super().is_active() and bool(os.environ.get("SLURM_JOB_NODELIST"))

    def hosts(self) -> list[Host]:
        size = int(os.environ.get("SLURM_HET_SIZE") or 0)
        hosts: dict[str, Host] = {}
        for component in range(size) if size > 1 else [None]:
            for host in _component_hosts(component):
                hosts.setdefault(host.name, host)
        return list(hosts.values())

    def launch_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        is_bound = self.is_in_step()
        kept = {
            name: value
            for name, value in environment.items()
            if not _JOB_SHAPE.match(name) and not (is_bound and _STEP_BINDING.match(name))
        }
        if not self.chosen_pmi():
            kept.pop("SLURM_MPI_TYPE", None)
        return kept

    def is_in_step(self) -> bool:
        """Whether an enclosing step holds the CPUs and GPUs, as under `srun --pty bash`."""
        step = os.environ.get("SLURM_STEP_ID", "")
        return step.isdecimal() and int(step) <= _LAST_ORDINARY_STEP

    def chosen_pmi(self) -> str | None:
        """The user's `SLURM_MPI_TYPE`.

        srun sets it to "none" for salloc's shell, which is no choice.
        """
        chosen = os.environ.get("SLURM_MPI_TYPE")
        return chosen if chosen and chosen != "none" else None

    def offered_pmis(self) -> list[str]:
        listed = query("srun", "--mpi=list").split()
        return [pmi for pmi in ("pmix", "pmi2", "cray_shasta") if pmi in listed]

    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", _setting("SLURM_VERSION"))))

    def has_slingshot(self) -> bool:
        return "slingshot" in _setting("SwitchType")

    def max_steps(self) -> int:
        """The most steps that one job may have."""
        return int(_setting("MaxStepCount") or DEFAULT_MAX_STEPS)


def _setting(name: str) -> str:
    found = re.search(rf"^{name}\s*= (\S+)", query("scontrol", "show", "config"), re.MULTILINE)
    return found[1] if found else ""


def _component_hosts(component: int | None) -> list[Host]:
    suffix = "" if component is None else f"_HET_GROUP_{component}"
    nodes = os.environ[f"SLURM_JOB_NODELIST{suffix}"]
    names = hostlist.expand([nodes])
    counts = os.environ.get(f"SLURM_JOB_CPUS_PER_NODE{suffix}", "")
    runs = re.findall(r"(\d+)(?:\(x(\d{1,4})\))?", counts)
    cpus = [int(count) for count, times in runs for _ in range(int(times or 1))]
    if len(cpus) != len(names):
        raise ValueError(f"{len(names)} nodes, and CPU counts for {len(cpus)}")
    # The counts leave out the hardware threads that the job has given up.
    threads = _threads_per_core(nodes)
    if usable := int(os.environ.get(f"SLURM_THREADS_PER_CORE{suffix}") or 0):
        threads = {name: min(count, usable) for name, count in threads.items()}
    gpus = _granted_gpus(os.environ[f"SLURM_JOB_ID{suffix}"])
    asked = _asked_gpus(len(names), suffix)
    return [
        Host(name, count, numbered(gpus.get(name, asked)), threads.get(name, 1), component)
        for name, count in zip(names, cpus, strict=True)
    ]


def _threads_per_core(nodes: str) -> dict[str, int]:
    """The hardware threads per core that Slurm counts as CPUs, by node."""
    table = query("sinfo", "--noheader", "--Node", f"--nodes={nodes}", "--format=%N %c %X %Y")
    rows = re.findall(r"^(\S+) (\d+) ([1-9]\d*) ([1-9]\d*)$", table, re.MULTILINE)
    return {name: max(1, int(cpus) // int(x) // int(y)) for name, cpus, x, y in rows}


def _granted_gpus(job: str) -> dict[str, int]:
    """The GPUs by node, from lines such as `Nodes=n[1-2] CPU_IDs=0-7 GRES=gpu:a100:4(IDX:0-3)`."""
    details = query("scontrol", "--details", "show", "job", job)
    granted: dict[str, int] = {}
    for nodes, gres in re.findall(r"^\s+Nodes=(\S+) CPU_IDs=.* GRES=(\S*)$", details, re.MULTILINE):
        if counts := re.findall(r"(?:^|,)gpu(?::[^:(,]+)?:(\d+)(?=\(|,|$)", gres):
            granted |= dict.fromkeys(hostlist.names(nodes), sum(map(int, counts)))
    return granted


def _asked_gpus(nodes: int, suffix: str) -> int:
    """The GPUs per node, from variables that describe the first node or the request ("a100:4")."""
    for name, share in (
        ("SLURM_GPUS_ON_NODE", 1),
        ("SLURM_GPUS_PER_NODE", 1),
        ("SLURM_GPUS", nodes),
    ):
        if counts := re.findall(r"(?:^|[:,])(\d+)(?=,|$)", os.environ.get(name + suffix, "")):
            return sum(map(int, counts)) // share
    return 0
