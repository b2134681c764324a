"""Lazy arrays of a service that crashes and is started again."""

import pickle

import numpy as np
from numpy.testing import assert_array_equal


def test_an_array_and_its_workers_copies_outlast_a_crash(service):
    u = np.arange(1e4).reshape(100, 100)
    with service.connect() as stage:
        stage.put("u", u)
        lazy = stage.to_dask("u", 0)
    sent = pickle.dumps(lazy)
    service.crash()
    for each in lazy, pickle.loads(sent):
        assert_array_equal(each.compute(), u)
