"""Staged HDF5 files between hosts, with `hetstage exec` as the tasks' command."""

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
