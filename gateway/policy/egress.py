"""Which connections may leave: by host pattern, port and address range. A denial beats an allowance."""

import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

type Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_PATTERN = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<host>[^:]*))(?::(?P<low>\d+)(?:-(?P<high>\d+))?|:\*)?")
_NAME = re.compile(r"[a-z\d_*.-]+")
_NUMERIC = re.compile(r"((0x[\da-f]*|\d+)\.){0,3}(0x[\da-f]*|\d+)")


class Decision(NamedTuple):
    allowed: bool
    rule: str | None


def normal_host(host: str) -> str:
    host = host.strip().strip("[]")
    if not host.isascii():
        try:
            host = host.encode("idna").decode()
        except UnicodeError:
            return host.lower()
    return host.lower().rstrip(".")


def as_address(host: str) -> Address | None:
    """Resolvers also take 2130706433 and 0x7f.1 for an address, and IPv6 can carry an IPv4 one."""
    try:
        address = ipaddress.ip_address(socket.inet_aton(host) if _NUMERIC.fullmatch(host) else host.partition("%")[0])
    except (ValueError, OSError):
        return None
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_unspecified:  # dialling it reaches this machine
        return ipaddress.ip_address("127.0.0.1" if address.version == 4 else "::1")
    return address


def is_local(host: str) -> bool:
    """Whether the host is this machine, as far as its spelling tells."""
    name = normal_host(host)
    address = as_address(name)
    return address.is_loopback if address else name.rpartition(".")[2] == "localhost"


@dataclass(frozen=True, slots=True)
class HostPattern:
    text: str
    name: str | None  # a glob
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None
    ports: range

    @classmethod
    def parse(cls, text: str) -> "HostPattern":
        """Raises ValueError with the cause."""
        bare = text.strip()
        if "://" in bare:
            raise ValueError(f"{text!r} is a URL; give only its host, as in 'example.com' or 'example.com:443'")
        found = _PATTERN.fullmatch(f"[{bare}]" if bare.count(":") > 1 and "[" not in bare else bare)
        if not found or not bare:
            raise ValueError(f"{text!r} is not HOST, HOST:PORT or HOST:LOW-HIGH")
        low, high = int(found["low"] or 0), int(found["high"] or found["low"] or 65535)
        if not low <= high <= 65535:
            raise ValueError(f"{text!r} has a port outside 0-65535, or a range that runs backwards")
        host, ports = normal_host(found["bracketed"] or found["host"] or "*"), range(low, high + 1)
        if "/" in host or as_address(host):
            try:
                return cls(
                    text, None, ipaddress.ip_network(host if "/" in host else str(as_address(host)), False), ports
                )
            except ValueError:
                raise ValueError(
                    f"{text!r} is not an address range such as '10.0.0.0/8'; paths cannot be matched"
                ) from None
        if not _NAME.fullmatch(host) or host.startswith(".") or _NUMERIC.fullmatch(host):
            raise ValueError(f"{text!r} is not a host, a pattern such as '*.example.com', or an address")
        return cls(text, host, None, ports)

    @property
    def is_catch_all(self) -> bool:
        return self.network.prefixlen == 0 if self.network else self.name == "*"

    def matches(self, host: str, port: int) -> bool:
        host = normal_host(host)
        address = as_address(host)
        if port not in self.ports:
            return False
        if self.network:
            return address is not None and address in self.network
        return fnmatchcase(str(address or host), self.name or "")


@dataclass(frozen=True, slots=True)
class EgressPolicy:
    allow: Sequence[HostPattern] = ()
    deny: Sequence[HostPattern] = ()
    default_rule: str | None = None  # why everything else is denied; None when it is allowed
    loopback_rule: str | None = None  # why this machine is denied unless an allowance names it

    def sandboxed(self) -> "EgressPolicy":
        return replace(self, loopback_rule="the host's loopback, and not in egress.allow")

    def sealed(self) -> "EgressPolicy":
        return replace(self, default_rule=self.default_rule or "--sealed, and not in egress.allow")

    @property
    def allows_loopback(self) -> bool:
        """Whether an allowance names this machine outright."""
        return any(host.name == "localhost" or (host.network and host.network.is_loopback) for host in self.allow)

    def names(self, host: str) -> bool:
        """Whether a rule is about this host in particular, on any port."""
        patterns = (*self.deny, *self.allow)
        return any(not pattern.is_catch_all and pattern.matches(host, pattern.ports[0]) for pattern in patterns)

    def for_lookup(self, name: str) -> Decision:
        """Whether the name itself is allowed on some port. Address rules have no say: they would need a real lookup."""
        for denied in self.deny:
            if denied.ports[0] <= 1 and denied.matches(name, 65535):
                return Decision(False, f"egress.deny {denied.text}")
        for allowed in self.allow:
            if allowed.matches(name, allowed.ports[0]):
                return Decision(True, f"egress.allow {allowed.text}")
        return Decision(self.default_rule is None, self.default_rule)

    def by_name(self, host: str, port: int) -> Decision | None:
        """None when only the addresses can decide. A lookup can itself carry data out, so none is asked for idly."""
        decision = self._decide([host], port)
        if not decision.allowed and _first(self.deny, [host], port):
            return decision
        could_change = self.deny if decision.allowed else self.allow
        has_ranges = any(pattern.network and port in pattern.ports for pattern in could_change)
        if has_ranges and not as_address(normal_host(host)):
            return None
        return decision

    def by_address(self, host: str, address: str, port: int) -> Decision:
        return self._decide([host, str(address)], port)

    def _decide(self, names: list[str], port: int) -> Decision:
        if denied := _first(self.deny, names, port):
            return Decision(False, f"egress.deny {denied.text}")
        if self.loopback_rule and any(map(is_local, names)):
            listed = _first([pattern for pattern in self.allow if not pattern.is_catch_all], names, port)
            return Decision(True, f"egress.allow {listed.text}") if listed else Decision(False, self.loopback_rule)
        if allowed := _first(self.allow, names, port):
            return Decision(True, f"egress.allow {allowed.text}")
        return Decision(self.default_rule is None, self.default_rule)


def _first(patterns: Sequence[HostPattern], names: list[str], port: int) -> HostPattern | None:
    return next((pattern for pattern in patterns if any(pattern.matches(name, port) for name in names)), None)
