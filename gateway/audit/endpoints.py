"""Whether a URL sends clear text off this machine. Nothing is resolved or dialled."""

import re
from urllib.parse import unquote

from gateway.audit.credentials import VARIABLE, literal
from gateway.policy.egress import is_local

# Clients read a backslash as a slash, so it ends the host here too.
_CLEAR = re.compile(r"(?:http|ws)://(?:[^/\\?#]*@)?(\[[^\]]*\]|[^/\\?#:]*)", re.IGNORECASE)


def is_plaintext(url: str) -> bool:
    address = _CLEAR.match(literal(url).strip())
    return address is not None and not _may_be_local(unquote(address[1]).lower().removesuffix("."))


def _may_be_local(host: str) -> bool:
    return host.endswith(VARIABLE) or host in ("localhost.localdomain", "ip6-localhost") or is_local(host)
