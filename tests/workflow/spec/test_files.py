"""Reading workflow files: what they may say, how they may be saved, and how faults are named."""

import os
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from workflow.conftest import refusal

from hetstage.errors import WorkflowError
from hetstage.workflow.plan.loader import dump

SOUND = """\
name: café
params: {n: 96, half: "${n}0"}
staging:
  memory: 64MiB
tasks:
  sim:
    command: python sim.py --n $n
    ranks: 1
    writes: [u, v]
  analysis:
    command: [echo, $half]
    reads:
      u: {every: 5, window: 2}
  report:
    command: echo
    after: [analysis]
data:
  u: {queue: 2, archive: u.h5}
"""


def test_a_sound_file(load, tmp_path):
    workflow = load(SOUND, n="8")
    assert workflow.tasks["sim"].command == ["python", "sim.py", "--n", "8"]
    assert workflow.tasks["sim"].cwd == str(tmp_path)
    assert workflow.tasks["analysis"].command == ["echo", "80"]
    assert workflow.tasks["analysis"].reads["u"].every == 5
    assert workflow.staging.memory == 64 << 20
    assert load(dump(workflow)) == workflow
    assert "café" in dump(workflow)


@pytest.mark.parametrize(
    "content",
    [
        SOUND.encode("utf-8-sig"),
        SOUND.encode("utf-16"),
        SOUND.replace("\n", "\r\n"),
        SOUND.replace("\n", "\r"),
        SOUND.replace("\n", "  # note\n\n"),
        SOUND.rstrip(),
        f"---\n{SOUND}...\n",
        SOUND.replace("after: [analysis]", "after: analysis"),
        SOUND.replace("writes: [u, v]", "writes:\n      - u\n      - v:"),
        SOUND.replace("      u: {every", "    - u: {every"),
        SOUND.replace("sim.py --n", "sim.py\n      --n"),
        SOUND.replace("python sim.py", "|\n      python sim.py \\\n     "),
        SOUND.replace("sim.py --n", "sim.py \\\n      --n"),
        SOUND.replace("python sim.py", ">\n      python sim.py \\\n     "),
        SOUND.replace("python sim.py", ">\n      python\n        sim.py\n     "),
        SOUND.replace("ranks: 1", "ranks: '1'\n    env:\n    timeout:"),
        "x-one: &one {ranks: 1}\n" + SOUND.replace("ranks: 1", "<<: *one"),
    ],
    ids=lambda _: "",
)
def test_other_ways_to_save_or_type_it(load, content):
    assert load(content) == load(SOUND)


@pytest.mark.parametrize(
    ("typed", "memory"), [("4GB", 4 * 10**9), ("4 GiB", 4 << 30), ("4g", 4 << 30)]
)
def test_what_yaml_would_take_for_something_else(load, typed, memory):
    workflow = load(
        f"staging: {{memory: {typed}, policy: SAHR}}\n"
        "tasks:\n"
        "  no: {command: [echo, 010, 1.10, 1e3, on], env: {A: 007, B: 1:30, C: true}, writes: 1}\n"
        "  2: {command: true, after: no, reads: 1}\n"
    )
    assert (workflow.staging.memory, workflow.staging.policy) == (memory, "sahr")
    assert workflow.tasks["no"].command == ["echo", "010", "1.10", "1e3", "on"]
    assert workflow.tasks["no"].env == {"A": "007", "B": "1:30", "C": "true"}
    assert (workflow.tasks["2"].command, workflow.tasks["2"].after) == (["true"], ["no"])
    assert list(workflow.tasks["2"].reads) == ["1"]


