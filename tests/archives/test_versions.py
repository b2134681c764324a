"""Archives of each version open whole, and can be continued."""

import subprocess
from pathlib import Path

import pytest
from archives.sample import STEPS, attrs_of
from archives.test_vtkhdf_meshes import TRIANGLE, square
from archives.test_vtkhdf_meshes import write as write_mesh
from archives.vtk_reader import meshes
from archives.writing import SUFFIXES, pattern, whole_steps, write

from hetstage.archives import read_archive
from hetstage.archives.partition import blocks_of

TESTS = Path(__file__).parents[1]


def unpack(file, folder):
    subprocess.run(["tar", "-xf", TESTS / file, "--no-same-owner", "-C", folder], check=True)


def test_version_1(tmp_path):
    unpack("formats/samples/version-1.tar.xz", tmp_path)
    path = write(tmp_path / "run/u$.h5", {n: pattern(n) for n in (5, 6, 7)}, {"mesh": [[1]]})
    reader, steps = read_archive(path)["u"]
    assert [step.number for step in steps] == list(range(8))
    assert (steps[3].attrs, steps[7].attrs) == ({"dims": ["y", "x"], "t": 1.5}, {"mesh": [[1]]})
    assert (reader.read(3, ()) == 3).all() and (reader.read(7, ()) == pattern(7)).all()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_version_2(tmp_path, suffix):
    unpack("archives/samples/version-2.tar.xz", tmp_path)
    path = write(tmp_path / f"u{suffix}", {6: pattern(6)}, attrs_of)
    assert whole_steps(path) == [*STEPS, 6]
    assert all(step.attrs == attrs_of(step.number) for step in read_archive(path)["u"].steps)


def test_a_mesh_of_version_2(tmp_path):
    unpack("archives/samples/version-2.tar.xz", tmp_path)
    path = write_mesh(tmp_path / "mesh.vtkhdf", square(1))
    assert [part.arrays["u"].tolist() for _, (part,) in meshes(path)] == [
        [0, 1, 2, 3],
        [1, 2, 3, 4],
    ]
    assert blocks_of(read_archive(path)["c"].steps[0]) == [("sim", 0, 0, (2, 3), TRIANGLE)]


def test_a_later_zarr_archive_is_refused(tmp_path):
    root = write(tmp_path / "u.zarr", {0: pattern(0)}) / "zarr.json"
    root.write_text(root.read_text().replace('archive_version": 2', 'archive_version": 3'))
    with pytest.raises(ValueError, match="has version 3"):
        read_archive(root.parent)
