"""Jobs that check themselves. They share one MPI job, as starting it costs more than they do.

Usage: cases.py CASE... It works in the current folder, and writes `outcomes.json` there.
"""

import functools
import io
import json
import math
import os
import shutil
import socket
import sys
import time
import traceback
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from mapreduce.launching import lines_of, prose

import hetstage as hs
from hetstage import mapreduce as mr

#: Those that need several ranks, that are worth running on several, and all others.
TOGETHER, ANYWHERE, ALONE = [], [], []


def case(kind):
    return lambda function: kind.append(function.__name__) or function


def save(name, content):
    if comm.rank == 0:
        Path(name).write_bytes(content)
    comm.Barrier()
    return name


def check(result, expected):
    assert (result is None) == (comm.rank > 0)
    if result is not None and isinstance(expected, bytes):
        result.write(written := io.BytesIO())
        assert written.getvalue() == expected
    elif result is not None:
        assert list(result) == sorted(expected.items())
        assert len(result) == len(expected)


@contextmanager
def refused(*words, kind=mr.MapReduceError):
    try:
        yield
    except kind as error:
        assert all(word in str(error) for word in words), str(error)
    else:
        raise AssertionError(f"nothing raised {words}")


def words(line):
    return [(word, 1) for word in line.split()]


AWKWARD = [b"", b"no newline", b"dos\r\nlines\r\n\r\n", b"\xff\xfe bad \xc3(\n", b"\n\n", b"x"]
AWKWARD += [b"a " + b"long" * 5000 + b" record\nb\n" + b"last" * 3000]


@case(ANYWHERE)
def awkward_files_are_counted():
    texts = [*AWKWARD, prose(9000)]
    names = [save(f"nfs:{n} \udcff.txt", text) for n, text in enumerate(texts)]
    names += [names[1], save("marked", b"\xef\xbb\xbfx y")]
    result = mr.wordcount(names, task_size=3000, chunk_size=1000)
    check(result, lines_of(*texts, texts[1], b"x y"))


@case(ANYWHERE)
def nothing_gives_nothing():
    check(mr.wordcount(save("empty", b"")), {})


@case(ALONE)
def every_line_is_mapped_once_at_its_position_with_tasks_of_any_size():
    for text in [*AWKWARD[:-1], b"\nab\n\nabc\r\nabcdefgh\na\n"]:
        lines = text.splitlines(keepends=True)
        starts = np.cumsum([0, *map(len, lines)]).tolist()
        expected = {at: line.rstrip(b"\r\n") for at, line in zip(starts, lines, strict=False)}
        for size in 1, 2, 3, 5, 100:
            result = mr.run(
                mr.Text(save("lines", text)),
                lambda line, position: [(position.offset, line)],
                lambda _, values: b"+".join(values),
                keys=int,
                values=bytes,
                positions=True,
                task_size=size,
            )
            check(result, expected)


@case(ALONE)
def records_end_at_any_separator():
    name = save("fields", b"a,b;;a\r\n,")
    for separators, expected in [
        (b",;", {b"a": 1, b"b": 1, b"a\r\n": 1}),
        (b";", {b"a,b": 1, b"": 1, b"a\r\n,": 1}),
    ]:
        check(
            mr.run(mr.Text(name, separators), lambda r: [(r, None)], "count", task_size=2), expected
        )


@case(ANYWHERE)
def a_python_reducer_gets_all_values_in_order():
    text = b"".join(b"%d %d\n" % (n % 7 - 3, (n * 37) % 101 - 50) for n in range(900))
    expected = defaultdict(list)
    for line in text.splitlines():
        expected[int(line.split()[0])].append(int(line.split()[1]) / 2)
    result = mr.run(
        mr.Text(save("numbers", text)),
        lambda line: [(int(line.split()[0]), int(line.split()[1]) / 2)],
        lambda key, values: {"key": key, "all": values},
        keys=int,
        values=float,
        results="json",
        task_size=500,
    )
    check(result, {key: {"key": key, "all": sorted(values)} for key, values in expected.items()})


