"""From a finished exchange to a store entry: count its blocks, price it, find a cache break. Off the event loop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

from gateway.base.recent import Recent
from gateway.config.options import Config
from gateway.meter import counting
from gateway.meter.measure import Context, Meter
from gateway.meter.parts import Counted, Segment
from gateway.meter.prices import Purchase
from gateway.meter.threads import Thread
from gateway.record import rows
from gateway.record.attribution import Attributor
from gateway.record.cache_breaks import CacheBreaks
from gateway.record.exchange import Exchange
from gateway.record.faults import Faults
from gateway.record.replies import note_unreadable, outcome_of
from gateway.record.requests import Reading, fingerprint, hash_context
from gateway.record.sessions import Sessions
from gateway.store import contents, queries
from gateway.store.contents import Layout
from gateway.store.library import Database
from gateway.store.usage import routed_servers
from gateway.store.writer import Entry, NewResult
from gateway.wire import charges, frames, jsonio, limits
from gateway.wire.jsonio import Json, compact
from gateway.wire.protocol import Protocol
from gateway.wire.view import Block, Reply, Text, ToolCall, Usage


@dataclass(slots=True)
class _KeptCall:
    """A call whose history the provider may keep: what it read, and what it answered."""

    blocks: list[Counted]
    layout: Layout
    reply: Reply


class Accountant:
    def __init__(self, db: Database, meter: Meter, sessions: Sessions, config: Config, faults: Faults) -> None:
        self._db = db
        self._meter = meter
        self._sessions = sessions
        self._config = config
        self._faults = faults
        self._attributor = Attributor(config)
        self._cache_breaks = CacheBreaks(db, config.bodies)
        self._by_thread: Recent[str, list[Counted]] = Recent(64)  # the blocks of each thread's latest request
        self._by_hash: Recent[bytes, Counted] = Recent(4000)
        self._kept_calls: Recent[str, _KeptCall] = Recent(64)  # by their replies' ids

    def entry(self, exchange: Exchange) -> Entry:
        reading, reply, thread = self._sessions.settle(exchange)
        request = reading.request
        if reading.problem:
            note_unreadable(exchange, self._faults, reading.problem)
        if exchange.fetched_id:  # the call that made this reply is the one that is paid for
            reply = replace(reply, id=None, usage=Usage())
        own_blocks = self._count_request(exchange, reading, thread)
        bodies = {counted.hash: block.value for counted, block in zip(own_blocks, request.blocks, strict=True)}
        context, layout = self._context(exchange, reading, own_blocks, bodies)
        context.thread = thread.id
        if reply.id and (request.previous_id or exchange.transport == "websocket"):
            self._kept_calls.put(
                reply.id, _KeptCall(context.blocks, layout, Reply(items=reply.items, usage=reply.usage))
            )

        upstream = exchange.upstream.name if exchange.upstream else ""
        reply = replace(reply, tier=charges.billed_tier(request, reply, upstream, exchange.headers))
        purchase = _purchase(exchange, reading, reply)
        figures = self._meter.measure(request, context, reply, purchase, _was_rejected(exchange, reading, reply))
        row = rows.call_row(exchange, reading, reply, thread, figures, self._meter.counter.name, self._config)
        entry = Entry(row, thread, context.blocks, layout, bodies, credentials=exchange.credentials())
        entry.relabelled = self._sessions.take_relabelled()
        judged_calls = rows.judged_calls(exchange, reply)
        entry.tool_calls = rows.tool_call_rows(judged_calls, reading.profile.prompt, self._servers, entry.credentials)
        entry.urls = rows.url_rows(judged_calls, entry.credentials)
        entry.attribution = self._attributor.of_call(reading, thread)
        entry.limit_readings = limits.in_headers(exchange.reply_headers) + reply.limit_readings
        entry.results = _new_results(request.blocks, own_blocks)

        protocol = exchange.protocol
        paths = [block.path for block in request.blocks]
        if broken := self._cache_breaks.find(entry, paths, reply, protocol, figures.price):
            row["cache_break"] = compact({**broken, "diagnosis": reply.diagnosis})
        if isinstance(reply.body, dict):
            entry.reply = jsonio.dumps({key: value for key, value in reply.body.items() if key not in protocol.echoed})
        if request.body:
            entry.paths = jsonio.dumps(paths)
            entry.frame = frames.frame_of(request)
        return entry

    def _servers(self) -> set[str]:
        return routed_servers(self._db)

    def _count_request(self, exchange: Exchange, reading: Reading, thread: Thread) -> list[Counted]:
        latest = self._by_thread.get(thread.id) or []
        counted = []
        for position, (hash_, _) in enumerate(reading.fingerprints):
            if position < len(latest) and latest[position].hash == hash_:
                counted.append(latest[position])
            else:
                counted.append(self._count(reading.request.blocks[position], hash_, exchange, reading))
        self._by_thread.put(thread.id, counted)
        return counted

    def _count(self, block: Block, hash_: bytes, exchange: Exchange, reading: Reading) -> Counted:
        """Only a block that is neither in memory nor in the store is tokenised."""
        counted = self._by_hash.get(hash_) or contents.block_by_hash(self._db, hash_)
        if counted is None:
            dialect = reading.profile.prompt
            segments = counting.segments(block, self._meter.counter, dialect, exchange.protocol.vendor)
            server = "" if block.kind == "media" else dialect.server_of(block.label, block.namespace, self._servers)
            counted = Counted(hash_, block.kind, (block.label or block.namespace)[:200], server[:200], segments)
        self._by_hash.put(hash_, counted)
        return counted

    def _context(
        self, exchange: Exchange, reading: Reading, own_blocks: list[Counted], bodies: dict[bytes, Json]
    ) -> tuple[Context, Layout]:
        """All that the model read: the request, with any history that the provider kept put after its preface."""
        request = reading.request
        kept_blocks: list[Counted] = []
        partial = bool(request.previous_id)
        if request.previous_id and (earlier := self._kept_call(request.previous_id, exchange.protocol)):
            kept_blocks = self._kept_blocks(earlier, exchange, reading, bodies)
            partial = earlier.layout.partial
        start = request.preface
        end = start + len(kept_blocks)
        context = Context(own_blocks[:start] + kept_blocks + own_blocks[start:], range(start, end), partial)
        layout = Layout(start, (start, end) if kept_blocks else (0, 0), partial)
        layout.marks = [
            (index if index < start else index + len(kept_blocks), block.mark)
            for index, block in enumerate(request.blocks)
            if block.mark
        ]
        layout.settings = {key: _brief(compact(value)) for key, value in request.settings.items()}
        return context, layout

    def _kept_blocks(
        self, earlier: _KeptCall, exchange: Exchange, reading: Reading, bodies: dict[bytes, Json]
    ) -> list[Counted]:
        request = reading.request
        keeps_preface = request.inherits_preface and not request.preface
        inherited = earlier.blocks if keeps_preface else earlier.blocks[earlier.layout.preface :]
        blocks = [block for block in inherited if block.kind != "deferred_tool"]
        if thought := earlier.reply.usage.reasoning:
            hash_ = sha256(jsonio.utf8(f"reasoning {request.previous_id}")).digest()[:16]
            blocks.append(Counted(hash_, "reasoning", "", "", (Segment("reasoning", "", "", thought),)))
        for block in _as_history(earlier.reply):
            hash_ = fingerprint(block, hash_context(reading.harness, exchange), reading.profile.prompt).hash
            blocks.append(self._count(block, hash_, exchange, reading))
            bodies[hash_] = block.value
        return blocks

    def _kept_call(self, reply_id: str, protocol: Protocol) -> _KeptCall | None:
        if kept := self._kept_calls.get(reply_id):
            return kept
        call = queries.call_with_reply(self._db, reply_id)
        if call is None:
            return None
        body = contents.reply_of(self._db, call["id"])
        layout = contents.layout(self._db, call["id"])
        layout.partial = layout.partial or (body is None and bool(call["output_tokens"]))
        reply = protocol.read_reply(body) if body else Reply()
        return _KeptCall(contents.blocks_of(self._db, call["id"]), layout, reply)


def _purchase(exchange: Exchange, reading: Reading, reply: Reply) -> Purchase:
    models = tuple(dict.fromkeys(filter(None, (reply.model, reading.request.model))))
    upstream = exchange.upstream.name if exchange.upstream else ""
    return Purchase(models, exchange.started_at, exchange.url.partition("?")[0], upstream, tuple(reply.tier.items()))


def _was_rejected(exchange: Exchange, reading: Reading, reply: Reply) -> bool:
    """Whether no model can have read the request."""
    if not reading.request.blocks or (exchange.status or 0) >= 300:
        return True
    return outcome_of(exchange, reply) in ("error", "blocked") and not reply.items and not reply.ended


def _new_results(blocks: Sequence[Block], counted: Sequence[Counted]) -> list[NewResult]:
    """The results after the model's last turn; of a result in several blocks, the largest."""
    largest: dict[str | int, int] = {}  # a call's id, or else a position -> a position
    for position in reversed(range(len(blocks))):
        block = blocks[position]
        if block.kind in ("assistant", "tool_call"):
            break
        if block.kind == "tool_result" or block.call_id:
            key = block.call_id or position
            if key not in largest or counted[position].tokens > counted[largest[key]].tokens:
                largest[key] = position
    return [NewResult(blocks[at].call_id, blocks[at].label, counted[at].hash) for at in reversed(largest.values())]


def _as_history(reply: Reply) -> list[Block]:
    blocks = []
    for item in reply.items:
        if isinstance(item, ToolCall):
            value = {"id": item.id, "name": item.name, "arguments": item.arguments}
            blocks.append(Block("tool_call", (), value, item.name, item.namespace, item.id, shown=item.arguments))
        elif isinstance(item, Text):
            blocks.append(Block("assistant", (), item.text))
    return blocks


def _brief(text: str) -> str:
    if len(text) <= 80:
        return text
    return "#" + sha256(text.encode()).hexdigest()[:12]
