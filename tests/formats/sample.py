"""Writes the sample of a new version of the stored formats: python -m formats.sample FILE.

It is a tar file of a project whose run has failed half way, and whose service was then stopped with
a staged HDF5 file in it. The samples of earlier versions stay as they are.
"""

import socket
import sys
import tarfile
import tempfile
from contextlib import ExitStack
from pathlib import Path

from hdf5.programs import Site
from persistent.services import Service

import hetstage as hs

#: Stands for the project's folder in the files that name it.
ROOT = "/sample"
WITH_PATHS = (
    "run/workflow.resolved.yaml",
    "run/summary.json",
    "run/progress.jsonl",
    "run/address",
    "model.h5",
)

FILES = {
    "workflow.yaml": """\
name: sample
params: {last: 1}
staging: {service: stage, memory: 64MiB}
tasks:
  sim: {command: python sim.py, writes: [u]}
  sums: {command: python sums.py $last, reads: {u: {every: 2}}, after: [sim]}
data:
  u: {archive: u$$.h5}
""",
    "sim.py": """\
import numpy as np, hetstage as hs
with hs.connect() as stage:
    for step in range(5):
        stage.put("u", np.full((2, 3), step, "f4"), step, attrs={"dims": ["y", "x"], "t": step / 2})
""",
    "sums.py": """\
import sys, hetstage as hs
with hs.connect() as stage:
    for step in stage.steps("u"):
        assert step <= int(sys.argv[1])
        print(step, stage.get("u", step, layout="F").sum())
""",
}
WRITE_MODEL = """
with h5py.File("model.h5", "w") as file:
    file.create_dataset("mesh/u", data=np.arange(20_000) % 7).attrs["units"] = "K"
    file["small"] = [1.5, 2.5]
"""


def replace_in_files(root, old, new):
    for file in map(root.joinpath, WITH_PATHS):
        file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def pack(root, file):
    """Writes all that the folder has, but for logs, as a tar file."""
    for log in root.rglob("*.log"):
        log.unlink()
    with tarfile.open(file, "w:xz") as archive:
        for path in sorted(root.iterdir()):
            archive.add(path, path.name, filter=anonymous)


def main(file):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        root = Path(scratch)
        service = Service(root / "stage")
        cleanup.callback(service.destroy)
        for name, text in FILES.items():
            (root / name).write_text(text)
        assert hs.run(root, run_dir=root / "run", check=False).status == "failed"
        with ExitStack() as clients:
            Site(root, service.path, clients).run(WRITE_MODEL)
        service.stop()
        replace_in_files(root, scratch, ROOT)
        replace_in_files(root, f'"{socket.gethostname()}"', '"host"')
        pack(root, file)


if __name__ == "__main__":
    main(sys.argv[1])
