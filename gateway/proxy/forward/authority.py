"""The private certificate authority behind --intercept. Only a child's environment ever trusts it."""

import os
import re
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import cast

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from mitmproxy import certs
from OpenSSL import SSL

from gateway.base import paths
from gateway.base.errors import UserError
from gateway.policy.egress import as_address
from gateway.proxy.forward.environment import CA_VARIABLES

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, home: Path, ca_file: Path | None, ca_variables: Sequence[str]) -> None:
        self._variables = (*CA_VARIABLES, *ca_variables)
        self._folder = paths.private_folder(home / "ca")
        self._ca_file = ca_file
        path = self._folder / "key.pem"
        try:
            if not path.exists():
                _create(path)
            self._key, self._certificate = _parse(path.read_bytes())
        except (OSError, ValueError, TypeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a key and a certificate"
            raise UserError(f"Cannot use {path}: {cause}. Delete it, and a new authority will be made.") from None
        self._context = lru_cache(maxsize=256)(self._context_for)

    def bundle(self, env: Mapping[str, str]) -> Path:
        """The system's authorities, those that `env` names, and ours. Named by content: gateways share the folder."""
        named = map(env.get, self._variables)
        certificates: list[bytes] = []
        for source in filter(None, (ssl.get_default_verify_paths().cafile, certifi.where(), self._ca_file, *named)):
            with suppress(OSError):  # the child could not have read it either
                certificates += _CERTIFICATE.findall(Path(source).read_bytes())
        content = b"\n".join(dict.fromkeys([*certificates, self._certificate.public_bytes(_PEM).strip()])) + b"\n"
        path = self._folder / f"bundle-{sha256(content).hexdigest()[:12]}.pem"
        if not path.exists():
            paths.write_private(path, content)
        return path

    def accept(self, host: str) -> SSL.Connection:
        """The server's side of a TLS connection, as `host`."""
        connection = SSL.Connection(self._context(host))
        connection.set_accept_state()
        return connection

    def _context_for(self, host: str) -> SSL.Context:
        address = as_address(host)
        name = x509.IPAddress(address) if address else x509.DNSName(host)
        context = SSL.Context(SSL.TLS_SERVER_METHOD)
        context.set_min_proto_version(SSL.TLS1_2_VERSION)
        context.use_certificate(certs.dummy_cert(self._key, self._certificate, host, [name]).to_cryptography())
        context.use_privatekey(self._key)
        context.set_alpn_select_callback(
            lambda _, offers: b"http/1.1" if b"http/1.1" in offers else SSL.NO_OVERLAPPING_PROTOCOLS
        )
        return context


@lru_cache(maxsize=1)  # checking a key takes 50 ms, and an experiment starts a gateway for each trial
def _parse(stored: bytes) -> tuple[rsa.RSAPrivateKey, x509.Certificate]:
    key = cast(rsa.RSAPrivateKey, certs.load_pem_private_key(stored, None))  # as `_create` made it
    return key, x509.load_pem_x509_certificate(stored)


def _create(path: Path) -> None:
    key, certificate = certs.create_ca("gateway", "gateway private authority", 2048)
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    draft = path.with_suffix(f".{os.getpid()}")
    paths.write_private(draft, secret + certificate.public_bytes(_PEM))
    try:
        with suppress(FileExistsError):  # another gateway was first, and may already be signing with its key
            os.link(draft, path)
    finally:
        draft.unlink()
