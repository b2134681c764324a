"""An archive never lies: whatever kills its writer, fills its disk or reads it meanwhile."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import h5py
import pytest
from archives.writing import SUFFIXES, new_step, pattern, whole_steps, write, writer_of
from hosts.cluster import why_not

import hetstage as hs
from hetstage.archives import _hdf5_reader, read_archive
from hetstage.archives.path_lock import locked_paths

HERE = Path(__file__).parent
SWEEPS = [
    (".h5", 3),
    *(
        pytest.param(x, n, marks=pytest.mark.full)
        for x, n in zip(SUFFIXES, (25, 15, 20), strict=True)
    ),
]


def sweep(prefix, *arguments, **environment):
    command = [*prefix, sys.executable, "-m", "archives.sweeps", *map(str, arguments)]
    subprocess.run(command, cwd=HERE.parent, env=os.environ | environment, check=True, timeout=600)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("suffix", "trials"), SWEEPS)
def test_kills(tmp_path, suffix, trials):
    killer = tmp_path / "killer.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", killer, HERE / "killer.c", "-ldl"], check=True)
    preload = f"{os.environ.get('LD_PRELOAD', '')} {killer}"
    sweep([], "kills", tmp_path, suffix, trials, LD_PRELOAD=preload)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("suffix", "trials"), SWEEPS)
def test_full_disks(tmp_path, suffix, trials):
    if reason := why_not():
        pytest.skip(f"cannot mount a small file system: {reason}")
    sweep(["unshare", "--mount"], "disks", tmp_path, suffix, trials)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_step_that_cannot_be_read_to_its_end_is_left_out(tmp_path, suffix):
    class Failing:
        def __getitem__(self, box):
            if any(part.start for part in box):
                raise hs.PeerFailed
            return large[box].copy()

    large = pattern(1, (600, 1000))
    with closing(writer_of(path := tmp_path / f"a{suffix}")) as writer:
        writer.append([new_step(0, pattern(0, large.shape))])
        with pytest.raises(hs.PeerFailed):
            writer.append([new_step(1, large)._replace(elements=Failing())])
        assert whole_steps(path) == [0]
        writer.append([new_step(2, pattern(2, large.shape))])
    assert whole_steps(path) == [0, 2]


def test_a_live_archive_admits_readers_and_no_writers(tmp_path, monkeypatch):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    with closing(writer_of(path := tmp_path / "a.h5")) as writer:
        writer.append([new_step(0, pattern(0))])
        reader, _ = read_archive(path)["u"]
        assert not path.stat().st_mode & 0o222
        with pytest.raises((BlockingIOError, PermissionError)):
            h5py.File(path, "r+", locking=True)
        with h5py.File(path, locking=True) as file:
            first = file["u/0"]
            writer.append([new_step(1, pattern(1))])
            assert (first[...] == reader.read(0, ())).all()
            assert whole_steps(path) == [0, 1]
    assert path.stat().st_mode & 0o200
    with h5py.File(path, "r+", locking=True), pytest.raises(hs.StorageError, match="for writing"):
        writer_of(path)


def test_a_lookup_that_commits_have_disturbed_is_repeated(tmp_path, monkeypatch):
    def links_after_commits(file, where):
        file[where]  # It has the index that the second commit changes.
        for number in [due.pop(), due.pop()] if where == "/u/" and due else ():
            writer.append([new_step(n, pattern(n)) for n in range(number, number + 20)])
        return links_of(file, where)

    due, links_of = [40, 20], _hdf5_reader.links_of
    monkeypatch.setattr(_hdf5_reader, "links_of", links_after_commits)
    with closing(writer_of(path := tmp_path / "a.h5")) as writer:
        writer.append([new_step(n, pattern(n)) for n in range(20)])
        assert whole_steps(path) == list(range(60))


def rewrite(path):
    other = write(path.with_stem("other"), {0: pattern(5)})
    if path.is_dir():
        shutil.copytree(other, path, dirs_exist_ok=True)
    else:
        path.chmod(0o600)
        shutil.copyfile(other, path)


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
@pytest.mark.parametrize("meddle", [rewrite, lambda path: path.rename(f"{path}.moved")])
def test_a_writer_notices_that_its_archive_is_gone(tmp_path, suffix, meddle):
    with closing(writer_of(path := tmp_path / f"a{suffix}")) as writer:
        writer.append([new_step(0, pattern(0))])
        meddle(path)
        with pytest.raises(hs.StorageError, match="another program has moved, removed or"):
            writer.finish()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_sync_takes_in_all_of_an_archive(tmp_path, monkeypatch, suffix):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda fd: synced.add(os.fstat(fd).st_ino))
    with closing(writer_of(path := tmp_path / f"a{suffix}")) as writer:
        writer.append([new_step(n, pattern(n), {"time": n}) for n in range(2)])
        writer.sync()
    assert synced == {part.stat().st_ino for part in (tmp_path, path, *path.rglob("*"))}


def test_one_run_at_a_time_has_a_path(tmp_path):
    (tmp_path / "link").symlink_to(folder := tmp_path / "out")
    with (
        locked_paths([folder / "a.h5"] * 2),
        pytest.raises(hs.WorkflowError, match="another run is"),
    ):
        locked_paths([tmp_path / "link/a.h5"]).__enter__()
    assert list(folder.iterdir()) == []
