"""The kinds of value in a workflow file, in all the spellings that they accept."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, GetJsonSchemaHandler, PlainSerializer
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from hetstage._engine import check_name
from hetstage.base.sizes import parse_size
from hetstage.service._settings import MAX_MOVERS
from hetstage.workflow.spec import hostlist

#: Of an ensemble with `at_once`, only so many copies count towards these two.
MAX_TASKS, MAX_RANKS = 1024, 16384
MAX_COPIES = 10_000
_MAX_KEPT_STEPS = 1024
MAX_TASKS_IN_ALL, MAX_RANKS_IN_ALL = 32768, 1 << 20
ARCHIVER_PREFIX = "archive."
SOURCE_PREFIX = "source."
SERVER_JOB = "staging.server"
PLACEHOLDERS_JOB = "staging.names"
UNREAD_FILES_JOB = "staging.outputs"

#: What `$copy` and `$iteration` are until their values are known. No other text has a NUL.
COPY, ITERATION = "\0copy\0", "\0iteration\0"

SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
#: A smaller number with no unit was probably meant as megabytes, as in Slurm.
_LEAST_WITHOUT_UNIT = 1 << 20


@dataclass(frozen=True)
class AlsoAccepts:
    """Tells editors of further JSON types that a value may be written as."""

    types: tuple[str, ...]

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return {"anyOf": [handler(schema), {"type": list(self.types)}]}


def _on_text(convert: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


def _as_list(name: str) -> list[str]:
    if re.search(r",|\s", name):
        names = ", ".join(name.replace(",", " ").split())
        raise ValueError(f"{name!r} reads as one name. Write a list: [{names}].")
    return [name]


def _by_name(value: Any) -> Any:
    """One name, a list of names and mappings, or a mapping, as a mapping to options."""
    if isinstance(value, str):
        value = _as_list(value)
    options = {}
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list):
            raise ValueError("a list stands where a name should. Remove its brackets.")
        for name, chosen in item.items() if isinstance(item, dict) else [(item, None)]:
            if name in options:
                raise ValueError(f"{name!r} is listed twice. Remove one.")
            options[name] = {} if chosen is None else chosen
    return options


def _duration(text: str) -> float:
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    match = re.fullmatch(r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+) ?([a-z]*)", text.lower())
    if not match or match[2] not in _SECONDS:
        raise ValueError(f"{text!r} is not a duration. Write 90, 90s, 15min, 2h or 01:30:00.")
    return float(match[1]) * _SECONDS[match[2]]


def _size(text: str) -> int:
    size_bytes = parse_size(text)
    if size_bytes < _LEAST_WITHOUT_UNIT and not text.rstrip()[-1].isalpha():
        raise ValueError(f"{text} has no unit. Write {text}MiB or {text}GiB, or {text}B for bytes.")
    return size_bytes


def _size_as_text(size_bytes: int) -> int | str:
    return f"{size_bytes}B" if size_bytes < _LEAST_WITHOUT_UNIT else size_bytes


def _folder(text: str) -> str:
    if text.lower() in (*SWITCHES, "none") or re.fullmatch(r"(?i)[\d.]*\d ?[kmgtp]?i?b?", text):
        raise ValueError(f"{text!r} would name a folder. Leave it out, or write ./{text} if so.")
    return text


def _spill(value: Any) -> Any:
    if not isinstance(value, str) or not value:
        raise ValueError("this is neither a switch nor a folder. Write true, false or a path.")
    return SWITCHES[value.lower()] if value.lower() in SWITCHES else _folder(value)


def _keep(value: Any) -> int | str:
    text = str(value).lower()
    if text != "all" and not (re.fullmatch(r"[1-9]\d{0,8}", text) and int(text) <= _MAX_KEPT_STEPS):
        remedy = f"Write `all`, or a number of steps from 1 to {_MAX_KEPT_STEPS}."
        raise ValueError(f"{value!r:.80} does not say which steps to keep. {remedy}")
    return text if text == "all" else int(text)


def _by_host(racks: dict[str, str]) -> dict[str, str]:
    hostlist.expand(racks)  # Raises if a host is in two racks.
    return {host: rack for hosts, rack in racks.items() for host in hostlist.expand([hosts])}


def _task_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,59}", name):
        remedy = "Use up to 60 letters, digits and any of _ . + -."
        raise ValueError(f"{name!r} cannot name a task and its log file. {remedy}")
    if name.startswith((ARCHIVER_PREFIX, SOURCE_PREFIX)) or name in (
        SERVER_JOB,
        PLACEHOLDERS_JOB,
        UNREAD_FILES_JOB,
    ):
        raise ValueError(f"{name!r} is kept for hetstage's own processes. Rename the task.")
    return name


def _variable_name(name: str) -> str:
    if not check_name(name).isprintable():  # In a file that was typed, it is there by accident.
        raise ValueError(f"{name!r} has an invisible character. Type the name again without it.")
    return name


def _environment_name(name: str) -> str:
    if not re.fullmatch(r"[^=\s]+", name):
        raise ValueError(f"{name!r} cannot name an environment variable. Write `NAME: value`.")
    if re.fullmatch("HETSTAGE_(ADDRESS|RUN_DIR|TASK|RANKS?|COPY|COPIES|ITERATION|ATTEMPT)", name):
        raise ValueError(f"hetstage sets {name} itself. Remove it.")
    return name


# Wherever a number or a switch stands, "$param" may too.
_OR_TEXT = AlsoAccepts(("string",))
_LOWER_CASE = _on_text(str.lower)
ONE_OR_MANY = _on_text(_as_list)
PATH_ALONE = _on_text(lambda path: {"path": path})
BY_NAME = BeforeValidator(_by_name)

Text = Annotated[str, AlsoAccepts(("number", "boolean"))]
NonEmptyText = Annotated[str, Field(min_length=1)]
Switch = Annotated[bool, _OR_TEXT]
Count = Annotated[int, Field(ge=1, le=10**9), _OR_TEXT]
RankCount = Annotated[int, Field(ge=1, le=MAX_RANKS), _OR_TEXT]
CopyCount = Annotated[int, Field(ge=1, le=MAX_COPIES), _OR_TEXT]
FailureCount = Annotated[int, Field(ge=0, le=MAX_COPIES), _OR_TEXT]
IterationCount = Annotated[int, Field(ge=1, le=100_000), _OR_TEXT]
RestartCount = Annotated[int, Field(ge=0, le=1000), _OR_TEXT]
ThreadCount = Annotated[int, Field(ge=1, le=256), _OR_TEXT]
MoverCount = Annotated[int, Field(ge=1, le=MAX_MOVERS), _OR_TEXT]
Rank = Annotated[int, Field(ge=0), _OR_TEXT]
Ranks = Annotated[list[Rank], Field(min_length=1), ONE_OR_MANY, AlsoAccepts(("integer", "string"))]
Size = Annotated[
    int, Field(gt=0), _on_text(_size), PlainSerializer(_size_as_text, when_used="json"), _OR_TEXT
]
SizeOrZero = Annotated[
    int,
    Field(ge=0),
    _on_text(lambda text: 0 if text.strip() == "0" else _size(text)),
    PlainSerializer(lambda size: size and _size_as_text(size), when_used="json"),
    _OR_TEXT,
]
Folder = Annotated[NonEmptyText, AfterValidator(_folder)]
Duration = Annotated[float, Field(gt=0, allow_inf_nan=False), _on_text(_duration), _OR_TEXT]
Spill = Annotated[bool | str, BeforeValidator(_spill)]
Paths = Annotated[list[NonEmptyText], _on_text(lambda path: [path]), _OR_TEXT]
Names = Annotated[list[str], ONE_OR_MANY, _OR_TEXT]
Words = Annotated[list[Text], _OR_TEXT]
TaskName = Annotated[str, AfterValidator(_task_name)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
EnvironmentName = Annotated[str, AfterValidator(_environment_name)]
Policy = Annotated[Literal["rad", "rasar", "rasia", "sahr"], _LOWER_CASE, _OR_TEXT]
Kernels = Annotated[Literal["native", "kokkos"], _LOWER_CASE, _OR_TEXT]
WhenFull = Annotated[Literal["block", "drop"], _LOWER_CASE, _OR_TEXT]
Hdf5Mode = Annotated[Literal["memory", "both", "file"], _LOWER_CASE, _OR_TEXT]
Compression = Annotated[Literal["zstd", "gzip", "none"], _LOWER_CASE, _OR_TEXT]
MeshRole = Annotated[Literal["points", "cells", "point_data", "cell_data"], _LOWER_CASE, _OR_TEXT]
SourceEngine = Annotated[
    Literal["netcdf", "zarr", "hdf5", "npy", "bp", "sst"], _LOWER_CASE, _OR_TEXT
]
Ready = Annotated[Literal["close", "end"], _LOWER_CASE, _OR_TEXT]
Keep = Annotated[Literal["all"] | int, BeforeValidator(_keep), _OR_TEXT]
Launcher = Annotated[Literal["auto", "mpiexec", "srun"], _LOWER_CASE, _OR_TEXT]
GpuCount = Annotated[int, Field(ge=0, le=256), _OR_TEXT]
Silence = Annotated[float, Field(ge=1, le=86400), _on_text(_duration), _OR_TEXT]
_Texts = Annotated[list[str], _on_text(lambda text: [text]), _OR_TEXT]
Hosts = Annotated[_Texts, AfterValidator(hostlist.expand)]
CountedHosts = Annotated[_Texts, AfterValidator(partial(hostlist.expand, with_counts=True))]
Topology = Annotated[
    dict[str, NonEmptyText], AfterValidator(lambda racks: racks and _by_host(racks))
]
