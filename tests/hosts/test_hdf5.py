"""Staged HDF5 files between hosts."""

import subprocess
import sys


def test_only_what_is_read_crosses_the_network(site):
    site.programs(
        write="""
        import h5py, numpy as np
        with h5py.File("u.h5", "w") as file:
            file.create_dataset("u", data=np.arange(1e6).reshape(1000, 1000))
        """,
        read="""
        import h5py
        assert h5py.File("u.h5")["u"][100:200, 500:][-1, -1] == 199_999
        """,
    )
    staged = f"{sys.executable} -m hetstage exec --hdf5 u.h5 -- {sys.executable}"
    run = site.run(
        f"""
        tasks:
          write: {{command: {staged} write.py, hosts: a}}
          read: {{command: {staged} read.py, hosts: b}}
        """,
        *("--hosts", "a,b"),
    )
    assert 400_000 <= run.summary["stats"]["network_bytes"] < 420_000


def test_names_appear_on_a_host_that_does_not_share_the_folder(site, cluster):
    own = site.path / "own"
    own.mkdir()
    subprocess.run([*cluster.on("b"), "mount", "-t", "tmpfs", "own", own], check=True)
    site.programs(
        write="""
        import h5py, numpy as np
        for n in range(4):
            with h5py.File(f"plt{n}.h5", "w") as file:
                file.create_dataset("u", data=np.arange(1e6).reshape(1000, 1000) + n)
        """,
        read="""
        import glob, h5py
        assert os.path.ismount(".")
        for n in range(4):
            until(lambda: f"plt{n}.h5" in glob.glob("*.h5"))
            with h5py.File(f"plt{n}.h5") as file:
                assert file["u"][100:200, 500:][-1, -1] == 199_999 + n
        until(lambda: glob.glob("*.h5") == ["plt3.h5"])
        """,
    )
    run = site.run(
        """
        tasks:
          write: {command: python ../write.py, hosts: a, cwd: own, writes: ["plt*.h5"]}
          read: {command: python ../read.py, hosts: b, cwd: own, reads: ["plt*.h5"]}
        data:
          "plt*.h5": {hdf5: memory, queue: 1}
        """,
        *("--hosts", "a,b"),
    )
    assert 4 * 400_000 <= run.summary["stats"]["network_bytes"] < 4 * 420_000
    assert subprocess.check_output([*cluster.on("b"), "ls", "-A", own]) == b""
    assert list(own.iterdir()) == []
