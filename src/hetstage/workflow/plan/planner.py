"""A workflow as jobs to launch, and as what the staging server must know of them."""

import functools
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hetstage.archives.formats import format_of
from hetstage.errors import WorkflowError
from hetstage.programs.mpiexec import HOST_MEMORY_ONLY, OPEN_MPI
from hetstage.programs.program import Program
from hetstage.service.control import (
    FilePlan,
    FileReaderPlan,
    ReaderPlan,
    TaskPlan,
    VariablePlan,
    WriterPlan,
)
from hetstage.service.group import WORKING_FOLDER
from hetstage.workflow.plan import dask_cluster, hdf5_connector
from hetstage.workflow.plan.allocation import find_allocation, is_here
from hetstage.workflow.plan.commands import find_program
from hetstage.workflow.plan.movers import mover_hosts
from hetstage.workflow.plan.mpi_launcher import JobRequest, MpiLauncher, choose_launcher
from hetstage.workflow.plan.placement import Placement, Slot, place
from hetstage.workflow.plan.preloads import task_environment
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.plan.supervisor import Job
from hetstage.workflow.spec import file_patterns as files
from hetstage.workflow.spec import source_order
from hetstage.workflow.spec.schema import Data, Read, Staging, Task, Workflow, Write
from hetstage.workflow.spec.task_order import TaskOrder
from hetstage.workflow.spec.values import ARCHIVER_PREFIX, SERVER_JOB, SOURCE_PREFIX


@dataclass(frozen=True)
class Plan:
    #: The workflow's tasks, a writer for each source, and an archiver for each archived variable.
    tasks: dict[str, Task]
    jobs: list[Job]
    variables: list[VariablePlan]
    #: The file of each archived variable.
    archives: dict[str, Path]
    #: It has slots for all of `tasks`.
    placement: Placement
    files: list[FilePlan]

    def task_plans(self) -> list[TaskPlan]:
        return [
            TaskPlan(
                job.name, job.ranks, list(job.after), job.loop or "", job.is_rewound, job.seat_group
            )
            for job in self.jobs
        ]


def make_plan(workflow: Workflow, folder: RunFolder) -> Plan:
    archives = {n: folder.path / x.archive.path for n, x in workflow.data.items() if x.archive}
    archivers = _archivers(workflow, folder, archives)
    own = _source_tasks(workflow, folder)
    for name in workflow.data:
        if name in archives:
            own[_builtin_name(ARCHIVER_PREFIX, name)] = archivers[name]
    tasks = workflow.tasks | own
    variables = _variables(workflow, tasks)
    placement = place(workflow, find_allocation(workflow))
    # Archivers may share a file, and so they share a host.
    slot = Slot(next(filter(is_here, placement.servers), placement.servers[placement.stores[0]]))
    slots = {name: [slot] * task.ranks for name, task in own.items()}
    placement = replace(placement, slots=placement.slots | slots)
    streams = list(_file_plans(workflow, tasks))
    jobs = _jobs(workflow, tasks, variables, streams)
    return Plan(tasks, jobs, variables, archives, placement, streams)


def task_program(task: Task, workflow: Workflow) -> Program:
    """The program of a task in one iteration. Raises `WorkflowError`."""
    program = find_program(task.command, Path(task.cwd), task.env)
    program = replace(program, env=task_environment(task, program))
    program = replace(
        program, env={**program.env, **hdf5_connector.environment(task, workflow, program)}
    )
    if task.coarrays:
        program = replace(program, usual_mpi=OPEN_MPI)
    if task.dask:
        return dask_cluster.wrap(program, task.ranks, task.threads, workflow.staging.interface)
    return program


def task_request(name: str, task: Task, placement: Placement, seat: int = 0) -> JobRequest:
    slots = placement.slots_of(name, seat)
    hosts, gpus = [slot.host for slot in slots], [slot.gpus for slot in slots if task.gpus]
    cpus = 0 if name.startswith((ARCHIVER_PREFIX, SOURCE_PREFIX)) else task.cpus
    return JobRequest(name, hosts, cpus, gpus, task.launcher_args)


def first_launcher(name: str, task: Task, placement: Placement) -> MpiLauncher:
    """The launcher of a task's first job, as known before the run. Raises `WorkflowError`."""
    task = task.at(0)
    program: Program | None
    try:
        program = find_program(task.command, Path(task.cwd), task.env)
    except WorkflowError:  # An earlier task makes it.
        program = None
    return choose_launcher(task_request(name, task, placement), program, placement.allocation)


