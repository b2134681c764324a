"""MapReduce on MPI's one-sided communication: no master, restartable, and out of core."""

from hetstage.errors import MapReduceError
from hetstage.mapreduce._files import Records, Text
from hetstage.mapreduce._functions import Library
from hetstage.mapreduce._inputs import Position
from hetstage.mapreduce._job import run, wordcount
from hetstage.mapreduce._ranks import world
from hetstage.mapreduce._result import Result
from hetstage.mapreduce._staged import Staged

__all__ = [
    "Library",
    "MapReduceError",
    "Position",
    "Records",
    "Result",
    "Staged",
    "Text",
    "run",
    "wordcount",
    "world",
]
