import pytest
from native.abi import Client

import hetstage as hs

PLUGINS = """
import hetstage as hs

@hs.reorg("native_halve")
def halve(block):
    return block[::2].astype("f4")
"""


def serve_in(folder):
    (folder / "plugins.py").write_text(PLUGINS)
    return hs.serve(memory="256MiB", plugins=[folder / "plugins.py"], listen="127.0.0.1")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve_in(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture
def c(service, stage):
    """The C API's."""
    with Client(service.address) as connected:
        yield connected