@case(ANYWHERE)
def keys_and_values_are_of_any_length():
    sizes = [0, 1, 15, 16, 127, 128, 70_000, 600_000]
    result = mr.run(
        mr.Text(save("sizes", b"".join(b"%d\n" % size for size in sizes * 2))),
        lambda line: [("é" * int(line), "v" * int(line))],
        lambda _, values: "".join(values),
        keys=str,
        values=str,
        associative=True,
        task_size=4,
        chunk_size="64KiB",
    )
    check(result, {"é" * size: "v" * 2 * size for size in sizes})


@case(ALONE)
def records_are_mapped_one_by_one_or_in_batches():
    rows = np.zeros(1000, [("cell", "i2"), ("name", "S3"), ("mass", "f4")])
    rows["cell"], rows["mass"] = np.arange(1000) % 9 - 4, np.arange(1000) / 4
    rows["name"] = [b"a", b"a\0b", b"", b"xyz"] * 250
    records = mr.Records(save("rows", rows.tobytes()), rows.dtype)
    job = functools.partial(mr.run, records, task_size=1000)
    by_cell = {cell: rows["mass"][rows["cell"] == cell].astype("f8") for cell in range(-4, 5)}
    for name, plain in {"sum": np.sum, "min": np.min, "max": np.max, "count": len}.items():
        expected = {cell: plain(masses) for cell, masses in by_cell.items()}
        types = {"keys": int, "values": float}
        check(job(lambda row: [(row["cell"], row["mass"])], name, **types), expected)
        check(job(lambda r: (r["cell"], r["mass"]), name, batch=True, **types), expected)
    result = job(lambda r: (r["cell"], r["mass"]), lambda _, v: v.mean(), batch=True, **types)
    cells, means = result.arrays()
    assert (cells.dtype, cells.tolist()) == ("i8", list(by_cell))
    assert means.tolist() == [masses.mean() for masses in by_cell.values()]
    twice = dict.fromkeys([b"a", b"a\0b", b"", b"xyz"], 500)
    check(job(lambda r: (r["name"], 2), batch=True), twice)
    check(job(lambda r: (r["name"].tolist(), [2] * len(r)), batch=True), twice)
    check(job(lambda r: None, batch=True), {})

    def moments(r):
        return [b"all"], [[len(r), r["mass"].sum(dtype="f8")]]

    add = {"reduce": lambda _, v: sum(v), "values": np.dtype("f8"), "associative": True}
    assert dict(job(moments, batch=True, **add))[b"all"].tolist() == [1000, 999 * 125]


@case(ALONE)
def extremes_of_floats_do_not_depend_on_the_order():
    for text in b"0 -0.0 1", b"1 -0.0 0", b"1 nan 0", b"nan -inf":
        numbers = mr.Text(save("floats", text), b" ")
        ((_, least),) = mr.run(numbers, lambda x: [(b"", float(x))], "min", values=float)
        assert math.isnan(least) if b"nan" in text else repr(least) == "-0.0"


@case(ANYWHERE)
def what_does_not_fit_in_memory_goes_through_scratch_files():
    text = b" ".join(b"%x" % (n * n % 300_007) * (1 + n % 5) for n in range(400_000))
    result = mr.wordcount(save("many", text), memory="4MiB", scratch="scratch")
    assert list(Path("scratch").iterdir()) == []
    assert result is None or result.spilled_bytes > len(text) // 2
    check(result, lines_of(text))


@case(TOGETHER)
def a_slow_rank_does_less_and_holds_nobody_up():
    """Rank 0, which keeps the counter, ends no task until the others have done all that it left."""
    lines, left = 30, 28

    def note(line):
        if comm.rank > 0:
            Path(f"done-{int(line)}").touch()
        while comm.rank == 0 and len(list(Path().glob("done-*"))) < left:
            time.sleep(0.01)
        return [(line, 1)]

    text = b"".join(b"%02d\n" % n for n in range(lines))
    result = mr.run(mr.Text(save("turns", text)), note, task_size=3)
    check(result, Counter(text.split()))
    assert result is None or result.tasks_by_rank[0] <= lines - left


