from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage._engine import device as device
from hetstage._engine import kernels as kernels

_Shape = tuple[int, ...]
_Arrays = NDArray[Any] | list[NDArray[Any]]

class Error(Exception):
    args: tuple[int, str]

class ElementType:
    def __init__(self, *, text: str, size_bytes: int, members: list[dict[str, Any]]) -> None: ...

class Form:
    def __init__(
        self,
        fortran: bool,
        axes: _Shape,
        soa: bool,
        field: str,
        plugin: str,
        digest: str,
        as_stored: bool = False,
    ) -> None: ...

class WorkQueue:
    def lacks_thread(self) -> bool: ...
    def take(self, has_worked: bool, /) -> int | None: ...

class AsyncCall:
    def cancel(self) -> None: ...
    def was_cancelled(self) -> bool: ...
    def check(self) -> None: ...
    def mark_seen(self) -> None: ...
    def mark_reported(self) -> None: ...

class Loan:
    def is_over(self) -> bool: ...
    def reclaim(self) -> None: ...

class Reservation:
    def array(self, dtype: np.dtype[Any], shape: _Shape, indexed: _Shape, /) -> NDArray[Any]: ...
    def commit(self, protect: bool, /) -> None: ...
    def abandon(self) -> None: ...

class Reading:
    def wait(self) -> tuple[str, _Shape, bool]: ...
    def origin(self) -> tuple[tuple[slice, ...], _Shape]: ...
    def copy_to(
        self, arrays: list[NDArray[Any]], transfer: device.Transfer | None = None, /
    ) -> None: ...
    def in_place(self, dtypes: list[np.dtype[Any]], /) -> list[NDArray[Any]] | None: ...
    def end(self) -> None: ...

class Client:
    def __init__(
        self,
        address: bytes,
        directory: bytes,
        tcp: bool,
        is_brief: bool,
        timeout: float | None,
        /,
        **hello: str | int,
    ) -> None: ...
    def server(self) -> int: ...
    def lend(
        self,
        name: str,
        step: int,
        type: ElementType,
        shape: _Shape | None,
        corner: _Shape,
        arrays: _Arrays | tuple[_Arrays, device.Transfer],
        attrs: str,
        patience: int,
        timeout: float | None,
        /,
    ) -> Loan: ...
    def set_alone_probe(self, probe: Callable[[], bool], /) -> None: ...
    def await_async(self, reading: Reading, future: object, /) -> None: ...
    def plugins(self) -> dict[str, bytes]: ...
    def put(
        self,
        name: str,
        step: int,
        type: ElementType,
        shape: _Shape | None,
        corner: _Shape,
        arrays: _Arrays | tuple[_Arrays, device.Transfer],
        attrs: str,
        patience: int,
        timeout: float | None,
        /,
    ) -> None: ...
    def put_async(
        self,
        name: str,
        step: int,
        type: ElementType,
        shape: _Shape | None,
        corner: _Shape,
        arrays: _Arrays | tuple[_Arrays, device.Transfer],
        attrs: str,
        patience: int,
        timeout: float | None,
        future: object,
        /,
    ) -> None: ...
    def reserve(
        self,
        name: str,
        step: int,
        type: ElementType,
        shape: _Shape | None,
        corner: _Shape,
        extents: _Shape,
        order: _Shape,
        attrs: str,
        patience: int,
        timeout: float | None,
        /,
    ) -> Reservation: ...
    def begin_step(self, step: int, names: list[str] | None, /) -> None: ...
    def end_step(self, abort: bool, /) -> None: ...
    def get(
        self,
        name: str,
        step: int,
        box: object,
        patience: int,
        timeout: float | None,
        target_for: Callable[[str, _Shape, Any], NDArray[Any]],
        out: object,
        /,
    ) -> NDArray[Any]: ...
    def start_get(
        self,
        name: str,
        step: int,
        box: object,
        halo: _Shape,
        periodic: _Shape,
        all_periodic: bool,
        form: Form,
        view: bool,
        patience: int,
        timeout: float | None,
        /,
    ) -> Reading: ...
    def next(
        self, names: list[str], after: int, latest: bool, patience: int, timeout: float | None, /
    ) -> int | None: ...
    def describe(
        self, name: str, step: int, patience: int, timeout: float | None, /
    ) -> dict[str, Any]: ...
    def close(self, failure: str, /) -> None: ...
    # These take the members of a request of csrc/wire/messages.hpp, and return those of its reply.
    def latest(self, **members: Any) -> Any: ...
    def release(self, **members: Any) -> Any: ...
    def finish(self, **members: Any) -> Any: ...
    def delete(self, **members: Any) -> Any: ...
    def variables(self, **members: Any) -> Any: ...
    def inspect(self, **members: Any) -> Any: ...
    def declare(self, **members: Any) -> Any: ...
    def task_started(self, **members: Any) -> Any: ...
    def task_paused(self, **members: Any) -> Any: ...
    def rank_ended(self, **members: Any) -> Any: ...
    def keep(self, **members: Any) -> Any: ...
    def forget(self, **members: Any) -> Any: ...
    def save(self, **members: Any) -> Any: ...
    def watch_files(self, **members: Any) -> Any: ...

def decompose(shape: _Shape, parts: int, index: int, /) -> tuple[slice, ...]: ...
def fail_at_exit() -> None: ...
def index_text(box: object, /) -> str: ...
def read_address_file(folder: bytes, /) -> bytes: ...
def link(folder: bytes, service: bytes, run: str, /) -> None: ...
def publish(folder: bytes, directory: dict[str, Any], /) -> None: ...

class Doors:
    def __init__(self, endpoint: str, interface: str, /) -> None: ...
    def port(self) -> int: ...

class Carrier:
    def take(
        self, seconds: float, /
    ) -> list[tuple[int, int, int, bool, memoryview, bool]] | None: ...
    def finish(self, transfer: int, /) -> None: ...
    def fail(self, failure: str, /) -> None: ...
    def close(self) -> None: ...

class Server:
    def __init__(
        self,
        settings: dict[str, Any],
        directory: dict[str, Any],
        number: int,
        doors: Doors,
        carrier: Carrier,
        backend: object,
        plugins: Sequence[dict[str, str | bytes]],
        runner: Callable[..., tuple[ElementType, NDArray[Any]]],
        /,
    ) -> None: ...
    def run(self, stop_fd: int, awaits_owner: bool, /) -> str | None: ...
