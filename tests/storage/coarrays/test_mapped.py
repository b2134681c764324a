"""PCAF_MODE=mapped."""

import numpy as np
import pytest


def test_a_coarray_is_its_file_and_initial_values_overwrite_it(job):
    for _ in range(2):
        assert job.ends("counts", 1234, mode="mapped") == [[1, 1], [101, 201], [8, 9]]
    (array,) = [p for p in job.folder.glob("*_2.*.data") if p.stat().st_size == 1234 * 4]
    assert np.array_equal(np.fromfile(array, "i4"), np.full(1234, 201))
    assert "had 4936 bytes, and now has 40 bytes" in job.refuses("counts", 10, mode="mapped")
    assert "PCAF_MODE=mapped" in job.refuses("counts", 1234)
    array.write_bytes(bytes(100))
    assert "cut short" in job.refuses("counts", 1234, mode="mapped")


@pytest.mark.parametrize("sharedfile", [False, True])
def test_what_a_partner_put_before_sync_images_is_kept(job, sharedfile):
    options = {"images": 4, "mode": "mapped", "sharedfile": sharedfile}
    assert job.crashes("paired", 1, **options) == [[0, 0, 0, 0]]
    assert job.crashes("paired", 1, **options) == [[7002, 7001, 7004, 7003]]


def test_locks_and_events_start_afresh(job):
    for _ in range(2):
        assert job.crashes("held", mode="mapped") == [[0, 1], [0, 0], [2, 0]]


def test_temporaries_share_a_file_and_unlink_leaves_nothing(job):
    job.ends("temporaries", mode="mapped")
    assert [len(contents) for contents in job.files().values()].count(40) == 2 * 2
    assert job.ends("temporaries", mode="mapped", unlink=True) == [[6, 6]]
    assert job.files() == {}
