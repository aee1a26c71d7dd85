"""Keeping web pages away from a server on loopback."""

import ipaddress
from collections.abc import Collection
from functools import lru_cache

from aiohttp import web


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rstrip(".") == "localhost"


def why_foreign(request: web.BaseRequest, hosts: Collection[str] = (), origins: Collection[str] = ()) -> str | None:
    """Why the request is refused, or None. A web page can reach loopback directly or by DNS rebinding."""
    if not request.raw_path.startswith("/"):
        return "this is a base URL, not a forward proxy"
    host = request.headers.get("host", "localhost").lower()
    origin = request.headers.get("origin")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    own_address = (request.get_extra_info("sockname") or ("",))[0]
    if not (name in hosts or is_loopback(name) or name == own_address):
        return f"the Host {host[:100]!r} is not this machine; list it under allow_hosts in gateway.toml to accept it"
    if origin is not None and origin.lower() != f"http://{host}" and origin not in origins:
        return f"the Origin {origin[:100]!r} is foreign; list it under allow_origins in gateway.toml to accept it"
    return None
