"""The public `Stage`: the client's, with the calls that need `analysis`, which they load."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hetstage import stage
from hetstage.arrays.arguments import check_timeout
from hetstage.client.identity import Address, join
from hetstage.stage import Attrs

if TYPE_CHECKING:
    import dask.array
    import xarray


def connect(
    address: Address | None = None,
    *,
    comm: Any = None,
    timeout: float | None = 10,
    tcp: bool = False,
) -> "Stage":
    """Connect to the nearest server of a staging service.

    Args:
        address: A service's address, or the folder of a run. In a task, leave it out.
        comm: An mpi4py communicator. The call is then collective: one rank reads where the servers
            are, for all. Outside a workflow, it also makes the ranks one program to the service.
        timeout: Seconds to wait for a service to appear in the folder.
        tcp: Use TCP even if this host has a server. It is used anyway if it has none.
    """
    return Stage(join(address, comm, check_timeout(timeout), tcp), comm)


class Stage(stage.Stage):
    """A connection to a staging service, from `connect`. Thread-safe.

    Calls that wait take a `timeout` in seconds: None waits for as long as there is hope, and 0
    polls. Waits release the GIL, use no CPU and yield to Ctrl-C.
    """

    def to_dask(
        self, name: str, step: int | Iterable[int] | None = None, *, timeout: float | None = None
    ) -> "dask.array.Array":
        """A lazy array whose chunks follow the blocks. Its steps stay for as long as it lives.

        Args:
            step: One; or several, which are stacked on a first axis. Each is awaited, for up to
                `timeout`. By default, all that are complete just now.
        """
        from hetstage.analysis import _arrays

        return _arrays.to_dask(self, name, step, timeout)

    def to_xarray(
        self,
        names: str | Iterable[str] | None = None,
        step: int | Iterable[int] | None = None,
        *,
        timeout: float | None = None,
    ) -> "xarray.Dataset":
        """Like `to_dask` for several variables, or all, with their dims, attrs and step numbers."""
        from hetstage.analysis import _datasets

        return _datasets.to_xarray(self, names, step, timeout)

    def store(
        self,
        name: str,
        dask_array: Any,
        step: int = 0,
        *,
        attrs: Attrs | None = None,
        timeout: float | None = None,
    ) -> None:
        """Compute a Dask array or a DataArray. Each chunk is put by the worker that has made it."""
        from hetstage.analysis import _arrays

        _arrays.store(self, name, dask_array, step, attrs, timeout)