@pytest.mark.parametrize(
    ("old", "new", "line", "expected"),
    [
        ("ranks: 1", "rnaks: 1", 8, "unknown key 'rnaks' in tasks.sim. Did you mean 'ranks'?"),
        ("    command: echo", "    comand: echo", 15, "Did you mean 'command'?"),
        ("    command: echo\n", "", 14, "tasks.report has no `command`"),
        ("ranks: 1", "archive: u.h5", 8, "It belongs under `data: NAME:`"),
        ("ranks: 1", "ranks: 1\n    ranks: 2", 9, "'ranks' is repeated from line 8"),
        ("  report:", "  sim:", 14, "'sim' is repeated from line 6"),
        ("ranks: 1", "ranks: 0", 8, "greater than or equal to 1"),
        ("ranks: 1", "ranks: 1000000", 8, "less than or equal to 16384"),
        ("ranks: 1", "ranks: four", 8, "is 'four'. It must be a whole number"),
        ("ranks: 1", "timeout: soon", 8, "'soon' is not a duration"),
        ("ranks: 1", "cwd: nowhere", 8, "nowhere' does not exist"),
        ("ranks: 1", "env: {HETSTAGE_RANK: 3}", 8, "hetstage sets HETSTAGE_RANK itself"),
        ("64MiB", "lots", 4, "'lots'"),
        ("memory: 64MiB", "policy: shar", 4, "Did you mean 'sahr'?"),
        ("memory: 64MiB", "plugins: [layouts.py]", 4, "layouts.py' cannot be read"),
        ("memory: 64MiB", "spill: sim.py/x", 4, "cannot write in"),
        ("memory: 64MiB", "spill_limit: 1GiB\n  spill: no", 4, "spill is off"),
        ("memory: 64MiB", "movers: 2\n  service: stage", 4, "has one mover in each server"),
        ("u: {every", "uu: {every", 13, "reads 'uu', but no task writes it. Did you mean 'u'?"),
        ("window: 2", "ranks: [1]", 13, "has no rank 1"),
        ("u: {queue", "w: {queue", 18, "options for 'w', but no task writes it"),
        ("writes: [u, v]", "writes: u, v", 9, "Write a list: [u, v]"),
        ("writes: [u, v]", "writes: [u, u]", 9, "'u' is listed twice"),
        ("after: [analysis]", "after: [analyses]", 16, "Did you mean 'analysis'?"),
        ("after: [analysis]", "after: [report]", 16, "cycle, so none of these can start"),
        ("  report:", "  ../report:", 14, "cannot name a task"),
        ("python sim.py", "python sin.py", 7, "Did you mean 'sim.py'?"),
        ("python sim.py", "./sim.py", 7, "not an executable file. Write `python ./sim.py`"),
        ("python sim.py", "mpirun -n 2 python sim.py", 7, "which is hetstage's job"),
        ("command: echo", "command: no-such-program", 15, "is not on PATH"),
        ("command: echo", "command: ./later", 15, "make it in $HETSTAGE_RUN_DIR"),
        ("command: echo", "command: echo a > b", 15, "without a shell"),
        ("command: echo", "command: echo it's", 15, "Balance its quotes"),
        ("--n $n", "--n $hlaf", 7, "Did you mean $half?"),
        ("n: 96", "n: $half", 2, "refer to each other: n -> half -> n"),
        ("n: 96", "n: ", 2, "run with --set n=VALUE"),
        ("u.h5", "../u.h5", 18, "outside the run's folder"),
        ("u.h5", "summary.json", 18, "has its own 'summary.json'"),
        ("u.h5}", "u.h5}\n  u/0: {archive: ./u.h5, external: yes}", 19, "place of a step of 'u'"),
        ("name: café", "version: 2\nnew: $key", 1, "of format 2, and this hetstage reads format 1"),
        ("u.h5", "true", 18, "Write `archive: u.h5`"),
        ("ranks: 1", "ranks:\u00a01", 8, "the no-break space here"),
        ("--n $n", "\u201ca b\u201d", 7, "the left double quotation mark here"),
        ("--n $n", "\u2018a b\u2019", 7, "the left single quotation mark here"),
        ("--n $n", "\u2013n $n", 7, "the en dash here"),
        ("command: echo", "command: |\n      echo\u00a0a", 15, "the no-break space here"),
        ("command: echo", 'command: "\\U00110000"', 15, "of no character"),
        ("command: echo", 'command: "\\UFFFFFFFF"', 15, "of no character"),
        ("command: echo", "command: |\n      echo a\n      ls b", 15, "the line of 'ls'"),
        ("command: echo", "command: >\n      echo a\n      # --n 4", 15, "get the '#'"),
        ("command: echo", "command: echo 30>out", 15, "get the '>'"),
        ("command: echo", "command: echo a|tee log", 15, "get the '|'"),
        ("command: echo", "command: echo $(nproc)", 15, "get the '$('"),
        ("64MiB", "4096", 4, "4096 has no unit. Write 4096MiB"),
        ("memory: 64MiB", "service: false", 4, "'false' would name a folder"),
        ("memory: 64MiB", "spill: none", 4, "'none' would name a folder"),
        ("memory: 64MiB", "spill: 10GB", 4, "'10GB' would name a folder"),
        ("ranks: 1", "windows_dir: true", 8, "'true' would name a folder"),
        ("u.h5", "$HETSTAGE_RUN_DIR/trace.csv", 18, "has its own 'trace.csv'"),
        ("name: café", "```yaml", 1, "remove Markdown's ``` lines"),
        ("    ranks: 1", "\tranks: 1", 8, "has a tab"),
        ("writes: [u, v]", "writes: [u, v", 9, "Close the bracket"),
        ("ranks: 1", "ranks: !!python/name:os.system", 8, "means nothing here"),
        ("ranks: 1", "<<: {ranks: 1}\n    <<: {ranks: 2}", 9, "`<<` is repeated from line 8"),
        ("ranks: 1", "<<: *common", 8, "undefined alias 'common'. Put its &anchor further up"),
        ("ranks: 1", "ranks: &a 1\n    cwd: &a .", 9, "anchor is repeated from line 8"),
        ("data:", "common: &common {ranks: 1}\ndata:", 17, "name it 'x-common'"),
        ("ranks: 1", "env: {A: null}", 8, "Write '' for empty text, and quote null"),
        ("data:", "---\ndata:", 17, "a second YAML document"),
    ],
)
def test_a_fault_is_named_with_its_line(load, old, new, line, expected):
    assert SOUND.count(old) == 1
    [fault] = refusal(load, SOUND.replace(old, new))
    assert fault.startswith(f"{line}: ")
    assert expected in fault