@case(TOGETHER)
def no_rank_claims_ahead_what_another_could_start():
    def meet(line):
        Path(f"begun-{int(line)}").touch()
        while len(list(Path().glob("begun-*"))) < comm.size:
            time.sleep(0.01)

    name = save("one each", b"".join(b"%02d\n" % n for n in range(comm.size)))
    result = mr.run(mr.Text(name), meet, task_size=3)
    assert result is None or result.tasks_by_rank == [1] * comm.size


@case(TOGETHER)
def ranks_that_disagree_are_refused():
    with refused("different files"):
        mr.wordcount(f"file-{comm.rank}")
    with refused("different jobs"):
        mr.wordcount("file", task_size=1 + comm.rank)
    with refused("different jobs"):
        mr.run(mr.Text("file"), words, "max" if comm.rank else "sum")


@case(ANYWHERE)
def a_mapper_that_raises_ends_the_job_on_every_rank():
    def parse(line):
        return [(b"sum", int(line))]

    name = save("faulty", b"1\n" * 300 + b"one\n" + b"1\n" * 300)
    with refused("map failed at byte 600 of 'faulty'", "in parse", "int(line)", "ValueError"):
        mr.run(mr.Text(name), parse, task_size=70)
    with refused("reduce failed at the key b'one'", "ZeroDivisionError"):
        mr.run(mr.Text(name), words, lambda _, values: 1 // (len(values) - 1), task_size=70)


@case(ALONE)
def pairs_that_do_not_fit_the_job_are_refused():
    text = mr.Text(save("two", b"a\nb\n"))
    for pairs, cause in [
        ([("text", 1)], "keys=bytes"),
        ([(b"", 0.5)], "values=int"),
        ([(b"", 2**63)], "OverflowError"),
        ([(b"", 2**62)], "does not fit in 64 bits"),
        ((b"key", 1), "(key, value) tuples"),
    ]:
        with refused("map failed at byte", cause):
            mr.run(text, lambda _, pairs=pairs: pairs)
    for made, cause in [
        ((np.arange(2), np.ones(2)), "values=int"),
        ((np.arange(2), np.arange(3)), "shape"),
        ((np.array([2**63], "u8"), 1), "OverflowError"),
        ([1, 2], "(keys, values)"),
        ((0, np.arange(2)), "(keys, values)"),
    ]:
        with refused("the task that starts at byte 0 of 'two'", cause):
            mr.run(text, lambda _, made=made: made, keys=int, batch=True)
    for kind, cause, arguments in [
        (ValueError, "one of", {"reduce": "mean"}),
        (TypeError, "Write a function", {"values": str}),
        (TypeError, "bytes, str or int", {"keys": float}),
        (TypeError, "its own results", {"reduce": pow, "results": float, "associative": True}),
        (TypeError, "reduce='sum'", {"reduce": sum}),
        (ValueError, "4MiB", {"memory": 1000}),
        (ValueError, "1GiB", {"task_size": 2**30 + 1}),
        (ValueError, "1GiB", {"chunk_size": 2**30 + 1}),
        (TypeError, "tasksize", {"tasksize": 1}),
    ]:
        with refused(cause, kind=kind):
            mr.run(text, words, **arguments)
    with refused("more than 16777216 tasks", "at least 2"):
        mr.wordcount(save("long", bytes(2**24 + 1)), task_size=1)


@case(ALONE)
def faulty_files_are_refused():
    os.mkfifo("pipe")
    for name, cause in [
        ("absent", "No such file"),
        (".", "Name the files in it"),
        ("pipe", "no regular file"),
        ("/proc/self/status", "does not tell its size"),
        (save("wide", "two words".encode("utf-16")), "UTF-16"),
        (save("greek", "δύο λέξεις\r\n".encode("utf-16")), "UTF-16"),
    ]:
        with refused(repr(name), cause):
            mr.wordcount(name)
    with refused("no whole number of records"):
        mr.run(mr.Records(save("odd", b"123"), "u2"), words)
    with refused("has changed while it was read"):
        mr.run(
            mr.Text(save("shrinks", b"a\n" * 9)), lambda _: os.truncate("shrinks", 5), task_size=2
        )
    with refused("cannot write in", "odd"):
        mr.wordcount("odd", scratch="odd/scratch")


@case(ANYWHERE)
def every_element_of_a_staged_step_is_mapped_once():
    field = np.arange(6 * 7 * 5).reshape(6, 7, 5)
    with hs.connect(os.environ["SERVICE"]) as stage:
        name = f"u-{comm.bcast(os.getpid())}"
        if comm.rank == comm.size - 1:
            stage.put(name, -field[:4], box=np.s_[:4], shape=field.shape)
            for box in np.s_[3:], np.s_[:3, :4], np.s_[:5, 2:, :]:
                stage.put(name, np.asfortranarray(field[box]), box=box, shape=field.shape)
        comm.Barrier()
        step = mr.Staged(stage, name)
        expected = dict.fromkeys(range(field.size), 1)
        check(mr.run(step, lambda block: (block, 1), keys=int, batch=True, task_size=100), expected)

        def placed(element, position):
            assert (field[position.offset], position.source) == (element, name)
            return [(element, 1)]

        check(mr.run(step, placed, keys=int, positions=True, task_size=24), expected)


@case(ALONE)
def an_overlap_as_large_as_a_hole_counts_once():
    name = f"w-{os.getpid()}"
    with hs.connect(os.environ["SERVICE"]) as stage:
        for start, stop in (0, 3), (2, 4), (5, 6):
            stage.put(name, np.arange(start, stop), box=np.s_[start:stop])
    with hs.connect(os.environ["SERVICE"]) as stage:
        next(stage.steps(name, timeout=300))  # It is complete once its writer is known to be gone.
        result = mr.run(mr.Staged(stage, name), lambda x: [(x, 1)], keys=int)
    check(result, dict.fromkeys([0, 1, 2, 3, 5], 1))


@case(ALONE)
def a_staged_step_is_awaited_and_known_by_its_elements():
    with hs.connect(os.environ["SERVICE"]) as stage:
        name = f"v-{os.getpid()}"
        step = mr.Staged(stage, name, timeout=0.01)
        job = functools.partial(mr.run, step, lambda x: [(b"", x)], checkpoint="of-a-step")
        stage.put(name, [1, 2], box=np.s_[:2], shape=(3,))
        with refused(name, kind=hs.StageTimeout):
            job()
        stage.put(name, [3], box=np.s_[2:], shape=(3,))
        check(job(), {b"": 6})
        assert job().resumed_tasks == 2
        stage.put(name, [4], box=np.s_[2:], shape=(3,))
        with refused("other inputs"):
            job()


@case(ALONE)
def a_checkpoint_of_another_job_is_refused_and_kept():
    text = prose(500)
    job = functools.partial(mr.run, mr.Text(save("first", text)), checkpoint="kept", task_size=900)
    job(words)
    before = {path: path.read_bytes() for path in Path("kept").iterdir()}
    for cause, attempt in [
        ("other inputs", lambda: mr.wordcount(save("second", text), checkpoint="kept")),
        ("another mapper", lambda: job(lambda line: [(line, 1)])),
        ("another kind of reducer", lambda: job(words, "max")),
        ("other types", lambda: job(words, values=float)),
        ("another task_size", lambda: job(words, task_size=901)),
    ]:
        with refused("'" + str(Path("kept").absolute()), cause):
            attempt()
    written = Path("first").stat().st_mtime_ns
    for content, modified in (text, written + 1), (text[::-1], written):
        os.utime(save("first", content), ns=(modified, modified))
        with refused("other inputs"):
            job(words)
    assert before == {path: path.read_bytes() for path in Path("kept").iterdir()}

    os.utime(save("first", text), ns=(written, written))
    assert job(words).tasks_by_rank == [0]
    description = Path("kept/checkpoint.json")
    for content, cause in [
        (description.read_text().replace('"version": 1', '"version": 2'), "version 2"),
        ("[]", "damaged"),
    ]:
        description.write_text(content)
        with refused(cause):
            job(words)


@case(ALONE)
def a_change_between_the_samples_is_seen_but_a_copy_is_none():
    name = save("sampled", b"a " * 2_000_000)
    job = functools.partial(mr.wordcount, name, checkpoint="of-samples")
    job()
    before = Path(name).rename("original").stat()
    shutil.copy2("original", name)
    assert job().tasks_by_rank == [0]
    Path("original").replace(name)
    with Path(name).open("r+b") as file:
        os.pwrite(file.fileno(), b"b", 8000)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    with refused("other inputs"):
        job()


@case(ALONE)
def a_mended_mapper_goes_on_under_the_version_that_is_named():
    text = mr.Text(save("mended", b"1\n2\nx\n4\n"))
    job = functools.partial(mr.run, text, task_size=2, checkpoint="c", checkpoint_every=0)
    with refused("byte 4"):
        job(lambda line: [(b"", int(line))])
    version = json.loads(Path("c/checkpoint.json").read_text())["functions"]
    with refused(f"give version={version!r}"):
        job(lambda line: [(b"", int(line, 36))])
    result = job(lambda line: [(b"", int(line, 36))], version=version)
    assert (dict(result), result.resumed_tasks, result.tasks_by_rank) == ({b"": 40}, 2, [2])
    for other in "max", lambda _, values: len(values):  # The pairs that are stored are sums.
        with refused("another kind of reducer"):
            job(lambda line: [(b"", int(line, 36))], other, version=version)


@case(ALONE)
def damage_to_a_checkpoint_costs_only_time():
    import warnings

    text = prose(2000)
    job = functools.partial(mr.wordcount, save("sound", text), checkpoint="hurt", task_size=5000)
    job()
    for pattern in "*.run", "*.commit":
        for harm in (
            lambda data: data[:-1],
            lambda data: b"",
            lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:],
        ):
            (path,) = Path("hurt").glob(pattern)
            path.write_bytes(harm(path.read_bytes()))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                check(result := job(), lines_of(text))
            assert (result.resumed_tasks, "damaged" in str(caught[0].message)) == (0, True)


