"""`hs.run` and `hs.load_run`, on real runs."""

import codecs
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel
from manual import listings, page
from stage.harness import PATIENCE, until

import hetstage as hs

TABLES = ("tasks", "variables", "transfers", "waits", "holds", "conversions", "memory")
STEP_BYTES = 200 * 100 * 8

FILES = {
    "workflow.yaml": """
params: {steps: 6, end: pass, loud: false}
staging: {policy: rad}
tasks:
  sim: {command: [python, sim.py, $steps, $end, $loud], ranks: 2, writes: [u]}
  a: {command: python reader.py, reads: {u: {queue: 1}}}
  b: {command: python reader.py, reads: {u: {queue: 9}}}
""",
    "sim.py": """
import os, sys, time, numpy as np, hetstage as hs
stage, rank = hs.connect(), int(os.environ["HETSTAGE_RANK"])
mine = hs.decompose((200, 100), 2, rank)
for step in range(int(sys.argv[1])):
    stage.put("u", np.ones((200, 100))[mine], step, box=mine, shape=(200, 100))
print("loud:", sys.argv[3], flush=True)
exec(sys.argv[2])
""",
    "reader.py": """
import os, time, hetstage as hs
stage = hs.connect()
while os.environ["HETSTAGE_TASK"] == "a" and "queue" not in str(stage._client.inspect()["waits"]):
    time.sleep(0.01)
for step in stage.steps("u"):
    stage.get("u", step, layout="F")
""",
}
LINGER = "open(f'pid{rank}', 'w').write(str(os.getpid())); time.sleep(600)"


