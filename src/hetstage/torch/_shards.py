"""Which part of the steps is this rank's, and whether the other parts have a reader."""

import zlib
from collections.abc import Sequence

import torch

from hetstage.errors import MissingData, StageTimeout, WorkflowError
from hetstage.stage import Stage

#: How long after the last step another rank may still make its dataset.
_JOINING_SECONDS = 60


class Shard:
    """One of `count` readers of some variables.

    The ranks of a task each put an element of a small variable, which shows who has joined.
    """

    def __init__(self, stage: Stage, names: Sequence[str], given: tuple[int, int] | None) -> None:
        self.index, self.count = given or _own_place(stage, names[0])
        self._roll = ""
        if (task := stage._identity.get("task")) and not given and self.count > 1:
            self._roll = f"StepDataset-{zlib.crc32(repr([task, *sorted(names)]).encode()):08x}"
            stage.put(self._roll, True, box=self.index, shape=self.count)

    def has(self, member: str, step: int) -> bool:
        """Each run of `count` step numbers is dealt out to all ranks, from a pseudo-random one, so
        that steps with a stride spread too. Nothing is counted: ranks may begin at different steps.
        """
        first = zlib.crc32(f"{member} {step // self.count}".encode())
        return (first + step) % self.count == self.index

    def check_all_have_joined(self, stage: Stage) -> None:
        try:
            if self._roll:
                stage.get(self._roll, timeout=_JOINING_SECONDS)
        except (MissingData, StageTimeout):
            raise WorkflowError(
                f"this StepDataset has had one of every {self.count} steps, but not every rank "
                "that reads has made one of the same names for the rest. Make it in each, or name "
                "those that do under `ranks` in the task's `reads`."
            ) from None


def _own_place(stage: Stage, name: str) -> tuple[int, int]:
    """In a task, its place among the ranks that read the variable."""
    if task := stage._identity.get("task"):
        rank, ranks = int(stage._identity["rank"]), list(range(stage._ranks))
        if len(ranks) > 1:
            status = stage._ask(stage._client.inspect, "StepDataset", steps_of=name)
            [variable] = status["variables"]
            ranks = next((r["ranks"] for r in variable["readers"] if r["task"] == task), ranks)
        return (ranks.index(rank), len(ranks)) if rank in ranks else (0, 1)  # It will be refused.
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1
