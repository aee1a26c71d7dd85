"""The name server of a sealed network. It asks nobody: each allowed name gets an address that stands for it."""

import ipaddress
import socket
import time
from collections.abc import Callable

from gateway.policy.egress import Address, EgressPolicy, is_local
from gateway.proxy.forward import dns, machine
from gateway.proxy.forward.ledger import Ledger

# The ranges set aside for benchmarks, which no real host has.
_STAND_INS = {4: ipaddress.ip_network("198.18.0.0/15"), 6: ipaddress.ip_network("2001:2::/111")}
_LOOPBACK = {4: ipaddress.ip_address("127.0.0.1"), 6: ipaddress.ip_address("::1")}
_MOST_NAMES = _STAND_INS[4].num_addresses - 2
_ONE_LOOKUP_SECONDS = 1
_MOST_RECENT = 1000


class NameServer:
    def __init__(self, policy: Callable[[], EgressPolicy], ledger: Ledger) -> None:
        self._policy = policy
        self._ledger = ledger
        self._search = machine.search_list()
        self._numbers: dict[str, int] = {}
        self._names: dict[str, str] = {}  # by the address that stands for each
        self._recent: dict[str, tuple[float, set[tuple[str, int]]]] = {}  # when a row was made, and for what questions

    def name_at(self, address: str) -> str | None:
        return self._names.get(address)

    def reply(self, message: bytes) -> bytes | None:
        question = dns.read_question(message)
        if question is None:
            return None
        if question.record_type == dns.PTR and question.name.endswith((".in-addr.arpa", ".ip6.arpa")):
            return question.no_such_name()
        name = self._meant(question.name)
        version = dns.IP_VERSIONS.get(question.record_type)
        if is_local(name) or name == socket.gethostname().lower():
            return question.answer(_LOOPBACK[version] if version else None)
        decision = self._policy().for_lookup(name)
        if self._is_new_lookup(name, question):
            row = self._ledger.open(name, 0, "lookup", None)
            row.verdict = "allow" if decision.allowed else "deny"
            row.rule = decision.rule
            self._ledger.close(row)
        if not decision.allowed or (name not in self._numbers and len(self._numbers) == _MOST_NAMES):
            return question.no_such_name()
        return question.answer(self._stand_in(name, version) if version else None)

    def _meant(self, asked: str) -> str:
        """The name without a search domain that the resolver put after it. The gateway's own resolver searches."""
        if self._policy().names(asked):
            return asked
        for domain in self._search.domains:
            bare = asked.removesuffix(f".{domain}")
            if bare != asked and (bare.count(".") < self._search.dots or bare in self._recent):
                return bare
        return asked

    def _is_new_lookup(self, name: str, question: dns.DnsQuestion) -> bool:
        """One lookup asks several different questions: for each IP version, and for each search domain."""
        asked = question.name, question.record_type
        began, questions = self._recent.get(name, (0, set()))
        if time.monotonic() - began < _ONE_LOOKUP_SECONDS and asked not in questions:
            questions.add(asked)
            return False
        if len(self._recent) > _MOST_RECENT:
            self._recent.clear()
        self._recent[name] = time.monotonic(), {asked}
        return True

    def _stand_in(self, name: str, version: int) -> Address:
        number = self._numbers.setdefault(name, len(self._numbers) + 1)
        address = _STAND_INS[version][number]
        self._names[str(address)] = name
        return address