def group_launcher(staging: Staging, placement: Placement) -> MpiLauncher | None:
    """The servers' launcher, or `None` for a single server here. Raises `WorkflowError`."""
    if len(placement.servers) == 1 and is_here(placement.servers[0]):
        return None
    python = Program([sys.executable], WORKING_FOLDER, {}, sys.executable)
    hosts = mover_hosts(staging, placement)
    request = JobRequest(SERVER_JOB, hosts, shares_gpus=staging.gpu_memory > 0)
    return choose_launcher(request, python, placement.allocation)


def _builtin_name(prefix: str, variable: str) -> str:
    return prefix + re.sub(r"[:%\s]", lambda match: quote(match[0]), variable)


def _builtin_task(folder: RunFolder, command: list[str], **uses: Any) -> Task:
    return Task.model_construct(
        command=["python", "-m", f"hetstage.workflow.jobs.{command[0]}", *command[1:]],
        cwd=str(folder.logs),  # Nothing there can shadow a module.
        env=HOST_MEMORY_ONLY,
        **uses,
    )


def _archivers(workflow: Workflow, folder: RunFolder, paths: dict[str, Path]) -> dict[str, Task]:
    """The archiver of each variable."""
    sharers = defaultdict(list)
    for name, path in paths.items():
        sharers[path.parent.resolve() / path.name].append(name)
    tasks = {}
    for number, (path, names) in enumerate(sharers.items()):
        archives = {name: archive for name in names if (archive := workflow.data[name].archive)}
        mesh = {name: archive.mesh for name, archive in archives.items() if archive.mesh}
        for name, archive in archives.items():
            settings = {
                "path": str(path),
                "name": name,
                "names": names,
                "lock": str(folder.archive_lock(number)),
                "id_file": str(folder.archive_id(name)),
                "compression": archive.compression or format_of(path).compressions[0],
                # A run that can be resumed must release no step before its archive has it.
                "batches": not workflow.staging.service,
                "mesh": mesh,
            }
            reads = {name: Read(every=archive.every, when_full="block")}
            command = ["archiver", json.dumps(settings)]
            tasks[name] = _builtin_task(folder, command, reads=reads, ranks=archive.ranks)
    return tasks


def _source_tasks(workflow: Workflow, folder: RunFolder) -> dict[str, Task]:
    tasks, order = {}, TaskOrder(workflow)
    for group in source_order.by_job(workflow):
        command, first = ["source_writer"], next(iter(group))
        for name, source in group.items():
            options = source.model_dump_json(exclude={"path"}, exclude_defaults=True)
            command += [name, options, source.path]
        writes, after = (
            dict.fromkeys(group, Write()),
            source_order.dependencies(workflow, order, first),
        )
        tasks[_builtin_name(SOURCE_PREFIX, first)] = _builtin_task(
            folder, command, writes=writes, after=after
        )
    return tasks


def _jobs(
    workflow: Workflow,
    tasks: dict[str, Task],
    variables: list[VariablePlan],
    streams: list[FilePlan],
) -> list[Job]:
    order = TaskOrder(workflow)
    writers = {variable.name: {w.task for w in variable.writers} for variable in variables}
    writers |= {stream.name: set(stream.writers) for stream in streams}
    archived = {
        name: workflow.writers(name) for name, data in workflow.data.items() if data.archive
    }
    everything = frozenset(workflow.tasks)

    @functools.cache
    def sources_of(reads: tuple[str, ...]) -> frozenset[str]:
        read = [v if v in writers else files.pattern_of(workflow, v) for v in reads]
        return frozenset(writer for variable in read if variable for writer in writers[variable])

    jobs = {}
    for name, task in tasks.items():
        sources = sources_of(tuple(task.reads))
        if name not in workflow.tasks:
            # The end of an external variable may never come, so a failed run stops its archiver.
            job = Job(name, task.ranks, tuple(task.after), sources, is_archiver=bool(sources))
            made = (source for v in task.writes if (source := workflow.data[v].source))
            needs = (other for source in made for other in source.after if other in workflow.tasks)
            jobs[name] = replace(job, needs=tuple(needs))
            continue
        after = order.dependencies(name)
        # A task that runs after a variable's writers finds its archive complete.
        archives = [
            _builtin_name(ARCHIVER_PREFIX, variable)
            for variable, its_writers in (archived.items() if after else ())
            if its_writers and all(order.precedes(writer, name) for writer in its_writers)
        ]
        after += [_builtin_name(SOURCE_PREFIX, v) for v in source_order.preloaded(workflow, task)]
        turn = order.turns.get(name)
        jobs[name] = Job(
            name,
            task.ranks,
            after=tuple(dict.fromkeys([*after, *archives])),
            needs=tuple(other for other in task.after if other in workflow.tasks),
            # One that declares nothing may read anything.
            sources=sources if task.reads or task.writes else everything,
            timeout=task.timeout,
            restarts=task.restarts,
            copy=order.copy_of(name),
            ensemble=task.ensemble,
            max_failures=task.max_failures,
            seat_group=(task.at_once and task.ensemble) or "",
            at_once=task.at_once or 0,
            loop=order.loop_of(name),
            iterations=workflow.loops[turn.loop].count if turn else 1,
            follows=tuple(order.loops[turn.loop][turn.position - 1]) if turn else (),
            leads=bool(turn and turn.position == 0),
        )
    return list((jobs | dict(_paced(jobs, tasks, variables, order))).values())


