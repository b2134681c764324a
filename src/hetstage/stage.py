"""The client: put and get the arrays of a staging service."""

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hetstage import _engine
from hetstage.arrays import labels
from hetstage.arrays.arguments import check_count, check_name, check_timeout, encode_attrs
from hetstage.arrays.device_array import DeviceArray, context_of
from hetstage.arrays.dtypes import dtype_of, element_type
from hetstage.arrays.layout import OrderLike, axis_order, empty, fitting, parse_order
from hetstage.arrays.plugins import Catalog
from hetstage.arrays.records import Data
from hetstage.arrays.unwrap import bare_array
from hetstage.client import blocks as _blocks
from hetstage.client import results, tables
from hetstage.client.aliasing import may_be_aliased
from hetstage.client.arrivals import Arrivals, MemberLoop, groups_of
from hetstage.client.block_lists import BlockInfo, list_blocks
from hetstage.client.engine_errors import translated, translating
from hetstage.client.futures import AsyncFuture
from hetstage.client.identity import Address, Joined, join
from hetstage.client.pending_puts import Loan, Outstanding
from hetstage.client.results import Request
from hetstage.client.tables import VariableInfo
from hetstage.errors import HetstageError, MissingData

__all__ = ["BlockInfo", "Loan", "Stage", "Step", "StepInfo", "VariableInfo", "connect"]

_AnyStage = TypeVar("_AnyStage", bound="Stage")
Attrs = Mapping[str, Any]
Shape = int | Sequence[int]


@dataclass(frozen=True)
class StepInfo:
    """What has been put of one step."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: dict[str, Any]
    blocks: list[tuple[slice, ...]]
    """The boxes of the blocks that show, oldest first."""
    complete: bool
    hosts: list[str]
    """Where each of the blocks is kept."""
    local: bool = False
    """Whether it has local blocks. They are described as joined, and `Stage.blocks` lists them."""

    def _repr_html_(self) -> str:
        facts = {"shape": self.shape, "dtype": self.dtype, "blocks": len(self.blocks)}
        attrs = [(f"attrs[{key!r}]", value) for key, value in self.attrs.items()]
        caption = "A complete step" if self.complete else "An incomplete step"
        return tables.table(caption, (), [*facts.items(), *attrs])


def connect(address: Address | None = None, timeout: float | None = 10) -> "Stage":
    """For the package's own programs. Users have `api.connect`."""
    return Stage(join(address, None, check_timeout(timeout), False), None)


def _is_clean_exit(error: BaseException | None) -> bool:
    return isinstance(error, SystemExit) and not error.code


