"""The tables of the exchange benchmark, and its targets."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from benchmarks import harness
from benchmarks.exchange.cases import GROUPS, Case
from benchmarks.harness import Target, at_least, at_most, duration

MEMCPY = "memcpy"
BESIDE_MEMCPY = ("blocks", "layouts")
#: What two runs of the same code can differ by.
NOISE = 1.05

#: For each group, the heading of its table, and whose best time hetstage's is compared with.
_TABLES = {
    "one-to-one": ("one to one", "ADIOS2", ("ssc", "sst")),
    "sweep": ("one to one, other sizes", "ADIOS2", ("ssc", "sst")),
    "round-trip": ("there and back", "MPI", ("mpi",)),
    "crossing": ("8 writers to 4 readers", "MPI", ("mpi",)),
    "short-runs": ("the same, across the last axis", "MPI", ("mpi",)),
    "crowded": ("4 writers to 2 readers on 2 cores", "MPI", ("mpi",)),
    "blocks": ("one get", harness.MEMCPY, (MEMCPY,)),
    "local-blocks": ("local blocks", "ADIOS2 SST", ("sst",)),
    "layouts": ("layouts and views", "", ()),
    "sums": ("a sum", "", ()),
}


@dataclass(frozen=True)
class Row:
    group: str
    case: Case
    language: str
    #: The seconds of a step, by the contender's name. In the group `idle`, shares of a core.
    figures: Mapping[str, float]
    labels: Mapping[str, str]

    def time_of(self, name: str) -> str:
        return duration(self.figures[name]) if name in self.figures else "failed"

    def ratio(self, over: Sequence[str], under: Sequence[str] = ("hetstage",)) -> float | None:
        """The best time of some contenders over that of others, if all of them have run."""
        if not over or not {*over, *under} <= self.figures.keys():
            return None
        return min(map(self.figures.get, over)) / min(map(self.figures.get, under))

    @property
    def speed(self) -> float | None:
        """hetstage's, over its group's peers'."""
        return self.ratio(_TABLES[self.group][2])


def has_cores(case: Case, cores: int) -> bool:
    """Whether each rank has one, unless the case is about their lack. Two ranks always run."""
    return bool(case.cores) or case.writers + case.readers <= max(cores, 2)


def print_all(rows: Sequence[Row], notes: Sequence[str], cores: int) -> None:
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "mpi4py", "h5py"))
    print(f"{harness.hardware()}; {packages}\n")
    for group in _TABLES:
        if of_group := [row for row in rows if row.group == group]:
            _print_table(sorted(of_group, key=lambda row: row.language == "C"))
    for note in notes:
        print(f"{note}\n")
    each = (target for row in rows if has_cores(row.case, cores) for target in _targets(row))
    if targets := [*_one_to_one_targets(rows), *filter(None, each)]:
        harness.print_targets(targets)


def _print_table(rows: Sequence[Row]) -> None:
    heading, peer, _ = _TABLES[rows[0].group]
    labels = {name: label for row in rows for name, label in row.labels.items()}
    if MEMCPY in rows[0].figures:
        labels[MEMCPY] = harness.MEMCPY
    columns = {
        heading: [row.case.title for row in rows],
        "from": [row.language for row in rows],
        **{label: [row.time_of(name) for row in rows] for name, label in labels.items()},
    }
    speeds = {
        f"speed over {peer}": [row.speed for row in rows],
        "over the other checkout": [row.ratio(["baseline"]) for row in rows],
    }
    for what, ratios in speeds.items():
        if any(ratios):
            columns[what] = [f"{ratio:.3g}x" if ratio else "" for ratio in ratios]
    harness.print_table(list(columns), zip(*columns.values(), strict=True))


def _one_to_one_targets(rows: Sequence[Row]) -> Iterator[Target]:
    """Only for a whole group."""
    for group in "one-to-one", "sweep":
        for language in "Python", "C":
            speeds = {r.case: r.speed for r in rows if (r.group, r.language) == (group, language)}
            if speeds.keys() == set(GROUPS[group]) and all(speeds.values()):
                what = f"{_TABLES[group][0]}, from {language}: speed over ADIOS2's"
                mean = statistics.geometric_mean(speeds.values())
                yield at_least(f"{what}, geometric mean", mean, 2)
                yield at_least(f"{what}, at worst", min(speeds.values()), 1)


def _targets(row: Row) -> Iterator[Target | None]:
    """None for those whose contenders have not run."""

    def time_over(whose: str, others: str, bound: float, ours: str = "hetstage") -> Target | None:
        ratio = row.ratio([ours], others.split())
        return ratio and at_most(f"{on}: time over {whose}", ratio, bound)

    def speed_over(whose: str, others: str, bound: float, ours: str = "hetstage") -> Target | None:
        ratio = row.ratio(others.split(), [ours])
        return ratio and at_least(f"{on}: speed over {whose}", ratio, bound)

    title, language = row.case.title, f"from {row.language}"
    if row.group == "idle":
        for who, share in row.figures.items():
            yield at_most(f"{who}, {language}: use of a core", 100 * share, 1, "%")
    elif row.group == "layouts":
        on = f"{title}, same layout"
        yield time_over("MPI's", "mpi", 1.5)
        on = f"{title}, C to F"
        yield time_over("our same layout's", "hetstage", 1.5, "hetstage-to-f")
        yield speed_over("the best peer's", "mpi-to-f h5py-to-f", 3, "hetstage-to-f")
        on = f"{title}, `reserve` + `view`"
        yield speed_over("MPI's", "mpi", 10, "view")
    elif row.group == "sums":
        on = f"{title}, sum over a view"
        yield time_over("a private array's", "sum-private", 1.2, "sum-view")
    else:
        on = f"{_TABLES[row.group][0]}, {title}, {language}"
        if row.group == "round-trip":
            yield time_over("MPI's", "mpi", 2)
        elif row.group == "crossing":
            smallest = row.case == GROUPS["crossing"][0]
            yield time_over("MPI's", "mpi", 1.5) if smallest else speed_over("MPI's", "mpi", 2)
        elif row.group == "blocks":
            yield time_over("memcpy's", MEMCPY, 2)
        elif row.group == "local-blocks":
            yield speed_over("ADIOS2 SST's", "sst", 1)
        elif row.group == "crowded":
            yield time_over("the other checkout's", "baseline", NOISE)
