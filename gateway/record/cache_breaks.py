"""Holding each call's cache reads against the calls before it. The store has those, so restarts change nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.base.difftext import short_diff
from gateway.base.recent import Recent
from gateway.base.redact import redact
from gateway.meter import cachebreak
from gateway.meter.cachebreak import Break, CachedPrompt
from gateway.meter.parts import Counted
from gateway.meter.prices import Price
from gateway.store import contents
from gateway.store.contents import Layout
from gateway.store.library import Database
from gateway.store.queries import earlier_cache_users
from gateway.store.rows import CacheBreak, CallRow
from gateway.store.writer import Entry
from gateway.wire.jsonio import Json, Path, compact, dumps, loads
from gateway.wire.protocol import Protocol
from gateway.wire.vendors import VENDORS
from gateway.wire.view import Reply

_EARLIER = 3  # calls among which a call's predecessor is looked for


class _Prompt(NamedTuple):
    blocks: Sequence[Counted]
    paths: Sequence[Path]
    layout: Layout


class CacheBreaks:
    def __init__(self, db: Database, keep_text: bool) -> None:
        self._db = db
        self._keep_text = keep_text
        self._latest: Recent[str, tuple[str, _Prompt]] = Recent(64)  # by thread: a call's uid, and what was stored

    def find(
        self, entry: Entry, paths: Sequence[Path], reply: Reply, protocol: Protocol, price: Price | None
    ) -> CacheBreak | None:
        row = entry.row
        if entry.thread.kind == "side" or not entry.blocks or not row["input_tokens"]:
            return None
        if row["cache_read_tokens"] is None:
            return None
        cache_break = self._find(entry, _Prompt(entry.blocks, paths, entry.layout), reply, protocol, price)
        stored = _Prompt(entry.blocks, paths if self._keep_text else (), entry.layout)
        self._latest.put(entry.thread.id, (row["uid"], stored))
        return cache_break

    def _find(
        self, entry: Entry, prompt: _Prompt, reply: Reply, protocol: Protocol, price: Price | None
    ) -> CacheBreak | None:
        row = entry.row
        earlier = earlier_cache_users(self._db, entry.thread, row["started_at"], _EARLIER)
        current = _step(row, entry.layout.partial)
        if not earlier or not cachebreak.suspect(_step(earlier[0], entry.layout.partial), current):
            return None
        current = _filled(row, prompt)
        current.context_edits = reply.context_edits
        current.looks_back = protocol.vendor == "anthropic" or "claude" in (current.model or "")
        steps = (cachebreak.comparable(_filled(call, self._prompt_of(call)), current) for call in earlier)
        index, previous = cachebreak.predecessor(steps, current)
        vendor = VENDORS.get(protocol.vendor)
        first_party = row["upstream"] == protocol.vendor or (vendor and current.upstream == vendor.url.split("/")[2])
        was_used = any(call["cache_read_tokens"] or call["cache_write_tokens"] for call in earlier)
        cache_works = len(earlier) < _EARLIER or bool(current.read) or was_used
        broken = cachebreak.find(previous, current, protocol.uncached if first_party else (), cache_works)
        if broken is None:
            return None
        cost = None
        if price and price.rates and price.usd_rate:
            is_long = bool(row["cache_write_long_tokens"])
            cost = price.rates.miss_cost(broken.tokens, current.written, is_long) * price.usd_rate
        return {
            "cause": broken.cause,
            "where": broken.where,
            "tokens": broken.tokens,
            "cost_usd": cost,
            "previous_call": earlier[index]["id"],
            "diff": _diff(self._db, broken, previous, current, entry) if self._keep_text else None,
        }

    def _prompt_of(self, call: CallRow) -> _Prompt:
        latest = self._latest.get(call["thread"])
        if latest and latest[0] == call["uid"]:
            return latest[1]
        resolved = contents.resolve(self._db, call["id"])
        paths = [tuple(path) for path in loads(resolved.frame)[1]] if resolved and resolved.frame else []
        return _Prompt(contents.blocks_of(self._db, call["id"]), paths, contents.layout(self._db, call["id"]))


def _step(row: CallRow, unseen_is_history: bool) -> CachedPrompt:
    # What a provider's own tools add is gone by the next call; history that it holds is not.
    held = sum(loads(row["held_parts"]).values()) if row["held_parts"] else 0
    passing = 0 if unseen_is_history else (row["part_unseen"] or 0) - held
    url = row["url"] or ""
    return CachedPrompt(
        at=row["started_at"],
        model=row["model"],
        upstream=url.split("/")[2] if "://" in url else "",
        input=(row["input_tokens"] or 0) - passing,
        read=row["cache_read_tokens"] or 0,
        written=row["cache_write_tokens"],
        ttl=row["cache_ttl"],
    )


def _filled(row: CallRow, prompt: _Prompt) -> CachedPrompt:
    blocks, paths, layout = prompt
    step = _step(row, layout.partial)
    start, end = layout.held
    step.blocks = [block for block in blocks if block.kind != "deferred_tool"]
    step.paths = [*paths[:start], *[None] * (end - start), *paths[start:]][: len(step.blocks)] if paths else ()
    step.marks = [position for position, _ in layout.marks]
    step.chained = end > start
    step.settings = layout.settings
    return step


def _diff(db: Database, broken: Break, previous: CachedPrompt, current: CachedPrompt, entry: Entry) -> str | None:
    old: Json = ""
    new: Json = ""
    if broken.before is not None:
        stored = contents.block_value(db, previous.blocks[broken.before].hash)
        old = "" if stored is None else stored
    if broken.after is not None and (hash_ := current.blocks[broken.after].hash) in entry.bodies:
        # Redacted first, since part of a key no longer looks like one.
        new = loads(redact(dumps(entry.bodies[hash_]), entry.credentials))
    texts = [value if isinstance(value, str) else compact(value) for value in (old, new)]
    return short_diff(*texts) if texts[0] != texts[1] else None