class Stage(_engine.StageBase):
    """All calls of `hetstage.Stage` but those for Dask and xarray, which `api` adds."""

    # A method under `fast_path` runs in the engine, without a Python frame, when its arguments are
    # plain. Its body here takes all others.

    def __init__(self, joined: Joined, comm: Any) -> None:
        super().__init__(joined.client)
        self.address = joined.address
        self._ranks = joined.ranks
        self._identity = joined.identity
        self._comm = comm
        is_endpoint = self.address.startswith("@")
        self._absolute_address = self.address if is_endpoint else str(Path(self.address).absolute())
        self._companion: tuple[Any, Stage] | None = None  # See `analysis._staged.companion_of`.
        self._plugins = Catalog(joined.client.plugins())
        self._outstanding = Outstanding(joined.client)
        self._finalizer = weakref.finalize(self, self._outstanding.close_unasked)

    @_engine.fast_path
    def put(
        self,
        name: str,
        data: Data,
        step: int = 0,
        *,
        box: Any = None,
        shape: Shape | None = None,
        attrs: Attrs | None = None,
        borrow: bool = False,
        timeout: float | None = None,
    ) -> Loan | None:
        """Copy a block into staging. When this returns, the block is there whatever happens to you.

        Args:
            data: Any array-like with any strides, or a dict of arrays, for records. They may be
                tensors or CUDA arrays.
            box: Where the block goes, as slices. Without it, the block is the whole array.
            shape: Of the whole array. Without it, that ends where its farthest block does.
            attrs: JSON-like metadata for the step, merged with that of its other blocks.
            borrow: Copy nothing until a reader asks. The data dies with this process, and must
                stay as it is until the returned loan is reclaimed or dropped, or until `close`.
        """
        block = _blocks.describe(name, data, step, box, shape, attrs)
        try:
            if borrow:
                return self._outstanding.lend(block, timeout)
            self._client.put(block, timeout)
        except _engine.Error as error:
            raise translated(error, "put", name, step, box) from None
        return None

    def put_async(
        self,
        name: str,
        data: Data,
        step: int = 0,
        *,
        box: Any = None,
        shape: Shape | None = None,
        attrs: Attrs | None = None,
        timeout: float | None = None,
    ) -> Future[None]:
        """Start a `put`. Leave `data` as it is until the future is done.

        `close` waits for it, and raises its failure if nobody has looked at that.
        """
        block = _blocks.describe(name, data, step, box, shape, attrs)

        def begin(future: AsyncFuture[None]) -> None:
            with translating("put", name, step, box):
                self._client.put_async(block, timeout, future)

        def finish(call: _engine.AsyncCall) -> None:
            with translating("put", name, step, box):
                call.check()

        return AsyncFuture(finish, keep_alive=(self, block)).start(begin, is_put=True)

    def put_rows(
        self,
        name: str,
        rows: Data,
        step: int = 0,
        *,
        attrs: Attrs | None = None,
        timeout: float | None = None,
    ) -> None:
        """Put the rows of all ranks as one array, in rank order. Collective over `comm`."""
        if self._comm is None and self._ranks > 1:
            raise ValueError("put_rows needs the task's ranks. Connect with comm=MPI.COMM_WORLD.")
        box, shape = _blocks.stack_rows(rows, self._comm)
        self.put(name, rows, step, box=box, shape=shape, attrs=attrs, timeout=timeout)

    @contextmanager
    def reserve(
        self,
        name: str,
        step: int = 0,
        *,
        dtype: DTypeLike,
        shape: Shape | None = None,
        box: Any = None,
        layout: OrderLike = "C",
        attrs: Attrs | None = None,
        device: int | None = None,
        timeout: float | None = None,
    ) -> Iterator[Any]:
        """A block in staging memory to fill in place; like `np.empty`, it starts with anything.

        A clean exit from the `with` commits it, and an exception takes it back. Either way the
        array is then read-only, and a write to an earlier slice of it changes nothing in staging.

        With a `device`, it is a `DeviceArray` on that GPU, and the exit waits for the GPU's work.
        """
        dtype = np.dtype(dtype)
        if dtype.shape:
            raise TypeError(f"dtype {dtype} has axes of its own. Put them in the shape.")
        at = _engine.Placement(box, shape, None)
        order = axis_order(layout, len(at.block_shape))
        gpu = None if device is None else context_of(device)
        text = encode_attrs(attrs)
        try:
            place = self._client.reserve(name, step, dtype, at, order, text, timeout, gpu)
        except _engine.Error as error:
            raise translated(error, "reserve", name, step, box) from None
        array: Any = place.array(dtype, at.block_shape, at.indexed)
        if gpu:
            array = DeviceArray(array, gpu.device)
        control = object()  # It has as many references here as the array has.
        try:
            yield array
        except BaseException:
            place.abandon()
            raise
        finally:
            (array if gpu else array.flags).writeable = False
        # Protecting a large block takes longer than all else here, so only those who need it pay.
        references = sys.getrefcount(array) - sys.getrefcount(control)
        try:
            place.commit(may_be_aliased(array, references, sys._getframe(2)))
        except _engine.Error as error:
            raise translated(error, "reserve", name, step, box) from None
        if gpu:  # The commit may have moved it to a read-only mapping.
            array._stand_in = place.array(dtype, at.block_shape, at.indexed)

    @_engine.fast_path
    def step(self, step: int, names: str | Iterable[str] | None = None) -> "Step":
        """A `with` block whose puts of this step appear together at its clean exit, or not at all.

        The exit closes the step for this rank: in `names`, or in all that its task writes.
        """
        return Step(self, step, names)

    @_engine.fast_path
    def get(
        self,
        name: str,
        step: int = 0,
        *,
        box: Any = None,
        layout: OrderLike | None = None,
        out: NDArray[Any] | dict[str, NDArray[Any]] | None = None,
        field: str | None = None,
        halo: int | Sequence[int] = 0,
        periodic: bool | int | Sequence[int] = False,
        timeout: float | None = None,
        block: BlockInfo | int | None = None,
    ) -> Any:
        """Wait until a box of a step is there, and copy it into an array of your own.

        Args:
            box: Any NumPy basic index.
            layout: "C" (the default), "F", a tuple of axes from slowest to fastest, "soa" for a
                dict with an array for each field, or the name of a plugin.
            out: The array to fill and return, with any strides; a dict of them for "soa". It may
                be a tensor or a CUDA array.
            field: The one field of the records to get.
            halo: Elements to add on both sides of each slice: one width, or one for each axis.
            periodic: The axes on which the halo wraps around, or True for all. On others it stops
                at the array's ends.
            block: One that `blocks` has listed, or its position there. `box` then indexes that
                block. Without it, local blocks are joined along axis 0.
        """
        form = results.form_of(layout, field, out, self._plugins)
        request = Request("get", name, step, box, form, out, timeout, block)
        return request.collect(request.send(self._client, halo, periodic))

    def get_async(
        self,
        name: str,
        step: int = 0,
        *,
        box: Any = None,
        layout: OrderLike | None = None,
        out: NDArray[Any] | dict[str, NDArray[Any]] | None = None,
        field: str | None = None,
        halo: int | Sequence[int] = 0,
        periodic: bool | int | Sequence[int] = False,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Start a `get`. If the box is there already, releasing the step cannot take it away."""
        form = results.form_of(layout, field, out, self._plugins)
        request = Request("get_async", name, step, box, form, out, timeout)
        reading = request.send(self._client, halo, periodic)
        future = AsyncFuture(lambda call: request.collect(reading, call), keep_alive=self)
        return future.start(partial(self._client.await_async, reading), is_put=False)

    def view(
        self,
        name: str,
        step: int = 0,
        *,
        box: Any = None,
        layout: OrderLike | None = None,
        field: str | None = None,
        halo: int | Sequence[int] = 0,
        periodic: bool | int | Sequence[int] = False,
        device: int | None = None,
        timeout: float | None = None,
        block: BlockInfo | int | None = None,
    ) -> Any:
        """Like `get`, but read-only, and with no copy if one block or replica holds the box in that
        layout. Then, like a slice of a NumPy array, it may have gaps between its rows.

        It stays valid, and counts against `memory`, for as long as the array lives. With a
        `device`, it is a `DeviceArray` on that GPU: in place if the block is there, under
        `gpu_memory`.
        """
        if device is None:
            form = results.form_of(layout, field, None, self._plugins)
        else:
            form = results.gpu_view_form(layout, field, device, self._plugins)
        request = Request("view", name, step, box, form, None, timeout, block)
        return request.collect(request.send(self._client, halo, periodic))

    def steps(
        self, names: str | Iterable[str], latest: bool = False, *, timeout: float | None = None
    ) -> Iterator[int]:
        """The steps that are complete in all `names`, in order, until the writers have ended.

        Moving on releases the step before. With `latest`, each is the newest there is, and those
        between are skipped. `timeout` is for each step; after it, the iterator can be used again.
        """
        if isinstance(latest, str):
            meant = [*_engine.check_names(names), latest]
            raise TypeError(f"give several names as a list: steps({meant}).")
        return _engine.Steps(self, names, bool(latest), check_timeout(timeout))

    def arrivals(
        self,
        names: str | Iterable[str | Iterable[str]],
        batch: int | None = None,
        *,
        with_data: bool = False,
        collective: bool | None = None,
        timeout: float | None = None,
    ) -> Iterator[Any]:
        """`(name, step)` of whichever variable has its next step, until all writers have ended.

        Each variable is followed as by `steps`, and those that are ready take turns.

        Args:
            names: Names, or patterns with one `*`. An entry such as `("x*", "y*")` is followed
                together, and gives `(("x7", "y7"), step)`.
            batch: Yield lists of up to so many that are ready, at most one of each variable.
            with_data: Yield `(name, step, array)`. A batch's arrays take one exchange.
            collective: Needed with several ranks. If true, all ranks of the stage's `comm` iterate
                together and get the same. If false, each has its own order.
        """
        if batch is not None and not check_count("batch", batch):
            raise ValueError("batch is 0. Give a number of steps, or None for one at a time.")
        if collective and self._comm is None and self._ranks > 1:
            raise ValueError("a collective `arrivals` needs comm=MPI.COMM_WORLD in `connect`.")
        task, comm = str(self._identity.get("task", "")), self._comm if collective else None
        loop = MemberLoop(self, task, groups_of(names), comm)
        if collective is None and self._ranks > 1 and loop.has_choices:
            raise ValueError(
                "ranks can see arrivals in different orders. Pass collective=True if they work on "
                "each step together, as in a reduction, and otherwise collective=False."
            )
        return Arrivals(loop, batch, bool(with_data), check_timeout(timeout))

    def latest(self, name: str | Iterable[str]) -> int | None:
        """The newest step that is complete in one variable, or in all of several; or None.

        It waits for no writer. The step is held until the next call.
        """
        names = _engine.check_names(name)
        with translating(f"latest {', '.join(map(repr, names))}"):
            step: int | None = self._client.latest(names=names)["step"]
        return step

    def release(self, name: str, step: int) -> None:
        """Give up this step and all earlier ones, for this rank."""
        try:
            self._client.release(check_name(name), check_count("step", step))
        except _engine.Error as error:
            raise translated(error, "release", name, step) from None

    def finish(self, name: str) -> None:
        """Say that this rank puts no more of the variable, once its asynchronous puts are in."""
        self._ask(self._client.finish, "finish", name)

    def delete(self, name: str, step: int | None = None) -> None:
        """Free one step, or all. Arrays that have been handed out stay valid."""
        step = None if step is None else check_count("step", step)
        self._ask(self._client.delete, "delete", name, step=step)

    def variables(self) -> list[str]:
        """The names that have data now, sorted."""
        names: list[str] = self._ask(self._client.variables, "variables")["names"]
        return names

    def variable(self, name: str) -> VariableInfo:
        """The complete steps that the service holds of a variable now, its shape and its dtype."""
        held = self._ask(self._client.inspect, "variable", steps_of=check_name(name))["variables"]
        if not any(held[0][key] for key in ("steps_held", "steps_complete", "bytes_put")):
            raise MissingData(f"variable {name!r}: nobody has put it yet. See `variables()`.")
        return tables.variable_info(held[0])

    def info(self, name: str, step: int = 0, *, timeout: float | None = None) -> StepInfo:
        """Describe a step. A task waits for its first block; others do only with a `timeout`."""
        return self._describe(name, step, timeout, until_complete=False)[0]

    def blocks(self, name: str, step: int = 0, *, timeout: float | None = None) -> list[BlockInfo]:
        """The local blocks or ordinary puts of a step, by task, rank and index.

        It waits as `info` does, and then until the step is complete.
        """
        with translating("blocks of", name, step):
            return list_blocks(self._client, name, step, timeout)

    def stats(self) -> dict[str, int]:
        """The service's use of memory, disk and network, and its count of conversions."""
        stats: dict[str, int] = self._ask(self._client.inspect, "stats", stats_only=True)["stats"]
        return stats

    def close(self) -> None:
        """Finish asynchronous puts, reclaim all loans, and disconnect. Views stay valid.

        If a put has failed and nobody has looked at that, the stage leaves as failed, and raises.
        """
        self._companion = None
        if self._finalizer.detach():
            self._outstanding.close()

    def __enter__(self: _AnyStage) -> _AnyStage:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # Readers must not take a stream that was cut short for a whole one.
        if kind and not _is_clean_exit(error):
            self._outstanding.abandoned_step = None
            self._client.close(f"raised {kind.__name__}")
        self.close()

    def __repr__(self) -> str:
        return f"<hetstage.Stage at {self.address!r}{'' if self._finalizer.alive else ', closed'}>"

    def _repr_html_(self) -> str | None:
        try:
            status = self._ask(self._client.inspect, "display", details=True)
        except HetstageError:
            return None
        return tables.stage_table(self.address, status)

    def __reduce__(self) -> str:
        raise TypeError("a Stage cannot be pickled. Pass its .address, and connect there.")

    def _describe(
        self, name: str, step: int, timeout: float | None, until_complete: bool
    ) -> tuple[StepInfo, int]:
        """Also the number of elements that are in at least one block."""
        with translating("info on", name, step):
            found = self._client.describe(name, step, timeout, until_complete)
        info = StepInfo(
            found["shape"],
            dtype_of(found["type"]["text"]),
            labels.merged(found["attrs"]),
            [tuple(map(slice, *block)) for block in found["blocks"]],
            found["complete"],
            found["hosts"],
            found["is_local"],
        )
        return info, found["covered"]

    def _ask(self, request: Callable[..., Any], call: str, *name: str, **members: Any) -> Any:
        if name:
            members["name"] = check_name(name[0])
        with translating(call, members.get("name", ""), members.get("step")):
            return request(**members)


class Step(_engine.StepBase):
    """An open step, from `Stage.step`. Its calls are the stage's, without their `step`."""

    _stage: Stage

    @_engine.fast_path
    def put(self, name: str, data: Data, **options: Any) -> Loan | None:
        """See `Stage.put`. A borrowed block is copied at once."""
        return self._stage.put(self._included(name), data, self.number, **options)

    def put_async(self, name: str, data: Data, **options: Any) -> Future[None]:
        """See `Stage.put_async`. The step's end waits for it."""
        return self._stage.put_async(self._included(name), data, self.number, **options)

    def put_rows(self, name: str, rows: Data, **options: Any) -> None:
        """See `Stage.put_rows`."""
        self._stage.put_rows(self._included(name), rows, self.number, **options)

    @_engine.fast_path
    def put_block(
        self, name: str, data: Data, *, attrs: Attrs | None = None, timeout: float | None = None
    ) -> None:
        """Copy a local block: one with no place in a global array, such as a part of a mesh.

        A rank may put any number, of one dtype and number of axes. Each has its own `attrs`.
        """
        self._put_block(name, data, attrs, timeout, None)

    def _put_block(
        self,
        name: str,
        data: Data,
        attrs: Attrs | None,
        timeout: float | None,
        origin: tuple[str, int, int] | None,
    ) -> None:
        """`origin` is the task, rank and index to list it under, for a replay."""
        block = _blocks.describe(self._included(name), data, self.number, None, None, attrs)
        try:
            self._stage._client.put_block(block, timeout, origin)
        except _engine.Error as error:
            raise translated(error, "put_block", name, self.number) from None

    def reserve(self, name: str, **options: Any) -> AbstractContextManager[Any]:
        """See `Stage.reserve`. Its `with` block must end before the step's does."""
        return self._stage.reserve(self._included(name), self.number, **options)

    @_engine.fast_path
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, GeneratorExit):  # Nobody sees this one, or why it has come.
            self._stage._outstanding.abandoned_step = self.number
        self._end(kind is not None and not _is_clean_exit(error))


_engine.use_helpers(
    BlockInfo=BlockInfo,
    Step=Step,
    bare_array=bare_array,
    dtype_of=dtype_of,
    element_type=element_type,
    empty=empty,
    fitting=fitting,
    parse_order=parse_order,
    translated=translated,
    widening=results.widening,
)
