"""Support for `dask.distributed`: running tasks near their data, and keeping that data staged."""

import socket
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import distributed
from dask.task_spec import DataNode, Task

from hetstage.analysis._stacks import Chunk

_installed: "weakref.WeakSet[distributed.Client]" = weakref.WeakSet()


class _Locality(distributed.SchedulerPlugin):
    """Makes the tasks that read chunks prefer the workers on the hosts that hold them.

    Annotations cannot: Dask drops them when it fuses tasks, as it does by default.
    """

    name = "hetstage-placement"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        self._addresses: dict[str, str] = {}  # From a host's name to Dask's address for it.
        scheduler.handlers["hetstage_host"] = self._note_host

    def _note_host(self, name: str, ip: str) -> None:
        self._addresses[name] = ip

    def update_graph(self, scheduler: Any, *, tasks: Iterable[Any], **_: Any) -> None:
        if len(scheduler.host_info) < 2:
            return
        for task in filter(None, map(scheduler.tasks.get, tasks)):
            if task.worker_restrictions or task.host_restrictions or task.resource_restrictions:
                continue
            hosts = Counter(host for host in _hosts_in(task.run_spec) if host in self._addresses)
            for host, _count in hosts.most_common(1):
                task.host_restrictions = {self._addresses[host]}
                task.loose_restrictions = True


class _HostRegistration(distributed.WorkerPlugin):
    name = "hetstage-introduction"
    idempotent = True

    async def setup(self, worker: Any) -> None:
        await worker.scheduler.hetstage_host(name=socket.gethostname(), ip=worker.ip)


def _hosts_in(node: object) -> Iterator[str]:
    if isinstance(node, DataNode) and isinstance(node.value, Chunk):
        yield node.value.host
    elif isinstance(node, Task | dict):  # A fused task has the others in a dict.
        for part in node.args if isinstance(node, Task) else node.values():
            yield from _hosts_in(part)


def _default_client() -> Any:
    with suppress(ValueError):
        return distributed.default_client()
    return None


def install_locality(client: Any = None) -> None:
    client = client or _default_client()
    if client and not client.asynchronous and client not in _installed:
        client.register_plugin(_Locality())
        client.register_plugin(_HostRegistration())
        _installed.add(client)


class FutureWatch:
    """Keeps an array's steps staged until the futures that are computed from it are done."""

    def __init__(self) -> None:
        self._unrelated = set(_pending(_default_client()))

    def hold_for_futures(self, source: object) -> None:
        """Call it as a graph is pickled, when its futures have just been made."""
        client = _default_client()
        if states := [s for key, s in _pending(client).items() if key not in self._unrelated]:
            client.loop.add_callback(_hold, source, states)


def _pending(client: Any) -> dict[Any, Any]:
    futures = client.futures.copy() if client else {}
    return {key: state for key, state in futures.items() if not state.done()}


async def _hold(source: object, states: list[Any]) -> None:
    for state in states:
        await state.wait()
