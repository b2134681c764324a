"""Each gives one clear line, and changes no file."""

import fcntl
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hosts.cluster import why_not
from storage.coarrays.programs import HERE, Job, build


@pytest.fixture(scope="module")
def saved(cases, tmp_path_factory):
    job = Job(cases, tmp_path_factory.mktemp("saved"))
    for _ in range(2):
        job.ends("counts", 5000)
    return job.folder


@pytest.fixture
def rerun(job, saved):
    shutil.copytree(saved, job.folder)
    return job


def array_of(job):
    return max(job.folder.glob("*_2.*.data"), key=lambda path: path.stat().st_size)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("enabled", "ture", "true or false"),
        ("path", "", "the folder"),
        ("syncfreq", "-1", "milliseconds"),
        ("segsize", "1000", "multiple of 4096"),
        slow("segsize", "99999999999999999999", "Write a size"),
        slow("prefix", "../x", "without /"),
        slow("sharedfile", "2", "true or false"),
        slow("unlink", "never", "true or false"),
        slow("stripesize", "1,5M", "such as"),
        slow("stripecount", "4k", "a number"),
        slow("mode", "map", "'checkpoint', 'mapped'"),
        slow("match", "name", "'variable', 'order'"),
        slow("syncimages", "true", "'all', 'paired', 'none'"),
    ],
)
def test_bad_settings(job, name, value, remedy):
    error = job.refuses("adds", **{name: value})
    assert f"PCAF_{name.upper()} is '{value}'" in error
    assert remedy in error


def test_settings_as_people_type_them(job):
    assert job.ends("adds", enabled=" TRUE\r", sharedfile=".True.", segsize="64 KiB") == [[1, 1]]
    assert "OpenCoarrays_1.0.data" in job.files()


def test_a_folder_that_is_a_file(job, tmp_path):
    (tmp_path / "file").touch()
    assert "Not a directory" in job.refuses("adds", path=tmp_path / "file")


def test_other_image_counts_and_sizes(rerun):
    for images in (1, 3):
        error = rerun.refuses("counts", 5000, images=images)
        assert f"from a run with 2 images, and this one has {images}" in error
    assert "had 20000 bytes in the shape 5000, and now has 40" in rerun.refuses("counts", 10)
    assert rerun.ends("counts", 5000)[0] == [3, 3]


def test_another_shape_of_the_same_size(job):
    job.ends("shaped", 3)
    assert "in the shape 3x4, and now has 48 bytes in the shape 4x3" in job.refuses("shaped", 4)


def test_coarrays_that_are_never_allocated_again(rerun):
    assert "has not allocated 2 of the coarrays" in rerun.refuses("adds")
    assert "the program has changed its coarrays, but" in rerun.run("adds").said[1]


def test_a_component_that_an_assignment_allocates(job):
    outcome = job.run("assigned")
    assert outcome.status == 1
    assert "Allocate the component before" in outcome.said[0]


def cut(path):
    os.truncate(path, path.stat().st_size - 5)


def flip(path):
    contents = bytearray(path.read_bytes())
    contents[-30] ^= 1
    path.write_bytes(contents)


@pytest.mark.parametrize(
    ("file", "harm", "cause"),
    [
        ("array", cut, "cut short"),
        ("array", flip, "is damaged"),
        ("array", os.unlink, "is missing"),
        ("record", cut, "cut short, damaged"),
        slow("record", flip, "cut short, damaged"),
        ("record", os.unlink, "is missing, though other images have theirs"),
        ("record", lambda path: path.write_text("hetstage coarrays 2\n?"), "has the format 2"),
        slow("record", lambda path: path.write_text(""), "cut short, damaged"),
    ],
)
def test_harmed_files(rerun, file, harm, cause):
    path = array_of(rerun) if file == "array" else rerun.folder / "OpenCoarrays_2.record"
    harm(path)
    error = rerun.refuses("counts", 5000)
    assert str(path) in error
    assert cause in error


def test_data_without_any_record(rerun):
    for path in rerun.folder.glob("*.record"):
        path.unlink()
    assert ".data is there, but not" in rerun.refuses("counts", 5000)


def test_files_of_two_runs(job, saved):
    for _ in range(2):
        job.ends("counts", 5000)
    for path in saved.glob("*_2.*"):
        shutil.copy(path, job.folder)
    assert "no checkpoint in common" in job.refuses("counts", 5000)


def test_a_removal_that_one_image_has_begun(job):
    """Its record then lists the same two checkpoints as the other's, in the reverse order."""
    job.ends("adds")
    blocker = job.folder / "OpenCoarrays_2.record.new"
    blocker.mkdir()
    assert job.run("pairs_only", 0, unlink=True).status == 1
    blocker.rmdir()
    assert job.ends("adds") in ([[1, 1]], [[2, 2]])


@pytest.mark.full
def test_a_folder_that_a_dying_image_still_holds(job):
    """It lets go once the other image has made its own lock."""
    job.folder.mkdir(parents=True)
    with ThreadPoolExecutor() as pool, (job.folder / "OpenCoarrays_2.lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        run = pool.submit(job.ends, "adds")
        while not run.done() and not (job.folder / "OpenCoarrays_1.lock").exists():
            time.sleep(0.01)
        time.sleep(0.2)
    assert run.result() == [[1, 1]]


def test_a_folder_in_use(job):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(**job.arguments(scratch, "waits"), **pipes) as first,
    ):
        try:
            assert first.stdout.readline().startswith("=")
            assert "another run is using" in job.refuses("adds")
        finally:
            first.communicate("\n")
    assert first.returncode == 0


def test_full_and_read_only_disks(cases, tmp_path):
    if reason := why_not():
        pytest.skip(f"cannot mount a small file system: {reason}")
    program = [sys.executable, "-m", "storage.coarrays.disks", cases, tmp_path]
    env = os.environ | {"PYTHONPATH": str(HERE.parents[1])}
    subprocess.run(["unshare", "--mount", *program], env=env, check=True)


def test_a_folder_of_format_1_and_another_build(tmp_path):
    """It holds one run of sample.f90, built with -O1, on two images."""
    with tarfile.open(HERE / "samples" / "version-1.tar.xz") as archive:
        for member in archive.getmembers():
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    (built := tmp_path / "built").mkdir()
    job = Job(build(HERE / "samples" / "sample.f90", built), tmp_path)
    outcome = job.run()
    assert outcome.status == 1
    assert "from another program" in outcome.said[0]
    assert "PCAF_MATCH=order" in outcome.said[0]
    assert job.ends(match="order") == [[2, 4, 6]]
    assert job.ends() == [[3, 6, 9]]
