"""Starting MPI, and failing on all ranks at once."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from hetstage.base.collective import failing_together
from hetstage.errors import HetstageError, MapReduceError

Value = TypeVar("Value")


def world() -> Any:
    """`MPI.COMM_WORLD`. If nothing has imported `mpi4py.MPI` yet, MPI is started to suit windows.

    Where it has no RDMA, Open MPI 4 makes them with its component `pt2pt`, which Debian turns off
    and which refuses `MPI_THREAD_MULTIPLE`.
    """
    import mpi4py

    is_first = "mpi4py.MPI" not in sys.modules
    if is_first:
        mpi4py.rc(initialize=False, finalize=True)
    from mpi4py import MPI

    if is_first and not MPI.Is_initialized():
        vendor, version = MPI.get_vendor()
        is_old = vendor == "Open MPI" and version < (5,)
        if is_old:
            os.environ.setdefault("OMPI_MCA_osc", "sm,pt2pt")
        MPI.Init_thread(MPI.THREAD_SERIALIZED if is_old else MPI.THREAD_MULTIPLE)
        MPI.COMM_WORLD.Set_errhandler(MPI.ERRORS_RETURN)
        MPI.COMM_SELF.Set_errhandler(MPI.ERRORS_RETURN)
        _check_launcher(MPI.COMM_WORLD.size)
    return MPI.COMM_WORLD


def _check_launcher(size: int) -> None:
    started = os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or "1"
    if size == 1 and started != "1":
        raise MapReduceError(
            f"MPI mismatch: {started} ranks were started, but each is alone in its world. Use the "
            "mpiexec of the MPI that mpi4py loads; `hetstage doctor` names it."
        )


@contextmanager
def job_step(comm: Any) -> Iterator[None]:
    """If the block raises on any rank, the others raise `MapReduceError`."""

    def as_job_error(error: BaseException) -> MapReduceError:
        if isinstance(error, HetstageError):
            return MapReduceError(str(error))
        return MapReduceError(f"rank {comm.rank} failed:\n{trace_of(error)}")

    with failing_together(comm, as_job_error):
        try:
            yield
        except HetstageError:
            raise
        except Exception as error:
            raise as_job_error(error) from error


def on_all(comm: Any, action: Callable[[], Value]) -> list[Value]:
    """What `action` returns on each rank."""
    with job_step(comm):
        value = action()
    return list(comm.allgather(value))


def on_root(comm: Any, action: Callable[[], Value]) -> Value:
    """Runs `action` on rank 0, and returns its result on all ranks."""
    with job_step(comm):
        value = action() if comm.rank == 0 else None
    return cast(Value, comm.bcast(value))


def trace_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error)).rstrip()
