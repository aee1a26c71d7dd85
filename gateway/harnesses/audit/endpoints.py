"""Whether a URL sends clear text off this machine. Nothing is resolved or dialled."""

import ipaddress
import re
import socket
from urllib.parse import unquote

from gateway.harnesses.audit.credentials import VARIABLE, literal

# Clients read a backslash as a slash, so it ends the host here too.
_CLEAR = re.compile(r"(?:http|ws)://(?:[^/\\?#]*@)?(\[[^\]]*\]|[^/\\?#:]*)", re.IGNORECASE)


def is_plaintext(url: str) -> bool:
    found = _CLEAR.match(literal(url).strip())
    return found is not None and not _may_be_local(unquote(found[1]).lower().removesuffix("."))


def _may_be_local(host: str) -> bool:
    if host.endswith((VARIABLE, ".localhost")) or host in ("localhost", "localhost.localdomain", "ip6-localhost"):
        return True
    try:
        if re.fullmatch(r"[0-9a-fx.]+", host):  # 127.1, 0x7f.0.0.1 and 2130706433 are addresses too
            host = socket.inet_ntoa(socket.inet_aton(host))
        address = ipaddress.ip_address(host.strip("[]"))
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
