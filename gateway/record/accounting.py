"""From an exchange's bytes to a store entry: parse, count, place, price. Runs off the event loop."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import NamedTuple

from gateway.base.recent import Recent
from gateway.base.redact import redact_text
from gateway.config.upstreams import without_secrets
from gateway.harnesses.profile import Profile
from gateway.harnesses.recognise import identify, profile_of, recognise
from gateway.meter import counting, parts, threads, urls
from gateway.meter.dialect import Dialect
from gateway.meter.measure import Context, Figures, Meter, item_text
from gateway.meter.parts import Counted, Segment
from gateway.meter.prices import Purchase
from gateway.meter.threads import Client, Clues, Thread, Tracker
from gateway.record.cache_breaks import cache_break
from gateway.record.exchange import MAX_REPLY, Exchange
from gateway.record.faults import Faults
from gateway.record.requests import Reading, Tally
from gateway.store import contents, queries
from gateway.store.contents import Layout
from gateway.store.database import Row
from gateway.store.library import Database
from gateway.store.mcp import arguments_hash
from gateway.store.writer import Entry
from gateway.wire import encoding, frames, jsonio, replies
from gateway.wire.jsonio import Json, compact
from gateway.wire.protocol import Protocol
from gateway.wire.vendors import REQUEST_ID_HEADERS
from gateway.wire.view import Block, Reply, Request, Text, ToolCall

_OPENING = 20_000


@dataclass(slots=True)
class _Past:
    """A call whose history the provider may hold: what it read, and what it answered."""

    thread: str
    blocks: list[Counted]
    layout: Layout
    reply: Reply


class _Read(NamedTuple):
    request: Request
    harness: str | None
    bodies: dict[bytes, Json]
    own: list[Counted]
    context: Context
    layout: Layout
    clues: Clues
    thread: Thread


class Accountant:
    def __init__(
        self, db: Database, meter: Meter, profiles: Mapping[str, Profile], faults: Faults, run: str | None, bodies: bool
    ) -> None:
        self.db, self._meter, self._profiles, self._faults = db, meter, profiles, faults
        self._run, self._bodies = run, bodies
        self._tracker = Tracker(queries.recent_threads(db))
        self.in_flight: dict[Exchange, Thread] = {}
        self._tally = Tally(db, meter.counter)
        self._pasts: Recent[str, _Past] = Recent(64)

    def place_early(self, exchange: Exchange) -> Thread:
        """Settle a call's thread before it has a reply, for a budget or a question."""
        if exchange not in self.in_flight:
            self.in_flight[exchange] = self._read(exchange, None, quiet=True).thread
        return self.in_flight[exchange]

    def _read(self, exchange: Exchange, thread: Thread | None, quiet: bool = False) -> _Read:
        protocol = exchange.target.protocol
        assert protocol
        request = self._request(exchange, protocol, quiet)
        harness = recognise(self._profiles, exchange.headers, request)
        profile = profile_of(self._profiles, harness)
        reading = Reading(harness, protocol, profile.prompt)
        own = self._tally.count(request, len(exchange.request or b""), reading)
        bodies = {one.hash: block.value for one, block in zip(own, request.blocks, strict=True)}
        past = self._past(request.previous_id, protocol) if request.previous_id else None
        context, layout = self._context(request, own, past, reading, bodies)
        clues = _clues(exchange.started_at, request, context, profile.prompt)
        clues.continues = past.thread if past else None
        client = Client(harness, exchange.target.label, self._run)
        thread = thread or self._tracker.place(client, identify(profile, exchange.headers, request), clues)
        context.thread = thread.id
        return _Read(request, harness, bodies, own, context, layout, clues, thread)

    def entry(self, exchange: Exchange) -> Entry:
        protocol = exchange.target.protocol
        assert protocol
        request, harness, bodies, own, context, layout, clues, thread = self._read(
            exchange, self.in_flight.pop(exchange, None)
        )
        profile, reply = profile_of(self._profiles, harness), self._reply(exchange, protocol)
        relabelled, self._tracker.relabelled = self._tracker.relabelled, []

        outcome = _outcome(exchange, reply)
        models = tuple(dict.fromkeys(filter(None, (reply.model, request.model))))
        upstream = exchange.upstream
        purchase = Purchase(
            models,
            exchange.started_at,
            exchange.url.partition("?")[0],
            upstream.name if upstream else "",
            tuple(reply.tier.items()),
        )
        rejected = not request.blocks or (outcome in ("error", "blocked") and not reply.items and not reply.ended)
        rejected = rejected or (exchange.status or 0) >= 300
        figures = self._meter.measure(request, context, reply, purchase, rejected)
        self._tracker.advance(thread, clues, reply, settled=outcome == "complete" and not figures.truncation)
        if reply.id and (request.previous_id or exchange.transport == "websocket"):
            self._pasts.put(
                reply.id, _Past(thread.id, context.blocks, layout, Reply(items=reply.items, usage=reply.usage))
            )

        row = self._exchange_row(exchange, request, reply) | _figures_row(figures)
        row |= {"harness": harness, "outcome": outcome, "tokenizer": self._meter.counter.name}
        entry = Entry(row, thread, context.blocks, layout, bodies, relabelled=relabelled)
        entry.credentials = exchange.credentials()
        entry.tool_calls = [
            _tool_call_row(item, profile.prompt, entry.credentials) | _verdict(item, exchange)
            for item in reply.items
            if isinstance(item, ToolCall)
        ]
        entry.urls = _url_rows(reply, entry.credentials)
        entry.results = _new_results(request.blocks, own)
        paths = [block.path for block in request.blocks]
        if broken := cache_break(self.db, entry, paths, protocol, figures.price, self._bodies):
            row["cache_break"] = compact(broken | {"diagnosis": reply.diagnosis})
        if isinstance(reply.body, dict):
            entry.reply = jsonio.dumps({key: value for key, value in reply.body.items() if key not in protocol.echoed})
        if request.body:
            entry.paths, entry.frame = jsonio.dumps(paths), frames.frame_of(request)
        return entry

    def bare_entry(self, exchange: Exchange, note: str) -> Entry:
        """A row for a call whose content could not be processed."""
        return self.entry(replace(exchange, request=None, chunks=[], notes=[note]))

    def _request(self, exchange: Exchange, protocol: Protocol, quiet: bool) -> Request:
        endpoint = exchange.target.endpoint
        assert endpoint
        if exchange.request is not None:
            try:
                return self._tally.read(exchange.request, protocol, endpoint)
            except (ValueError, RecursionError) as error:
                if not quiet:
                    self._unreadable(exchange, f"the request is malformed JSON, or too large to read ({error})")
        return Request({}, endpoint.operation, endpoint.model)

    def _reply(self, exchange: Exchange, protocol: Protocol) -> Reply:
        if exchange.reply_bytes > MAX_REPLY:
            self._unreadable(exchange, f"only the first {MAX_REPLY >> 20} MB of the reply were metered")
        if not exchange.chunks:
            return Reply()
        try:
            if exchange.transport == "websocket":
                return replies.from_events(protocol, map(jsonio.loads_if_sparse, exchange.chunks))
            coding = exchange.reply_headers.get("content-encoding", "")
            body = encoding.decode(b"".join(exchange.chunks), coding, MAX_REPLY)
            if (exchange.status or 0) >= 400:
                return replies.read_error(protocol, body)
            return replies.read(protocol, body)
        except (ValueError, RecursionError) as error:
            if exchange.ending == "complete":
                self._unreadable(exchange, f"the reply could not be read ({error})")
            return Reply()

    def _unreadable(self, exchange: Exchange, note: str) -> None:
        exchange.notes.append(note)
        self._faults.report("unreadable", f"Relayed {without_secrets(exchange.target.path)}, but {note}.")

    def _past(self, response_id: str, protocol: Protocol) -> _Past | None:
        if past := self._pasts.get(response_id):
            return past
        if row := queries.call_with_reply(self.db, response_id):
            body, layout = contents.reply_of(self.db, row["id"]), contents.layout(self.db, row["id"])
            layout.partial = layout.partial or (body is None and bool(row["output_tokens"]))
            reply = protocol.read_reply(body) if body else Reply()
            return _Past(row["thread"], contents.blocks_of(self.db, row["id"]), layout, reply)
        return None

    def _context(
        self, request: Request, own: list[Counted], past: _Past | None, reading: Reading, bodies: dict[bytes, Json]
    ) -> tuple[Context, Layout]:
        held: list[Counted] = []
        if past:
            keeps_preface = request.inherits_preface and not request.preface
            held = [
                one for one in past.blocks[0 if keeps_preface else past.layout.preface :] if one.kind != "deferred_tool"
            ]
            if thought := past.reply.usage.reasoning:
                hash_ = sha256(jsonio.utf8(f"reasoning {request.previous_id}")).digest()[:16]
                held.append(Counted(hash_, "reasoning", "", "", (Segment("reasoning", "", "", thought),)))
            for block in _as_history(past.reply):
                held.append(self._tally.block(block, reading))
                bodies[held[-1].hash] = block.value
        start = request.preface
        partial = past.layout.partial if past else bool(request.previous_id)
        context = Context(own[:start] + held + own[start:], range(start, start + len(held)), partial)
        layout = Layout(start, (start, start + len(held)) if held else (0, 0), partial)
        layout.marks = [
            (index + (len(held) if index >= start else 0), block.mark)
            for index, block in enumerate(request.blocks)
            if block.mark
        ]
        layout.settings = {key: _brief(compact(value)) for key, value in request.settings.items()}
        return context, layout

    def _exchange_row(self, exchange: Exchange, request: Request, reply: Reply) -> Row:
        error = exchange.error or reply.error
        if error and not exchange.error and not self._bodies:
            error = error.partition(":")[0][:60]  # the provider's message may quote the prompt
        return {
            "uid": secrets.token_hex(8),
            "run": self._run,
            "started_at": exchange.started_at,
            "ttfb_ms": exchange.ttfb_ms,
            "duration_ms": exchange.duration_ms,
            "label": exchange.target.label,
            "user_agent": exchange.headers.get("user-agent", "")[:200] or None,
            "protocol": exchange.target.protocol and exchange.target.protocol.name,
            "transport": exchange.transport,
            "upstream": (exchange.upstream and exchange.upstream.name) or None,
            "url": without_secrets(exchange.url or exchange.target.path),
            "model": (request.model or reply.model or "")[:200] or None,
            "served_model": reply.model and reply.model[:200],
            "tier": compact(reply.tier) if reply.tier else None,
            "status": exchange.status,
            "error": error and redact_text(error[:4000], exchange.credentials())[:2000],
            "note": "; ".join(exchange.notes) or None,
            "request_id": next(filter(None, map(exchange.reply_headers.get, REQUEST_ID_HEADERS)), None),
            "response_id": reply.id,
            "request_bytes": exchange.request_bytes,
            "reply_bytes": exchange.reply_bytes,
            "max_output_tokens": request.max_output,
            "stop_reason": reply.stop,
            "context_overflow": reply.limit == "context",
            "cache_ttl": request.cache_ttl,
            "cache_break": None,
        }