def test_quotes_and_escapes_keep_a_shells_signs(load):
    workflow = load(SOUND.replace("--n $n", r"""'a \ b' "c|d" e\ f \#g h#i j?k&l"""))
    assert workflow.tasks["sim"].command[2:] == ["a \\ b", "c|d", "e f", "#g", "h#i", "j?k&l"]


def test_a_small_size_is_saved_with_its_unit(load):
    workflow = load(SOUND.replace("64MiB", "64KiB"))
    assert load(dump(workflow)) == workflow


def test_all_faults_of_a_kind_are_listed_in_order(load):
    faults = refusal(load, SOUND.replace("queue: 2", "queue: 0").replace("ranks:", "rank:"))
    assert [fault.partition(":")[0] for fault in faults] == ["8", "18"]


def test_a_missing_program_is_named_beside_faults_of_structure(load):
    faults = refusal(load, SOUND.replace("sim.py", "sin.py").replace("[analysis]", "[analyses]"))
    assert [fault.partition(":")[0] for fault in faults] == ["7", "16"]


def test_an_archive_never_replaces_a_special_file(load, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(load, SOUND.replace("u.h5", str(tmp_path / "pipe")))[0]


def test_a_plugin_file_must_be_python(load, tmp_path):
    (tmp_path / "p.py").write_text("import os\nprint 'x'")
    [fault] = refusal(load, SOUND.replace("memory: 64MiB", "plugins: p.py"))
    assert re.match(r"4: the plugin file .* is not Python: .*line 2", fault)


def test_kernels_that_were_not_built_are_refused(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "hetstage._kokkos", None)
    [fault] = refusal(load, SOUND.replace("memory: 64MiB", "kernels: kokkos"))
    assert fault.startswith("4: ")
    assert "Kokkos_ROOT" in fault


def test_a_setting_must_name_a_parameter(load):
    assert "Did you mean 'half'?" in refusal(load, SOUND, hlaf="1")[0]


def test_parameters_come_before_the_environment(load, monkeypatch):
    monkeypatch.setenv("n", "1")
    monkeypatch.setenv("OUTSIDE", "2")
    workflow = load(SOUND.replace("--n $n", "$n $OUTSIDE"))
    assert workflow.tasks["sim"].command[2:] == ["96", "2"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "not a workflow"),
        (SOUND.encode("cp1252"), "Save it as UTF-8"),
        ("#" * (2 << 20), "over 1 MiB"),
        ("tasks: " + "[" * 10**5, "nest over 20 deep"),
        ("tasks: &a {b: *a}", "contains itself"),
        (
            "x-0: &0 []\n" + "".join(f"x-{i + 1}: &{i + 1} [{f'*{i},' * 9}]\n" for i in range(9)),
            "over 100,000 values",
        ),
        (
            "params:\n a0: xx\n" + "".join(f" a{i + 1}: {f'$a{i}' * 9}\n" for i in range(12)),
            "over 16 MiB",
        ),
    ],
    ids=lambda _: "",
)
def test_limits(load, content, expected):
    assert expected in refusal(load, content)[0]


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")))
def test_any_text_reaches_a_program_as_one_argument(load, text):
    workflow = load("tasks: {a: {command: echo $x}}", x=text)
    assert workflow.tasks["a"].command == ["echo", text]
    assert load(dump(workflow)) == workflow


@settings(max_examples=400)
@given(
    start=st.integers(0, len(SOUND)),
    length=st.integers(0, 12),
    text=st.text(st.sampled_from("[]{}:,-&*!$'\"~#|>? \n\t\\/.a1é"), max_size=4),
)
def test_a_damaged_file_loads_or_is_refused_with_a_line(load, start, length, text):
    try:
        workflow = load(SOUND[:start] + text + SOUND[start + length :])
    except WorkflowError as error:
        assert re.search(r"w\.yaml:\d+: ", str(error))
    else:
        assert load(dump(workflow)) == workflow
