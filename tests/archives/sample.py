"""Writes the samples of a new version of the formats: python -m archives.sample FILE.

It is a tar file with an archive of each format, and a mesh of local blocks. The samples of earlier
versions stay as they are.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from archives.test_vtkhdf_meshes import square
from archives.test_vtkhdf_meshes import write as write_mesh
from archives.writing import SUFFIXES, pattern, write
from formats.sample import anonymous

STEPS = [0, 2, 4]


def attrs_of(step):
    return {"dims": ["y", "x"], "time": step / 2, "mesh": {"kind": None}, "note": "[1]"}


def main(file):
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(file, "w:xz") as tar:
        for suffix in SUFFIXES:
            path = write(Path(scratch, f"u{suffix}"), {n: pattern(n) for n in STEPS}, attrs_of)
            tar.add(path, path.name, filter=anonymous)
        path = write_mesh(Path(scratch, "mesh.vtkhdf"), square())
        tar.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
