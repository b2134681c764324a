"""PBS, LSF and Grid Engine, which tell a job how many slots it has on each host."""

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from hetstage.base.host import visible_gpus
from hetstage.workflow.plan.schedulers.base import Host, Scheduler, numbered


class _SlotScheduler(Scheduler):
    """The job's script runs on the first host. The others are assumed to have as many GPUs."""

    @abstractmethod
    def _slots(self, value: str) -> Iterator[tuple[str, int]]:
        """Hosts, which may repeat, and their CPUs. `value` is that of `variable`."""

    def hosts(self) -> list[Host]:
        cpus: Counter[str] = Counter()
        for name, count in self._slots(os.environ[self.variable]):
            cpus[name] += count
        gpus = visible_gpus()
        return [
            Host(name, count, numbered(len(gpus)) if number else gpus)
            for number, (name, count) in enumerate(cpus.items())
        ]


class Pbs(_SlotScheduler):
    """The file has a line for each MPI process that the job has asked for. PBS Professional and
    OpenPBS give each of them `NCPUS` CPUs; Torque has a line for each CPU."""

    name, variable = "PBS", "PBS_NODEFILE"

    def _slots(self, value: str) -> Iterator[tuple[str, int]]:
        cpus = int(os.environ.get("NCPUS") or 1)
        return ((name, cpus) for name in Path(value).read_text().split())


class Lsf(_SlotScheduler):
    """As in `n1 4 n2 4`."""

    name, variable = "LSF", "LSB_MCPU_HOSTS"

    def _slots(self, value: str) -> Iterator[tuple[str, int]]:
        if len(words := value.split()) % 2:
            raise ValueError(f"{words[-1]!r} has no count")
        return zip(words[::2], map(int, words[1::2]), strict=True)


class GridEngine(_SlotScheduler):
    """The file has a line for each queue on each host, as in `n1 4 all.q@n1 UNDEFINED`."""

    name, variable = "Grid Engine", "PE_HOSTFILE"

    def _slots(self, value: str) -> Iterator[tuple[str, int]]:
        rows = filter(None, map(str.split, Path(value).read_text().splitlines()))
        return ((name, int(count)) for name, count, *_ in rows)
