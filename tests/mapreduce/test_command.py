"""`hetstage wordcount`, alone, under mpiexec and as a task."""

import pytest
from mapreduce.launching import launch, lines_of, prose, wordcount

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def text(tmp_path):
    (tmp_path / "in").write_bytes(content := prose(20_000))
    return content


def test_the_output_replaces_a_file_through_its_link(tmp_path, text):
    (tmp_path / "real").write_text("old")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    done = wordcount(0, "in", "in", "--output", "link", cwd=tmp_path)
    assert (done.stdout, done.stderr) == (b"", "")
    assert (tmp_path / "real").read_bytes() == lines_of(text, text)
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "link", "real"]


@pytest.mark.parametrize(
    ("ranks", "arguments", "status", "cause"),
    [
        (2, ["absent", "-o", "out"], 1, "cannot read 'absent'"),
        (0, ["in", "-o", "./in"], 1, "is one of the inputs"),
        (0, ["in", "-o", "no/out"], 1, "cannot write 'no/out'"),
        (0, ["in", "-o", "/dev/full"], 1, "No space left"),
        (0, ["in", "--memory", "1K"], 2, "4MiB"),
    ],
)
def test_a_fault_is_told_once_and_changes_nothing(tmp_path, text, ranks, arguments, status, cause):
    done = wordcount(ranks, *arguments, cwd=tmp_path, status=status)
    assert (done.stderr.count(cause), "Traceback" in done.stderr) == (1, False), done.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [text]


def test_the_mpiexec_of_another_mpi_is_found_out(tmp_path, text):
    arguments = "-m", "hetstage", "wordcount", "in"
    options = {"family": "Open MPI", "options": ["-x", "MPI4PY_LIBMPI=libmpi.so.12"]}
    done = launch(2, *arguments, cwd=tmp_path, status=None, **options)
    assert (done.returncode != 0, done.stdout) == (True, b"")


def test_it_is_a_workflows_task(tmp_path, text):
    (tmp_path / "workflow.yaml").write_text(
        "tasks: {count: {command: hetstage wordcount in --output out, ranks: 2}}"
    )
    launch(0, "-m", "hetstage", "run", "workflow.yaml", cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == lines_of(text)
