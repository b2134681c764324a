"""The keys of a workflow file, with their types and defaults."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from hetstage.service._settings import DEFAULT_SILENCE_SECONDS
from hetstage.workflow.spec import values as v
from hetstage.workflow.spec.diagnostics import (
    Diagnostic,
    DiagnosticError,
    Location,
    closest_match,
    suggest,
)
from hetstage.workflow.spec.document import Node


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        return {k: x for k, x in given.items() if x is not None or k not in cls.model_fields}


class Write(Section):
    ranks: v.Ranks | None = None
    """The ranks that put this variable. Default: all."""


class Read(Section):
    every: v.Count = 1
    """Only steps divisible by this are wanted."""
    window: v.Count | None = None
    """Each rank keeps this many of its last steps, and its gets release earlier ones."""
    latest: v.Switch = False
    """Skip to the newest step, and never hold the writer back."""
    ranks: v.Ranks | None = None
    """The ranks that read this variable. Default: all."""
    queue: v.Count | None = None
    """Overrides the variable's `queue` for this reader."""
    when_full: v.WhenFull | None = None
    """Overrides the variable's `when_full` for this reader."""
    share: v.Switch = False
    """Each step goes to one copy of this task: the first that is free."""


_OR_NAMES = v.AlsoAccepts(("string", "array"))


class Task(Section):
    command: v.Words
    """The program and its arguments. There is no shell."""
    ranks: v.RankCount = 1
    """The size of the task's MPI_COMM_WORLD."""
    threads: v.ThreadCount | None = None
    """The CPUs of each rank, and its OMP_NUM_THREADS. Default: one, and a share of the rest."""
    gpus: v.GpuCount = 0
    """The GPUs of each rank."""
    nodes: v.RankCount | None = None
    """Over how many hosts the ranks are spread. Default: as few as hold them."""
    hosts: v.Hosts | None = None
    """The hosts over which the ranks are spread."""
    near: v.NonEmptyText | None = None
    """A task whose hosts this one shares."""
    writes: Annotated[dict[v.VariableName, Write], v.BY_NAME, _OR_NAMES] = {}
    """The variables that the task puts."""
    reads: Annotated[dict[v.VariableName, Read], v.BY_NAME, _OR_NAMES] = {}
    """The variables that the task gets."""
    after: v.Names = []
    """Tasks that must have ended well before this one starts."""
    env: dict[v.EnvironmentName, v.Text] = {}
    """Added to the environment of each rank."""
    cwd: v.NonEmptyText = "."
    """The working folder, from the workflow file's."""
    launcher_args: v.Words = []
    """Further arguments for mpiexec or srun."""
    timeout: v.Duration | None = None
    """A job of the task fails if it runs for longer: seconds, or such as 15min or 01:30:00."""
    restarts: v.RestartCount = 0
    """How often a failed job is started again, in each iteration."""
    copies: v.CopyCount | None = None
    """Makes an ensemble of so many tasks, NAME.0 and so on, in which $copy counts from 0."""
    at_once: v.CopyCount | None = None
    """So many of the copies run at a time, and each passes its CPUs and GPUs to the next."""
    max_failures: v.FailureCount = 0
    """So many of the copies may fail for good, and the run goes on without them."""
    ensemble: v.TaskName | None = None
    """The ensemble that this task is one copy of. `copies` sets it."""
    coarrays: v.Spill = False
    """Its coarrays are persistent: in this folder, or with `true` in the run's."""
    dask: v.Switch = False
    """The task's ranks become a Dask cluster, and the command runs once as its client."""
    windows: v.Switch = False
    """The storage hints of the program's MPI windows are followed."""
    windows_dir: v.Folder | None = None
    """Likewise, and windows without hints go to files in this folder, from `cwd`."""

    @property
    def cpus(self) -> int:
        """The CPUs of each rank."""
        return self.threads or 1

    def at(self, iteration: int) -> "Task":
        """The task with `$iteration` filled in."""

        def filled(text: str) -> str:
            return text.replace(v.ITERATION, str(iteration))

        update = {
            "command": list(map(filled, self.command)),
            "launcher_args": list(map(filled, self.launcher_args)),
            "env": {name: filled(value) for name, value in self.env.items()},
            "cwd": filled(self.cwd),
        }
        return self.model_copy(update=update)


class Loop(Section):
    tasks: Annotated[v.Names, Field(min_length=1)]
    """They run one after another in this order, each time as new jobs."""
    count: v.IterationCount
    """How many times. $iteration counts from 0."""