def project_in(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = project_in(tmp_path_factory.mktemp("project"))
    with ThreadPoolExecutor() as pool:  # Which has no signals to catch.
        return pool.submit(hs.run, folder, {"loud": True}, run_dir=folder / "run").result()


@pytest.fixture
def copy(run, tmp_path):
    return Path(shutil.copytree(run.path, tmp_path / "copy"))


def lingering(folder):
    """The process ids of the writer's ranks, once they have put all."""
    files = [folder / f"pid{rank}" for rank in range(2)]
    until(lambda: all(file.exists() and file.read_text() for file in files))
    return [int(file.read_text()) for file in files]


def test_the_tables_agree_with_the_summary(run):
    assert (run.status, run.cause, run.params["loud"]) == ("done", None, "true")
    for key in "puts", "put_bytes", "gets", "get_bytes":
        assert run.tasks[key].to_dict() == {n: t[key] for n, t in run.summary["tasks"].items()}
    assert run.transfers.groupby("op")["bytes"].sum().to_dict() == {
        "put": 6 * STEP_BYTES,
        "get": 12 * STEP_BYTES,
    }
    assert run.variables.loc["u", ["writers", "readers", "steps"]].tolist() == ["sim", "a, b", 6]
    assert run.memory["used_bytes"].max() == run.summary["stats"]["peak_resident_bytes"]


def test_every_call_lies_within_its_tasks_time(run):
    calls = run.transfers.join(run.tasks.add_suffix("_of_task"), on="task")
    assert (calls["start"] > calls["start_of_task"]).all()
    ends = calls["start_of_task"] + calls["seconds_of_task"]
    assert (calls["start"] + calls["seconds"] < ends + 0.002).all()


def test_it_knows_who_held_the_writer_and_what_was_converted_twice(run):
    assert set(run.holds["reader"]) == {"a"}
    assert set(run.waits.query("cause == 'queue'")["waited_for"]) == {"a"}
    assert run.conversions.groupby(["by", "layout", "box"]).size().to_dict() == {
        ("reader", "F", "[0:200, 0:100]"): 12
    }
    (repeated,) = (finding for finding in run.findings if finding.kind == "repeated")
    assert "twice at 6 of 6 steps" in repeated.text


def test_the_manual_lists_every_column_and_its_example_works(run, monkeypatch, tmp_path):
    manual = page("reports")
    for name in TABLES:
        line = re.findall(rf"^\| `{name}` \|.*", manual, re.MULTILINE)[0]
        assert [column for column in getattr(run, name) if f"`{column}`" not in line] == []
    (tmp_path / "runs").mkdir()
    shutil.copytree(run.path, tmp_path / "runs/first")
    monkeypatch.chdir(tmp_path)
    exec(listings(manual, "python")[0], {})
    assert (tmp_path / "runs/first/report.html").exists()


def test_a_failure_is_raised_with_its_cause_and_the_results(tmp_path, capsys):
    with pytest.raises(hs.RunFailed, match=r"(?s)'sim' rank \d raised.*by zero.*sim\.log") as error:
        hs.run(project_in(tmp_path), {"end": "1/0"}, run_dir=tmp_path / "run", follow=True)
    assert error.value.run.tasks.loc["sim", ["status", "puts"]].tolist() == ["failed", 12]
    assert re.search(r"(?s)sim running.*sim \| .*loud: false.*sim failed", capsys.readouterr().out)


def test_a_resumed_run_with_a_loop_and_copies_is_one_run(tmp_path):
    (tmp_path / "step.py").write_text(
        "import os, sys, hetstage as hs\n"
        "if sys.argv[1] == '1' and not os.path.exists('mended'): sys.exit(3)\n"
        "hs.connect().put('u', [1.0], int(sys.argv[1]))\n"
    )
    (tmp_path / "workflow.yaml").write_text("""
        staging: {service: service}
        tasks:
          sim: {command: python step.py $iteration, writes: [u]}
          look: {command: "true", copies: 2, after: [twice]}
        loops: {twice: {tasks: [sim], count: 2}}
        """)
    try:
        failed = hs.run(tmp_path, run_dir=tmp_path / "run", check=False)
        assert "(iteration 1)" in failed.cause and "--resume" in failed.cause
        (tmp_path / "mended").touch()
        run = hs.run(tmp_path, run_dir=failed.path, resume=True)
    finally:
        subprocess.run([sys.executable, "-m", "hetstage", "stop", tmp_path / "service"], check=True)
    assert run.tasks["jobs"].to_dict() == {"sim": 3, "look.0": 1, "look.1": 1}
    assert run.transfers["step"].tolist() == [0, 1]
    assert run.transfers["start"][0] < run.summary["resumed"][0] < run.transfers["start"][1]
    assert run.report().read_text().count('class="edge after"') == 1


def test_a_faulty_call_starts_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(project_in(tmp_path))
    with pytest.raises(hs.WorkflowError, match="no such parameter"):
        hs.run("workflow.yaml", {"stpes": 1})
    with pytest.raises(TypeError, match="'steps'"):
        hs.run("workflow.yaml", {"steps": [1, 2]})
    assert not Path("runs").exists()


def test_a_notebook_can_interrupt_a_run_and_go_on(tmp_path):
    manager, client = start_new_kernel(cwd=str(project_in(tmp_path)), startup_timeout=PATIENCE)
    try:
        cell = f"import hetstage as hs; hs.run('.', dict(end={LINGER!r}), run_dir='run')"
        request = client.execute(cell)
        pids = lingering(tmp_path)
        assert hs.load_run(tmp_path / "run").status == "running"
        manager.interrupt_kernel()
        # A kernel that is slow to start has been greeted several times, and answers each.
        while (reply := client.get_shell_msg(timeout=PATIENCE))["parent_header"][
            "msg_id"
        ] != request:
            assert reply["msg_type"] == "kernel_info_reply"
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        assert not any(Path(f"/proc/{pid}").exists() for pid in pids)

        shown = []
        while not any(message["msg_type"] == "execute_result" for message in shown):
            # The kernel drops what comes just after an error.
            client.execute_interactive("hs.load_run('run')", output_hook=shown.append)
        (html,) = (m["content"]["data"]["text/html"] for m in shown if "data" in m["content"])
        assert "Interrupted by SIGINT" in html and "<th>sim<td>stopped<td>2" in html
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_killed_run_has_what_was_traced(tmp_path):
    command = [sys.executable, "-m", "hetstage", "run", project_in(tmp_path), "--run-dir", "run"]
    with subprocess.Popen([*command, "--set", f"end={LINGER}"], cwd=tmp_path) as launcher:
        try:
            pids = lingering(tmp_path)
            until(lambda: (tmp_path / "run/trace.csv").read_text().count(",put,") == 12)
        finally:
            launcher.send_signal(signal.SIGKILL)
    until(lambda: not any(os.access(f"/proc/{pid}/cwd", os.F_OK) for pid in pids))
    run = hs.load_run(tmp_path / "run")
    assert run.status == "killed"
    assert run.tasks.loc["sim", ["status", "puts"]].tolist() == ["killed", 12]
    assert "The launcher was killed" in run.report().read_text()


def test_a_trace_may_end_anywhere(copy):
    whole = (copy / "trace.csv").read_bytes()
    quote = whole.rindex(b'"[')
    for end in 0, 5, 30, 60, whole.index(b"span\n") + 5, quote + 4, len(whole) - 1:
        (copy / "trace.csv").write_bytes(whole[:end] + b"\0" * (end == quote + 4))
        run = hs.load_run(copy)
        lines = whole[:end].split(b"\n")[:-1]
        assert len(run.transfers) == sum(b",put," in line or b",get," in line for line in lines)
        assert all(len(getattr(run, name).columns) > 5 for name in TABLES)
        assert run.report().exists() and json.loads(run.to_perfetto().read_text())


def test_a_run_in_which_no_task_has_started(copy):
    for name in "summary.json", "trace.csv":
        (copy / name).unlink()
    run = hs.load_run(copy)
    assert (run.status, len(run.tasks)) == ("killed", 0)
    assert "killed" in run.report().read_text() and "killed" in run._repr_html_()


def test_files_that_an_editor_has_saved(run, copy):
    for name in "trace.csv", "summary.json", "workflow.resolved.yaml":
        text = (copy / name).read_bytes().replace(b"\n", b"\r\n")
        (copy / name).write_bytes(codecs.BOM_UTF8 + text)
    assert hs.load_run(copy).transfers.equals(run.transfers)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("trace.csv", "trace 2", "trace 3", "of format 3"),
        ("trace.csv", "# hetstage", "time,value", "not a trace"),
        ("trace.csv", "sim,0,", "sim,zero,", "trace.csv is damaged"),
        ("summary.json", '"format_version": 1', '"format_version": 2', "not of format 1"),
        ("summary.json", "{", "", "summary.json"),
    ],
)
def test_what_cannot_be_read_is_named(copy, name, old, new, words):
    (copy / name).write_text((copy / name).read_text().replace(old, new, 1))
    with pytest.raises(hs.WorkflowError, match=words):
        hs.load_run(copy)


def test_a_folder_that_is_no_runs(tmp_path):
    with pytest.raises(hs.WorkflowError, match="not a run's folder"):
        hs.load_run(tmp_path)
    for path in tmp_path / "gone", "~no-such-user/run", "x" * 300:
        with pytest.raises(hs.WorkflowError, match="does not exist"):
            hs.load_run(path)
