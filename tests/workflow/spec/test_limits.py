"""The workflows' rows of docs/limits.md: each limit loads, and one more is refused by line."""

import re

import pytest
from workflow.conftest import refusal

TASK = "tasks: {a: {command: echo}}\n"


def reading(option, count):
    reader = f"b: {{command: echo, reads: {{u: {{{option}: {count}}}}}}}"
    return f"tasks: {{a: {{command: echo, writes: u}}, {reader}}}"


def of_values(count):
    """`TASK` and the mapping around it are four, and each of these lists is one more."""
    hundreds, ones = divmod(count - 4 - 100 - 1, 100)
    return f"{TASK}x-a: &a [{'1,' * 99}]\nx-b: [{'*a,' * hundreds}{'1,' * ones}]"


def of_parameters(references):
    chain = "".join(f"  p{n}: $p{n + 1}\n" for n in range(references))
    return f"{TASK}params:\n{chain}  p{references}: end"


def with_resource(key, count):
    return "hosts: n1:256:256\n" + TASK.replace("echo", f"echo, {key}: {count}")


def member(name, copies, keys=""):
    return f"  {name}: {{command: echo, copies: {copies}, at_once: 1, {keys}}}\n"


def ensemble(copies, keys=""):
    return "tasks:\n" + member("a", copies, keys)


#: The file for a count, the highest count, and what is said of the next one.
FILES = {
    "bytes": (lambda n: TASK.ljust(n, "#"), 1 << 20, "over 1 MiB"),
    "values": (of_values, 100_000, "over 100,000 values"),
    "depth": (lambda n: f"{TASK}x-a: {'[' * (n - 1)}1{']' * (n - 1)}", 20, "over 20 deep"),
    "task's name": (lambda n: TASK.replace("a:", f"{'é' * n}:"), 60, "up to 60"),
    "workflow's name": (lambda n: f"{TASK}name: {'w' * n}", 200, "200"),
    "parameters": (of_parameters, 20, "over 20 deep"),
    "silence": (lambda n: f"{TASK}staging: {{silence: {n}}}", 86400, "86400"),
    "a rank's threads": (lambda n: with_resource("threads", n), 256, "256"),
    "a rank's GPUs": (lambda n: with_resource("gpus", n), 256, "256"),
    "tasks": (
        lambda n: f"tasks: {{a: {{command: echo}}, b: {{command: echo, copies: {n - 1}}}}}",
        1024,
        "limit of 1024",
    ),
    "copies": (ensemble, 10_000, "1 to 10000"),
    "tasks in all": (
        lambda n: ensemble(10_000) + "".join(map(member, "bcd", (10_000, 10_000, n - 30_000))),
        32768,
        "limit of 32768",
    ),
    "ranks in all": (
        lambda n: "hosts: n[1-2]:1024\n" + ensemble(1023, "ranks: 1024") + member("b", n - 1047552),
        1 << 20,
        "limit of 1048576",
    ),
    "copies in a loop": (
        lambda n: ensemble(n) + "loops: {l: {tasks: a, count: 2}}",
        1024,
        "too many for a loop",
    ),
    "copies that share": (
        lambda n: ensemble(n, "reads: {u: {share: true}}") + "data: {u: {external: true}}",
        1024,
        "too many to `share`",
    ),
    "archives": (
        lambda n: (
            ensemble(n, "writes: u$copy") + member("b", 1) + "data: {u$copy: {archive: u.h5}}"
        ),
        1024,
        "with `archive`.* limit of 1024",
    ),
    "pairs": (lambda n: ensemble(n, "after: b") + member("b", 1024), 2048, "limit of 2097152"),
    "ranks": (
        lambda n: (
            f"hosts: n[1-200]:100\n"
            f"tasks: {{a: {{command: echo}}, b: {{command: echo, ranks: {n - 1}}}}}"
        ),
        16384,
        "limit of 16384",
    ),
    "hosts": (lambda n: f"{TASK}hosts: n[1-{n}]:1", 4096, "over 4096 hosts"),
    "servers on a host": (lambda n: f"{TASK}staging: {{servers: {n}}}", 256, "256"),
    "servers": (
        lambda n: f"{TASK}hosts: n[0-{n}]:1\nstaging: {{nodes: {n}, servers: 15}}",
        4095 // 15,  # The task's host has one too.
        "limit of 4096",
    ),
    "threads": (lambda n: f"{TASK}staging: {{threads: {n}}}", 256, "256"),
    "iterations": (
        lambda n: f"{TASK}loops: {{l: {{tasks: [a], count: {n}}}}}",
        100_000,
        "100000",
    ),
    "restarts": (lambda n: TASK.replace("echo", f"echo, restarts: {n}"), 1000, "1000"),
    "every": (lambda n: reading("every", n), 10**9, "1000000000"),
    "window": (lambda n: reading("window", n), 10**9, "1000000000"),
    "queue": (lambda n: reading("queue", n), 10**9, "1000000000"),
}
SLOW = {"bytes", "values", "archives", "pairs", "ranks in all"}
SLOW |= {name for name in FILES if name.startswith(("tasks", "copies"))}


@pytest.mark.parametrize(
    "limit", [pytest.param(each, marks=[pytest.mark.full] * (each in SLOW)) for each in FILES]
)
def test_a_file(load, monkeypatch, limit):
    file, most, message = FILES[limit]
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert load(file(most)).tasks
    assert re.match(rf"\d+: .*{message}", refusal(load, file(most + 1))[0])


def test_the_text_of_a_file(load):
    def file(repeats):
        return f"tasks: {{a: {{command: [echo, {'$x,' * repeats}]}}}}"

    value = "x" * (1 << 16)
    assert len(load(file(254), x=value).tasks["a"].command) == 255
    assert "over 16 MiB" in refusal(load, file(256), x=value)[0]
