"""Couple programs through memory, across rank counts and memory layouts."""

from hetstage.base import lazy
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

__all__ = [
    "BlockInfo",
    "DeviceArray",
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

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hetstage._version import __version__ as __version__
    from hetstage.analysis.runs import load_run, run
    from hetstage.api import Stage, connect
    from hetstage.arrays.device_array import DeviceArray
    from hetstage.arrays.plugins import reorg
    from hetstage.arrays.reorganize import reorganize
    from hetstage.client.blocks import decompose
    from hetstage.service import Service, serve
    from hetstage.stage import BlockInfo, Loan, Step, StepInfo, VariableInfo
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "client.blocks": ["decompose"],
            "arrays.device_array": ["DeviceArray"],
            "arrays.reorganize": ["reorganize"],
            "_version": ["__version__"],
            "analysis.runs": ["load_run", "run"],
            "api": ["Stage", "connect"],
            "arrays.plugins": ["reorg"],
            "service": ["Service", "serve"],
            "stage": ["BlockInfo", "Loan", "Step", "StepInfo", "VariableInfo"],
        },
    )