class Dataset(Section):
    hdf5: v.Hdf5Mode | None = None
    """Where the elements go. Default: as for the file."""
    shallow: v.Switch = False
    """Elements stay in the writer's buffer until they are wanted, or the file is closed."""

    @model_validator(mode="before")
    @classmethod
    def _mode_alone(cls, given: Any) -> Any:
        return {"hdf5": given} if isinstance(given, str) else given


class Archive(Section):
    path: v.NonEmptyText
    """From the run's folder. It ends in .zarr for Zarr, in .vtkhdf for ParaView, or is HDF5."""
    compression: v.Compression | None = None
    """Default: `zstd` for Zarr, and otherwise `none`."""
    every: v.Count = 1
    """Only steps divisible by this are archived."""
    ranks: v.ThreadCount = 1
    """How many processes compress and write a Zarr archive."""
    mesh: v.MeshRole | None = None
    """What this variable is of the unstructured mesh in a .vtkhdf."""


class Source(Section):
    path: v.NonEmptyText
    """The file, and the array in it: FILE:/NAME, or FILE.npy."""
    steps: Annotated[v.NonEmptyText, v.AlsoAccepts(("integer",))] | None = None
    """A dimension's name or number. Each of its indices becomes a step. Default: one step."""
    engine: v.SourceEngine | None = None
    """`sst` for a live ADIOS2 stream; or the file's format. Default: as its contents say."""
    decode: v.Switch = True
    """Packing, fill values and times of netCDF and Zarr are decoded, as by xarray."""
    after: v.Names = []
    """The tasks that make the file. It is checked and read when they have ended well."""
    preload: v.Switch = False
    """All steps are staged before the tasks that read them start."""
    parameters: dict[v.NonEmptyText, v.Text] = {}
    """For ADIOS2's engine."""
    timeout: v.Duration = 600.0
    """How long the writer of a live stream is waited for."""

    @model_validator(mode="after")
    def _keys_fit(self) -> "Source":
        if self.is_adios and self.steps:
            raise ValueError("an ADIOS2 source has its writer's steps. Remove `steps`.")
        if self.parameters and not self.is_adios:
            raise ValueError("`parameters` are for ADIOS2. Remove them, or set `engine`.")
        if self.is_live and (self.after or self.preload):
            key = "after" if self.after else "preload"
            raise ValueError(f"a live stream is read while its writer runs. Remove `{key}`.")
        return self

    @property
    def is_adios(self) -> bool:
        if self.engine:
            return self.engine in ("bp", "sst")
        return bool(re.search(r"\.bp[345]?/?(:|$)", self.path))

    @property
    def is_live(self) -> bool:
        return self.engine == "sst"

    @property
    def is_stream(self) -> bool:
        return self.is_adios or self.steps is not None

    def split(self) -> tuple[Path, str]:
        """The file, and the array in it if one is named. Either may have colons of its own."""
        text = self.path
        cuts = [len(text), *(at for at, letter in enumerate(text) if letter == ":")]
        existing = (at for at in cuts if not self.is_live and os.access(text[:at], os.F_OK))
        cut = next(existing, text.rfind(":/") if ":/" in text else cuts[-1])
        return Path(text[:cut]), text[cut + 1 :]


class Data(Section):
    queue: v.Count = 4
    """How many steps the writer may be ahead of a reader."""
    when_full: v.WhenFull = "block"
    """Whether a full queue holds the writer back, or makes the reader skip a step."""
    keep: v.Keep | None = None
    """`all` keeps released steps until the run ends; a number keeps so many of the newest."""
    archive: Annotated[Archive, v.PATH_ALONE, v.AlsoAccepts(("string",))] | None = None
    """Where the steps are saved: a path, or a mapping with `path` and options."""
    policy: v.Policy | None = None
    """Overrides `staging.policy` for this variable."""
    source: Annotated[Source, v.PATH_ALONE, v.AlsoAccepts(("string",))] | None = None
    """A file or stream that is staged: FILE:/NAME, or its `path` with further keys."""
    external: v.Switch = False
    """The writer is outside the workflow."""
    hdf5: v.Hdf5Mode | None = None
    """The name is a pattern of HDF5 files, which go to `memory`, to a `file`, or to `both`."""
    folder: v.NonEmptyText | None = None
    """The folder from which these files are named. Default: as a rule, their writers' `cwd`."""
    ready: v.Ready | None = None
    """Opens of these files wait for each `close` (the default), or for their writer's `end`."""
    shallow: v.Switch | None = None
    """Sets `shallow` for all datasets of these files that `datasets` does not name."""
    datasets: dict[str, Annotated[Dataset, v.AlsoAccepts(("string",))]] | None = None
    """Options for the datasets of these files, by patterns of their paths."""


