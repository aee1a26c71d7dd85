"""What this machine's own files say of its names and servers."""

import ipaddress
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from gateway.policy.egress import as_address, normal_host

_LISTENING = "0A"


@dataclass(frozen=True)
class SearchList:
    domains: list[str]
    dots: int  # a name with fewer is first tried with each domain after it


def search_list() -> SearchList:
    text = _read("/etc/resolv.conf")
    lists = re.findall(r"(?m)^(?:search|domain)[ \t]+(.*)", text) or [""]
    dots = re.findall(r"(?m)^options.*\bndots:(\d+)", text) or ["1"]
    return SearchList([normal_host(domain) for domain in lists[-1].split()], int(dots[-1]))


def names_in_hosts_file(address: str) -> list[str]:
    """A program finds these names without a lookup, so all that the gateway sees of them is the address."""
    names = ["localhost"] if address in ("127.0.0.1", "::1") else []
    for line in _read("/etc/hosts").splitlines():
        words = line.partition("#")[0].split()
        if words and words[0] == address:
            names += map(normal_host, words[1:])
    return names


def is_listening(address: str, port: int) -> bool:
    """Whether a server of the gateway's own network has this address, without connecting to it."""
    wanted = as_address(address)
    for line in (_read("/proc/self/net/tcp") + _read("/proc/self/net/tcp6")).splitlines():
        _, local, _, state, *_ = line.split()
        if state != _LISTENING or not local.endswith(f":{port:04X}"):
            continue
        words = re.findall(r"\w{8}", local)
        bound = ipaddress.ip_address(b"".join(int(word, 16).to_bytes(4, sys.byteorder) for word in words))
        if bound.is_unspecified or as_address(str(bound)) == wanted:
            return True
    return False


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