def _paced(
    jobs: dict[str, Job], tasks: dict[str, Task], variables: list[VariablePlan], order: TaskOrder
) -> Iterator[tuple[str, Job]]:
    """The archivers and sources of single copies with `at_once`, which must not all run at once."""
    for variable in variables:
        writers = [jobs[writer.task] for writer in variable.writers]
        readers = [jobs[reader.task] for reader in variable.readers]
        if len(writers) != 1:
            continue
        if (writer := writers[0]).seat_group:
            # Twice the copies' seats, as an archiver ends after its writer.
            seats = 2 * writer.at_once * len(tasks[writer.name].writes)
            seat_group = ARCHIVER_PREFIX + writer.seat_group
            for job in (reader for reader in readers if reader.is_archiver):
                yield (
                    job.name,
                    replace(job, starts_with=writer.name, seat_group=seat_group, at_once=seats),
                )
        elif writer.name.startswith(SOURCE_PREFIX) and len(readers) == 1 and readers[0].seat_group:
            # A source that its reader starts after is staged while the copies before it run.
            reader = readers[0]
            number = reader.copy[0] - reader.at_once * (writer.name in reader.after)
            if number >= 0 and len(tasks[writer.name].writes) == 1:
                first = order.ensembles[reader.seat_group][number]
                yield writer.name, replace(writer, starts_with=first, seat_group=reader.seat_group)


def _variables(workflow: Workflow, tasks: dict[str, Task]) -> list[VariablePlan]:
    options = defaultdict(Data, workflow.data)
    writers, readers = defaultdict(list), defaultdict(list)
    for name, task in tasks.items():
        for variable, write in task.writes.items():
            writers[variable].append(WriterPlan(name, _ranks(task, write)))
        for variable, read in task.reads.items():
            readers[variable].append(_reader(name, task, read, options[variable]))
    plans = []
    for name in workflow.variables():
        data = options[name]
        if data.hdf5:
            continue
        is_constant = bool(data.source and not data.source.is_stream) and len(writers[name]) == 1
        plans.append(
            VariablePlan(
                name=name,
                writers=writers[name],
                readers=readers[name],
                queue=data.queue,
                keep_all=data.keep == "all"
                or is_constant
                or bool(files.pattern_of(workflow, name)),
                policy=data.policy,
                external=data.external,
                keep_last=data.keep if isinstance(data.keep, int) else 0,
            )
        )
    return plans


def _file_plans(workflow: Workflow, tasks: dict[str, Task]) -> Iterator[FilePlan]:
    order = TaskOrder(workflow)
    for pattern in workflow.patterns():
        data, writers = workflow.data[pattern], files.writers(workflow, tasks, pattern)
        readers = []
        for name, task in tasks.items():
            if read := files.read_of(workflow, task, pattern):
                is_late = data.ready == "end" or all(
                    order.precedes(writer, name)
                    or order.take_turns(writer, name)
                    or (writer == name and name in order.turns)
                    for writer in writers
                )
                keeps = (is_late or task.restarts > 0) and not read.window
                reader = _reader(name, task, read, data)
                datasets = files.datasets_read(workflow, task, pattern)
                readers.append(FileReaderPlan(reader, is_late, keeps, datasets))
        yield FilePlan(
            name=pattern,
            glob=files.glob(workflow, pattern),
            root=files.root(workflow, pattern),
            writers=writers,
            readers=readers,
            queue=data.queue,
            keep_all=data.keep == "all",
            leaves_files=data.hdf5 != "memory",
            ready_at_end=data.ready == "end",
            needs_disk=any(own.hdf5 == "file" for own in (data.datasets or {}).values()),
        )


def _ranks(task: Task, use: Read | Write) -> list[int]:
    return sorted(set(use.ranks or ([dask_cluster.SCRIPT_RANK] if task.dask else [])))


def _reader(name: str, task: Task, read: Read, data: Data) -> ReaderPlan:
    return ReaderPlan(
        task=name,
        every=read.every,
        window=read.window or 0,
        latest=read.latest,
        ranks=_ranks(task, read),
        queue=read.queue or data.queue,
        drop=(read.when_full or data.when_full) == "drop",
        share=(read.share and task.ensemble) or "",
    )
