"""A bare connection to a service. It loads no NumPy."""

import os
from collections.abc import Mapping

from hetstage import _engine
from hetstage.client.engine_errors import translating


def open_client(
    address: str,
    timeout: float | None,
    identity: Mapping[str, str | int],
    directory: bytes = b"",
    tcp: bool = False,
    is_brief: bool = False,
) -> _engine.Client:
    """One that `is_brief` fails with a persistent service, and does not wait for the next."""
    with translating("connect to", address):
        return _engine.Client(os.fsencode(address), directory, tcp, is_brief, timeout, **identity)