def _outcome(exchange: Exchange, reply: Reply) -> str:
    if exchange.ending == "blocked":
        return "blocked"
    if reply.error or (exchange.status or 0) >= 300:
        return "error"
    if reply.ended:  # clients often hang up as soon as they have the last event
        return "complete"
    if exchange.ending == "complete" and reply.streamed and exchange.reply_bytes <= MAX_REPLY:
        exchange.error = "the stream ended before the reply did"
        return "error"
    return exchange.ending


def _figures_row(figures: Figures) -> Row:
    usage, price, cut = figures.usage, figures.price, figures.truncation
    passes = [{key: value for key, value in asdict(one).items() if value} for one in usage.passes]
    return {
        "usage_source": figures.usage_source,
        "input_tokens": usage.input,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "cache_write_long_tokens": usage.cache_write_long,
        "output_tokens": usage.output,
        "reasoning_tokens": usage.reasoning,
        "context_tokens": usage.context or usage.input,
        "passes": compact(passes) if passes else None,
        "counted_tokens": figures.counted or None,
        **{f"part_{part}": figures.parts[part] if figures.parts else None for part in parts.PARTS},
        "held_parts": compact(figures.held_parts) if figures.held_parts else None,
        "truncated": cut.cut if cut else None,
        "truncation_inferred": bool(cut and cut.inferred),
        "cost_usd": price.usd if price else None,
        "cost": price.amount if price else None,
        "currency": price.currency if price else None,
        "price_source": price.source if price else None,
        "rates": compact([getattr(price.rates, key) for key in price.rates.__slots__])
        if price and price.rates
        else None,
    }


