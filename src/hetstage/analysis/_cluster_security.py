"""Admits to a task's Dask cluster only those who hold the credentials that were made for it."""

import datetime
import functools
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
import distributed
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed.node import ServerNode

_TLS = "distributed.comm.tls"
_ROLES = ("scheduler", "worker", "client")


def new_credentials() -> str | None:
    """A certificate and its key, as PEM; `None` if Dask's configuration has the user's own.

    Those of `Security.temporary` begin at this very second, so a host whose clock is a little
    behind would refuse them.
    """
    if all(dask.config.get(f"{_TLS}.{key}", None) for key in ("ca-file", "scheduler.cert")):
        return None
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "hetstage")])
    now, year = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=365)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - year,
        not_valid_after=now + year,
    ).sign(key, hashes.SHA256())
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    return (certificate.public_bytes(pem) + secret).decode()


def require_tls(credentials: str | None) -> None:
    """For every scheduler, worker and client of this process. Each end checks the other."""
    settings: dict[str, object] = {
        "distributed.comm.require-encryption": True,
        "distributed.scheduler.dashboard.tls.cert": None,  # It would need no certificate.
    }
    if credentials:
        end = "-----END CERTIFICATE-----\n"
        certificate, _, key = credentials.partition(end)
        settings |= {f"{_TLS}.ca-file": certificate + end}
        settings |= {f"{_TLS}.{role}.cert": certificate + end for role in _ROLES}
        settings |= {f"{_TLS}.{role}.key": key for role in _ROLES}
    link = dask.config.get("distributed.dashboard.link").replace("{scheme}", "https")
    dask.config.set(settings | {"distributed.dashboard.link": link})


def guard_http(role: str) -> None:
    """Has the dashboard and the HTTP routes of this process ask for the certificate too.

    Dask's servers take a context for that, but nothing that starts them passes one on.
    """
    context = distributed.Security().get_listen_args(role)["ssl_context"]
    start = functools.partialmethod(ServerNode.start_http_server, ssl_options=context)
    ServerNode.start_http_server = start  # type: ignore[method-assign,assignment]


def connect(address: tuple[str, int]) -> ssl.SSLSocket:
    context: ssl.SSLContext = distributed.Security().get_connection_args("client")["ssl_context"]
    return context.wrap_socket(socket.create_connection(address))


@contextmanager
def shown_to_owner(credentials: str | None, file: Path) -> Iterator[None]:
    """Keeps the credentials in a private file, so that a notebook or a browser can join."""
    file.unlink(missing_ok=True)
    if credentials:
        file.touch(0o600, exist_ok=False)
        file.write_text(credentials)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)