class Staging(Section):
    service: v.Folder | None = None
    """The folder of a persistent service, which is used or started. The data outlives the run."""
    policy: v.Policy = "sahr"
    """Where a block changes layout."""
    memory: v.Size | None = None
    """The bound on staged data in memory. Default: a quarter of the host's or cgroup's limit."""
    spill: v.Spill = True
    """Where blocks go past that bound: true for the run's folder, another folder, or false."""
    spill_limit: v.Size | None = None
    """The bound on spilled data. Default: nine tenths of the free space there."""
    gpu_memory: v.SizeOrZero = 0
    """How much of each GPU is taken for blocks that are put from it. With 0 they go to the host."""
    plugins: v.Paths = []
    """Python files that define reorganizations."""
    kernels: v.Kernels = "native"
    """The copy kernels of the staging server."""
    threads: v.ThreadCount | None = None
    """How many threads the server converts with. Default: one for every four cores, up to 8."""
    movers: v.MoverCount | None = None
    """How many MPI ranks of a server move data between hosts. Default: by its ranks and cores."""
    servers: v.ThreadCount = 1
    """How many servers each host that keeps data has."""
    nodes: v.RankCount | None = None
    """How many hosts are set aside to keep the data. Default: it stays on its writer's host."""
    hosts: v.Hosts | None = None
    """The hosts that are set aside to keep the data."""
    topology: v.Topology = {}
    """The rack or switch of each host. Writers prefer the staging hosts of their own."""
    interface: v.NonEmptyText | None = None
    """The network interface on which the servers listen, such as ib0."""
    silence: v.Silence = float(DEFAULT_SILENCE_SECONDS)
    """After how long a host that shows no sign of life is taken to have failed."""


class Workflow(Section):
    """A hetstage workflow."""

    model_config = ConfigDict(json_schema_extra={"patternProperties": {"^x-": {}}})

    version: Annotated[Literal["1"], v.AlsoAccepts(("integer",))] = "1"
    """The version of this file format."""
    name: Annotated[str, Field(min_length=1, max_length=200)] = "workflow"
    """Names the run's folder. Default: from the file's name, or its folder's."""
    params: dict[str, Annotated[v.Text, v.AlsoAccepts(("null",))]] = {}
    """Values for $name and ${name}, which `--set name=value` overrides."""
    launcher: v.Launcher = "auto"
    """What starts the MPI jobs. `auto` is srun inside a Slurm allocation, and mpiexec elsewhere."""
    hosts: v.CountedHosts | None = None
    """The run's hosts, each as HOST, HOST:CPUS or HOST:CPUS:GPUS. `--hosts` overrides it."""
    staging: Staging = Staging()
    """The staging servers."""
    tasks: Annotated[dict[v.TaskName, Task], Field(min_length=1)]
    """The programs to run, each as its own MPI job."""
    loops: dict[v.TaskName, Loop] = {}
    """Tasks that take turns."""
    data: dict[v.VariableName, Data] = {}
    """Options for variables."""

    def model_copy(
        self, *, update: Mapping[str, Any] | None = None, deep: bool = False
    ) -> "Workflow":
        copy = super().model_copy(update=update, deep=deep)
        for cached in "_writers", "_patterns":
            vars(copy).pop(cached, None)
        return copy

    def writers(self, variable: str) -> list[str]:
        return self._writers.get(variable, [])

    def patterns(self) -> list[str]:
        """The names in `data` that are patterns of HDF5 files."""
        return self._patterns

    @cached_property
    def _writers(self) -> dict[str, list[str]]:
        writers: dict[str, list[str]] = {}
        for name, task in self.tasks.items():
            for variable in task.writes:
                writers.setdefault(variable, []).append(name)
        return writers

    @cached_property
    def _patterns(self) -> list[str]:
        return [name for name, data in self.data.items() if data.hdf5]

    def variables(self) -> list[str]:
        """The variables that a task, a source or an outside program writes."""
        written = [name for task in self.tasks.values() for name in task.writes]
        given = [name for name, data in self.data.items() if data.source or data.external]
        return list(dict.fromkeys([*given, *written]))