def _tool_call_row(call: ToolCall, dialect: Dialect, credentials: Sequence[str]) -> Row:
    return {
        "id": call.id or None,
        "name": call.name,
        "server": dialect.server_of(call.name, call.namespace) or None,
        "hosted": call.hosted,
        "complete": call.complete,
        "arguments_hash": arguments_hash(call.arguments),
        # Redacted before it is cut, since half a key no longer looks like one.
        "summary": redact_text(item_text(call).removeprefix(call.name)[:4000], credentials)[:160],
    }


def _url_rows(reply: Reply, credentials: Sequence[str]) -> list[Row]:
    return [
        {
            "position": position,
            "host": asked.host,
            "url": asked.url and without_secrets(asked.url)[:2000],
            "query": asked.query and redact_text(asked.query[:4000], credentials)[:500],
        }
        for position, call in enumerate(item for item in reply.items if isinstance(item, ToolCall))
        for asked in urls.asked_for(call)
    ]


def _verdict(call: ToolCall, exchange: Exchange) -> Row:
    """Empty for a call that was never judged."""
    same = [(tool, row) for tool, row in exchange.verdicts if (tool.id, tool.name) == (call.id, call.name)]
    exact = [row for tool, row in same if tool.arguments == call.arguments] or [row for _, row in same if call.id]
    return (
        dict(exact[0])
        if exact
        else {"verdict": "allow"}
        if call.name in exchange.passed_tools and not call.hosted
        else {}
    )