@case(ALONE)
def a_checkpoint_serves_one_job_at_a_time():
    mr._checkpoint._LOCK_SECONDS = 0
    name = save("busy", b"a\n")
    with refused("another job is using"):
        mr.run(mr.Text(name), lambda _: mr.wordcount(name, checkpoint="one"), checkpoint="one")


@case(ALONE)
def a_full_disk_is_named_and_a_rerun_goes_on():
    import resource

    text = b" ".join(b"%d" % n for n in range(20_000))
    settings = {"checkpoint": "full", "checkpoint_every": 0, "task_size": 9000}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    save("large", text)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with refused("cannot write in", "full", "File too large"):
            mr.wordcount("large", **settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    check(result := mr.wordcount("large", **settings), lines_of(text))
    assert result.resumed_tasks > 0


@case(ALONE)
def jobs_leave_no_descriptor_or_thread():
    import gc
    import threading

    def job():
        mr.wordcount(["few"] * 5, checkpoint="tidy", task_size=2)
        with refused("map failed"):
            mr.run(mr.Text(["few"] * 5), int, task_size=2)
        gc.collect()
        return len(list(Path("/proc/self/fd").iterdir())), threading.active_count()

    save("few", b"a\nb\nc\n")
    assert job() == job()


if __name__ == "__main__":
    comm, outcomes = mr.world(), {}
    for chosen in sys.argv[1:]:
        try:
            globals()[chosen]()
            outcomes[chosen] = "passed"
        except Exception:
            outcomes[chosen] = (
                f"rank {comm.rank} on {socket.gethostname()}: {traceback.format_exc()}"
            )
            if comm.size > 1:
                print(chosen, outcomes[chosen], file=sys.stderr, flush=True)
                comm.Abort(1)
    save("outcomes.json", json.dumps(outcomes).encode())
