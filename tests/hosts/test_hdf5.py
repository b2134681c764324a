"""Staged HDF5 files between hosts."""

import subprocess
import sys

import pytest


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


@pytest.mark.full
def test_a_reader_sees_what_another_host_has_just_done_to_the_files(site):
    site.programs(
        write="""
        import h5py
        for n, name in enumerate(["0.h5", "1.h5", "2.h5", "3.h5", "ordinary"]):
            with h5py.File(name, "w") as file:
                file["u"] = [n]
        h5py.File("first.h5", "w").close()
        """,
        read="""
        import h5py
        h5py.File("first.h5").close()
        assert os.system("mv 0.h5 t; mv 1.h5 0.h5; mv t 1.h5") == 0
        assert os.system("cp ordinary 2.h5; rm 3.h5") == 0
        assert [h5py.File(f"{n}.h5")["u"][0] for n in range(3)] == [1, 0, 4]
        try:
            h5py.File("3.h5")
        except FileNotFoundError:
            sys.exit()
        sys.exit("a removed file opens")
        """,
    )
    site.run(
        """
        tasks:
          write: {command: python write.py, hosts: a, writes: ["*.h5"]}
          read: {command: python read.py, hosts: b, reads: ["*.h5"], after: [write]}
        data:
          "*.h5": {hdf5: memory}
        """,
        *("--hosts", "a,b"),
    )
