"""Every notebook runs from top to bottom in a real kernel, and so do the manual's examples."""

import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from manual import LISTING, ROOT, listings, page
from nbclient import NotebookClient

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
PAGE = page("analysis")
FILE_NAME = re.compile(r"# (\w+\.\w+)\n")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs(path, tmp_path, tmp_path_factory, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit it without outputs"
    shutil.copytree(path.parent, tmp_path / "notebooks")
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t")))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    NotebookClient(notebook, timeout=100).execute(cwd=tmp_path / "notebooks")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]


def test_the_manual_lists_every_notebook():
    assert NOTEBOOKS and [path.name for path in NOTEBOOKS if path.name not in PAGE] == []


def test_the_manuals_examples_run(tmp_path):
    """Those that begin with a file's name are the workflow of a test of their own."""
    examples = [text for text in listings(PAGE, "python") if not FILE_NAME.match(text)]
    assert examples
    subprocess.run([sys.executable, "-c", "\n".join(examples)], cwd=tmp_path, check=True)


@pytest.mark.full
def test_the_manuals_workflow_runs(tmp_path):
    for _, text in LISTING.findall(PAGE):
        if name := FILE_NAME.match(text):
            (tmp_path / name[1]).write_text(text)
    shutil.copy(ROOT / "workflows/gray-scott/sim.py", tmp_path)
    command = [sys.executable, "-m", "hetstage", "run", "workflow.yaml", "--run-dir", "run"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "run/logs/archive.anomaly.log").read_text().count("step") == 5