def check_version(root: Node) -> None:
    """Call it first, as a later format may have other keys. Raises `DiagnosticError`."""
    given = root.entries.get("version")
    if given and re.fullmatch(r"[2-9]|[1-9]\d+", str(given.value)):
        cause = f"the file is of format {given.value!s:.20}, and this hetstage reads format 1"
        raise DiagnosticError(Diagnostic(given.line, f"{cause}. Upgrade hetstage."))


def validate(tree: Any) -> Workflow:
    """Raises `DiagnosticError`."""
    try:
        return Workflow.model_validate(tree)
    except ValidationError as error:
        raise DiagnosticError(*_diagnostics(error.errors())) from None


_SECTION_PLACES: dict[type[Section], str] = {
    Workflow: "at the top level",
    Task: "under a task",
    Data: "under `data: NAME:`",
    Source: "under `data: NAME: source:`",
    Staging: "under `staging`",
    Loop: "under `loops: NAME:`",
    Archive: "under `data: NAME: archive:`",
    Read: "under a task's `reads: NAME:`",
}

_EXPECTED = {
    "int": "a whole number",
    "bool": "true or false",
    "float": "a number",
    "string": "a single value, quoted if it has a colon or brackets",
    "list": "a list, as [a, b]",
    "dict": "a mapping, as {key: value}",
    "model": "a mapping, as {key: value}",
}


def _section_at(location: Location) -> type[Section]:
    match location:
        case ("tasks", _, "reads", _):
            return Read
        case ("tasks", _, "writes", _):
            return Write
        case ("tasks", _):
            return Task
        case ("data", _, "source"):
            return Source
        case ("data", _, "datasets", _):
            return Dataset
        case ("data", _, "archive"):
            return Archive
        case ("data", _):
            return Data
        case ("loops", _):
            return Loop
        case ("staging",):
            return Staging
    return Workflow


def _dotted(location: Location) -> str:
    return ".".join(str(part) for part in location) or "the workflow"


def _diagnostics(errors: list[ErrorDetails]) -> Iterator[Diagnostic]:
    # A misspelt key is one error, though it also leaves the right key missing.
    misspelt = {
        (*e["loc"][:-1], closest_match(str(e["loc"][-1]), _section_at(e["loc"][:-1]).model_fields))
        for e in errors
        if e["type"] == "extra_forbidden"
    }
    for error in errors:
        location = error["loc"]
        if location[-1:] == ("[key]",):
            yield Diagnostic(location[:-1], _value_error(location[:-2], error))
        elif error["type"] == "extra_forbidden":
            yield Diagnostic(location, _unknown_key(location[:-1], str(location[-1])))
        elif error["type"] != "missing":
            yield Diagnostic(location, _value_error(location, error))
        elif location not in misspelt:
            yield Diagnostic(location, f"{_dotted(location[:-1])} has no `{location[-1]}`. Add it.")


def _unknown_key(parent: Location, key: str) -> str:
    section = _section_at(parent)
    homes = [home for other, home in _SECTION_PLACES.items() if key in other.model_fields]
    if homes and not closest_match(key, section.model_fields):
        remedy = f"It belongs {' or '.join(homes)}."
    elif re.search(r"[:=]", key):
        remedy = "Write `key: value`, with a space after the colon."
    else:
        remedy = suggest(key, section.model_fields)
        if not parent and not closest_match(key, section.model_fields):
            remedy += f" If it only holds anchors, name it 'x-{key}'."
    return f"unknown key {key!r} in {_dotted(parent)}. {remedy}"


def _value_error(location: Location, error: ErrorDetails) -> str:
    where, kind, given = _dotted(location), error["type"], error["input"]
    context = error.get("ctx", {})
    if kind == "value_error":
        return f"{where}: {context['error']}"
    shown = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(given))
    cause = f"{where} is {shown or f'{given!r:.80}'}"
    if kind == "literal_error":
        choices = re.findall(r"'(\w+)'", context["expected"])
        return f"{cause}. {suggest(str(given), choices)}"
    if kind.endswith("too_short"):
        return f"{where} is empty. Fill it in."
    if kind == "string_type" and given is None and location[-2:-1] == ("env",):
        return f"{where} has no value. Write '' for empty text, and quote null or ~."
    if _section_at(location) is Task:
        return f"{cause}. Give the task its keys, such as `command:`, indented below its name."
    if kind.endswith(("_type", "_parsing")):
        return f"{cause}. It must be {_EXPECTED[kind.split('_')[0]]}."
    return f"{cause}. {re.sub('^(Input|String) should', 'It must', error['msg'])}."
