"""Writes the sample of a new version of the flush log: python -m hdf5.flushed_sample FILE.

It is a tar file of a stopped service, and of the placeholder of a file whose writer was killed.
"""

import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from formats.sample import pack
from hdf5.programs import Site
from persistent.services import Service

WRITE = """
file = h5py.File("a.h5", "w", libver="latest")
u = file.create_dataset("u", (0, 3), "i4", maxshape=(None, 3))
file["state"] = np.zeros(9000)
for n in range(1, 4):
    u.resize(n, 0)
    u[-1] = file["state"][n] = file.attrs["rows"] = n
    file.flush()
u[0] = -1
os.kill(os.getpid(), 9)
"""
CHECK = """
with h5py.File("a.h5") as file:
    assert file["u"][:, 2].tolist() == [1, 2, 3] and file.attrs["rows"] == 3
    assert file["state"][:5].tolist() == [0, 1, 2, 3, 0]
"""


def main(file):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        root = Path(scratch)
        service = Service(root / "stage")
        cleanup.callback(service.destroy)
        service.start(memory="64MiB")
        with ExitStack() as clients:
            site = Site(root, service.path, clients)
            site.run(WRITE, status=-signal.SIGKILL)
            site.run(CHECK)
        service.stop()
        pack(root, file)


if __name__ == "__main__":
    main(sys.argv[1])
