"""The entries of `[egress] allow` that would let recorded connections through."""

import re
from collections.abc import Sequence
from typing import TypedDict

from gateway.analysis.egress import TCP_KINDS
from gateway.base import units
from gateway.policy.egress import HostPattern
from gateway.store.egress_queries import EgressColumns

_PLAIN_HOST = re.compile(r"[a-z\d_.:-]+", re.ASCII)  # an agent chose the text: it must not become a glob or a range


class AllowList(TypedDict):
    """`gateway egress --as-policy --json`."""

    allow: list[str]
    refused: list[str]


def allow_list(connections: Sequence[EgressColumns]) -> AllowList:
    allowed = set()
    refused = set()
    for connection in connections:
        pattern = _pattern(connection)
        if pattern is None:
            continue
        if connection["verdict"] != "allow":
            refused.add(pattern)
        elif connection["kind"] != "lookup":  # which needs no entry if no connection followed
            allowed.add(pattern)
    return AllowList(allow=sorted(allowed), refused=sorted(refused - allowed))


def _pattern(connection: EgressColumns) -> str | None:
    host = connection["host"]
    if connection["kind"] not in (*TCP_KINDS, "lookup") or not _PLAIN_HOST.fullmatch(host):
        return None
    pattern = units.authority(host, connection["port"]) if connection["port"] else host
    try:
        return None if HostPattern.parse(pattern).is_catch_all else pattern
    except ValueError:
        return None
