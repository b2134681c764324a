"""What is moved, between how many ranks."""

from dataclasses import dataclass

from benchmarks.redistribution.pieces import Box, Variable


@dataclass(frozen=True)
class Case:
    writers: int
    readers: int
    variables: list[Variable]
    steps: int  # In a burst.
    queue: int

    @property
    def size_bytes(self) -> int:
        return sum(variable.size_bytes for variable in self.variables)

    @property
    def ranks(self) -> str:
        return f"{self.writers} to {self.readers}"


def grid_and_particles(writers: int, readers: int, points: int, steps: int) -> Case:
    """Each writer has so many points of a cubic grid, and as many particles of three floats."""
    import hetstage as hs  # ADIOS2's Python has none, and imports this package.

    total = points * writers
    cube = (round(total ** (1 / 3)),) * 3

    def blocks(ranks: int) -> list[Box]:
        return [hs.decompose(cube, ranks, rank) for rank in range(ranks)]

    def rows(ranks: int) -> list[Box]:
        return [(*hs.decompose((total,), ranks, rank), slice(0, 3)) for rank in range(ranks)]

    grid = Variable("grid", "u8", cube, blocks(writers), blocks(readers))
    particles = Variable("particles", "f4", (total, 3), rows(writers), rows(readers))
    return Case(writers, readers, [grid, particles], steps, queue=1)


def kibibytes(variables: int, steps: int) -> Case:
    """One writer and one reader, with so many variables of 1 KiB."""
    whole: list[Box] = [(slice(0, 128),)]
    arrays = [Variable(f"v{n}", "u8", (128,), whole, whole) for n in range(variables)]
    return Case(1, 1, arrays, steps, queue=32)
