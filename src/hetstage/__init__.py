"""Couple programs through memory, across rank counts and memory layouts."""

import typing as _typing

from hetstage._blocks import decompose
from hetstage._reorganize import reorganize
from hetstage.analysis.runs import load_run, run
from hetstage.errors import (
    HetstageError,
    MapReduceError,
    MissingData,
    PeerFailed,
    PluginError,
    RunFailed,
    ServiceUnavailable,
    StageTimeout,
    StagingFull,
    StorageError,
    WorkflowError,
)
from hetstage.plugins import reorg
from hetstage.service import Service, serve
from hetstage.stage import Loan, Stage, Step, StepInfo, VariableInfo, connect

__all__ = [
    "HetstageError",
    "Loan",
    "MapReduceError",
    "MissingData",
    "PeerFailed",
    "PluginError",
    "RunFailed",
    "Service",
    "ServiceUnavailable",
    "Stage",
    "StageTimeout",
    "StagingFull",
    "Step",
    "StepInfo",
    "StorageError",
    "VariableInfo",
    "WorkflowError",
    "connect",
    "decompose",
    "load_run",
    "reorg",
    "reorganize",
    "run",
    "serve",
]

__version__: str

if not _typing.TYPE_CHECKING:  # Or type checkers would let any name pass.

    def __getattr__(name: str) -> str:
        if name != "__version__":
            raise AttributeError(f"module 'hetstage' has no attribute {name!r}")
        from importlib.metadata import version  # Slow to import.

        return version("hetstage")
