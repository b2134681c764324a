"""What is moved: the arrays of a step, and the ranks that write and read them."""

import enum
import math
import re
from dataclasses import dataclass, replace

Shape = tuple[int, ...]
Box = tuple[slice, ...]
ELEMENT_BYTES = 8
_UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


class Pattern(enum.Enum):
    STREAM = enum.auto()
    #: Each step has another length, which the reader learns from the transport.
    CHANGING = enum.auto()
    #: The reader answers each step with one of its own, for which the writer waits.
    ROUND_TRIP = enum.auto()
    #: The writer has finished its one step before the clock starts.
    READ_ONLY = enum.auto()


@dataclass(frozen=True)
class Case:
    """Writers have slabs across the first axis, and readers across `reader_axis`."""

    name: str
    title: str
    shape: Shape
    variables: int = 1
    writers: int = 1
    readers: int = 1
    reader_axis: int = 0
    pattern: Pattern = Pattern.STREAM
    #: The writer puts its array as blocks of this shape.
    block: Shape | None = None
    #: The writer puts its one axis as so many local blocks, and the reader gets them one by one.
    local_blocks: int = 0
    #: All processes are confined to so many cores.
    cores: int | None = None

    @property
    def size_bytes(self) -> int:
        return self.variables * math.prod(self.shape) * ELEMENT_BYTES

    @property
    def names(self) -> list[str]:
        return [f"u{index}" for index in range(self.variables)]

    @property
    def reply_names(self) -> list[str]:
        return [f"re_{name}" for name in self.names] if self.pattern is Pattern.ROUND_TRIP else []

    def slabs(self, of_writers: bool) -> list[Box]:
        axis, ranks = (0, self.writers) if of_writers else (self.reader_axis, self.readers)
        cuts = [self.shape[axis] * rank // ranks for rank in range(ranks + 1)]
        whole = [slice(0, extent) for extent in self.shape]
        return [(*whole[:axis], slice(*cuts[r : r + 2]), *whole[axis + 1 :]) for r in range(ranks)]

    def cuts(self) -> list[int]:
        """Where the local blocks start, and the last ends. They have 0.5 to 1.5 times the mean."""
        count, mean = self.local_blocks, self.shape[0] // max(self.local_blocks, 1)
        return [
            0,
            *(k * mean + k * k * 7919 % (mean // 2 + 1) for k in range(1, count)),
            self.shape[0],
        ]

    def tiny(self) -> "Case":
        """The like, for a run that only checks."""
        block = self.block and tuple(min(extent, 6) for extent in self.block)
        shape = tuple(min(extent, 12) for extent in self.shape)
        ranks = {"writers": min(self.writers, 2), "readers": min(self.readers, 2)}
        counts = {"variables": min(self.variables, 2), "local_blocks": min(self.local_blocks, 3)}
        return replace(self, shape=shape, block=block, **counts, **ranks)


def one_to_one(name: str) -> Case | None:
    """The case of a name such as `64KiB`, or `50x1KiB` for 50 variables."""
    if not (found := re.fullmatch(r"(?:([1-9]\d*)x)?([1-9]\d*)(B|KiB|MiB|GiB)", name)):
        return None
    variables, size = int(found[1] or 1), f"{found[2]} {found[3]}"
    elements = math.ceil(int(found[2]) * _UNITS[found[3]] / ELEMENT_BYTES)
    return Case(name, f"{variables} of {size}" if found[1] else size, (elements,), variables)


def _sizes(names: str) -> list[Case]:
    return [case for name in names.split() if (case := one_to_one(name))]


def _cubes(variables: int, edge: int, writers: int = 8, readers: int = 4) -> Case:
    name, title = f"{variables}x{edge}cubed", f"{variables} of {edge}³"
    return Case(name, title, (edge,) * 3, variables, writers, readers, reader_axis=1)


def _blocks(name: str, title: str, block: Shape) -> Case:
    return Case(name, title, (256,) * 3, pattern=Pattern.READ_ONLY, block=block)


def _local(kib: int) -> Case:
    shape = (1000 * kib * _UNITS["KiB"] // ELEMENT_BYTES,)
    return Case(f"local-{kib}KiB", f"1000 of about {kib} KiB", shape, local_blocks=1000)


def _grids(prefix: str, pattern: Pattern) -> list[Case]:
    titles = {"x".join(map(str, shape)): shape for shape in ((256, 512, 256), (250, 501, 263))}
    return [Case(prefix + title, title, shape, pattern=pattern) for title, shape in titles.items()]


GROUPS = {
    "one-to-one": [
        *_sizes("1KiB 64KiB 1MiB 16MiB 256MiB 50x1KiB 50x64KiB"),
        Case("changing", "32 to 96 KiB, changing", (12288,), pattern=Pattern.CHANGING),
    ],
    "sweep": _sizes("8B 6KiB 24KiB 200KiB 3MiB 70MiB 4x300B 12x10KiB 7x700KiB 400x2KiB"),
    "round-trip": [Case("1KiB-and-back", "1 KiB", (128,), pattern=Pattern.ROUND_TRIP)],
    "crossing": [_cubes(1, 32), _cubes(20, 64), _cubes(10, 128), _cubes(1, 512)],
    "short-runs": [
        replace(case, name=f"short-{case.name}", reader_axis=2)
        for case in (_cubes(1, 32), _cubes(10, 128))
    ],
    "crowded": [
        replace(case, name=f"crowded-{case.name}", cores=2)
        for case in (_cubes(1, 32, 4, 2), _cubes(2, 96, 4, 2))
    ],
    "blocks": [
        _blocks("cubes", "4096 cubes of 32 KiB", (16, 16, 16)),
        _blocks("runs", "4096 runs of 32 KiB", (1, 16, 256)),
    ],
    "local-blocks": [_local(1), _local(16), _local(128)],
    "layouts": _grids("", Pattern.STREAM),
    "sums": _grids("sum-", Pattern.READ_ONLY),
    "idle": [Case("waiting", "1 KiB", (128,))],
}
#: These run only if they are named, as they need 12 cores.
MANY_RANKS = ("crossing", "short-runs")