def _clues(at: float, request: Request, context: Context, dialect: Dialect) -> Clues:
    opening: list[str] = []
    for block in request.blocks:
        if block.kind in ("assistant", "tool_call", "tool_result"):
            break
        if block.kind == "user" and len(opening) < 32:
            opening.append(counting.typed_text(block, dialect)[:_OPENING])
    return Clues(
        at,
        history=tuple(block.hash for block in context.blocks if block.is_conversation),
        echoes=threads.repeated_echoes(request.blocks),
        opening="\n".join(filter(None, opening))[:_OPENING],
        has_tools=any(block.kind == "tool" for block in context.blocks),
    )


def _new_results(blocks: list[Block], counted: list[Counted]) -> list[tuple[str, str, bytes]]:
    """The results after the model's last turn; of a result in several blocks, the largest."""
    largest: dict[str | int, tuple[Block, Counted]] = {}
    for index in range(len(blocks) - 1, -1, -1):
        block = blocks[index]
        if block.kind in ("assistant", "tool_call"):
            break
        key = block.call_id or index
        if (block.kind == "tool_result" or block.call_id) and (
            key not in largest or counted[index].tokens > largest[key][1].tokens
        ):
            largest[key] = block, counted[index]
    return [(block.call_id, block.label, one.hash) for block, one in reversed(largest.values())]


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
    return text if len(text) <= 80 else "#" + sha256(text.encode()).hexdigest()[:12]
