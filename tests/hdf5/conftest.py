from contextlib import ExitStack

import pytest
from hdf5.programs import Site

import hetstage as hs


@pytest.fixture
def site(tmp_path):
    with hs.serve(memory="512MiB") as service, ExitStack() as cleanup:
        yield Site(tmp_path, service.address, cleanup)
