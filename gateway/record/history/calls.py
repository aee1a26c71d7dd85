"""From one transcript's events to store entries."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

from gateway import wire
from gateway.base import projects
from gateway.harnesses import opening
from gateway.harnesses.history.events import Called, Checkpoint, Event, Joined, Restarted, Skipped, Whereabouts
from gateway.harnesses.profile import Profile
from gateway.meter import cachebreak, prices, threads, truncation
from gateway.meter.cachebreak import CachedPrompt
from gateway.meter.pricelist import PriceList
from gateway.meter.prices import Price, Purchase
from gateway.meter.threads import Client, Thread
from gateway.record import rows
from gateway.record.exchange import JudgedCall
from gateway.record.history.conversation import TOKENIZER, ShownPrompt, ShownSoFar
from gateway.record.rows import passes_json
from gateway.store.attribution import Attribution
from gateway.store.contents import Layout
from gateway.store.rows import TRANSCRIPT, CallRow
from gateway.store.writer import Entry
from gateway.wire.jsonio import compact, dumps, utf8
from gateway.wire.view import Block, Reply, Request, ToolCall, Usage

_EMPTY_ROW = dict.fromkeys(CallRow.__annotations__)
_NOT_SHOWN = ("system", "tools")  # parts that every call has, so that none of them seen means unknown
_USUAL_PROTOCOL = "openai-chat"  # for a harness that is known only by its trajectories
_SHORT_LIFETIME = 300
_LONG_LIFETIME = 3600
_UNSEEN_CAUSE = "nothing in the transcript changed; it does not show the tools, the system prompt or the settings"
_project_at = lru_cache(maxsize=1024)(projects.project_at)


@dataclass(slots=True)
class _Agent:
    conversation: ShownSoFar
    thread: Thread
    previous: CachedPrompt | None = None
    previous_uid: str = ""


class Transcriber:
    def __init__(
        self, harness: str, profile: Profile, own_prices: PriceList | None, session_of: Callable[[str], str]
    ) -> None:
        """`session_of` gives the store's id for the harness's own."""
        self.attribution = Attribution(user=projects.current_user())
        self.folder: str | None = None
        self.skipped = 0
        self._harness = harness
        self._dialect = profile.prompt
        self._layout = profile.history
        self._own_prices = own_prices
        self._session_of = session_of
        self._agents: dict[str, _Agent] = {}
        self._agent: _Agent  # a transcript's first event that needs it comes after a Whereabouts

    def entries(self, events: Iterable[Event]) -> Iterator[Entry]:
        for event in events:
            match event:
                case Joined(blocks):
                    for block in blocks:
                        self._agent.conversation.add(block)
                        self._note_prompt(block)
                case Called():
                    yield self._entry(event)
                case Whereabouts():
                    self._move(event)
                case Checkpoint(name):
                    self._agent.conversation.checkpoint(name)
                case Restarted():
                    self._agent.conversation.clear()
                case Skipped():
                    self.skipped += 1

    def _move(self, place: Whereabouts) -> None:
        thread = self._thread(place)
        vendor = wire.PROTOCOLS[self._protocol_for(None)].vendor
        fresh = _Agent(ShownSoFar(self._harness, self._dialect, vendor), thread)
        self._agent = self._agents.setdefault(place.agent, fresh)
        self._agent.thread = thread
        if place.folder and not place.agent:
            self.folder = self.folder or place.folder
        if place.folder and not self.attribution.project:
            self.attribution = replace(self.attribution, project=_project_at(place.folder), branch=place.branch or None)

    def _protocol_for(self, model: str | None) -> str:
        return self._layout.protocol_for(model) if self._layout else _USUAL_PROTOCOL

    def _thread(self, place: Whereabouts) -> Thread:
        """With the ids that the recorder gives, so that a session partly recorded and partly imported is one."""
        session = self._session_of(place.session)
        main = threads.thread_id(session, "main")
        thread = Thread(main, session, Client(self._harness), session_key=place.session)
        if place.purpose:
            thread.id = threads.thread_id(session, f"side {place.purpose}")
            thread.kind = "side"
            thread.purpose = place.purpose
        elif place.agent:
            thread.id = threads.thread_id(session, f"agent {place.agent}")
            thread.kind = "subagent"
            thread.key = place.agent
            thread.parent = threads.thread_id(session, f"agent {place.parent}") if place.parent else main
        return thread

    def _note_prompt(self, block: Block) -> None:
        if self.attribution.prompt or block.kind != "user" or self._agent.thread.kind != "main":
            return
        typed = opening.first_prompt([block], self._dialect)
        if typed and not typed.startswith("<"):  # a harness wraps its own commands and their output in tags
            self.attribution = replace(self.attribution, prompt=typed)

    def _entry(self, call: Called) -> Entry:
        agent = self._agent
        reply = call.reply
        usage = reply.usage
        previous = agent.previous if agent.conversation.continues else None
        total = usage.input or 0
        prompt = agent.conversation.read(min(usage.prompt or total, total), total)
        agent.conversation.add_reply(reply)
        purchase = Purchase((reply.model,) if reply.model else (), call.at, tier=tuple(reply.tier.items()))
        price = prices.price(usage, purchase, self._own_prices)
        row = self._row(call, prompt, price)
        row["cache_ttl"] = _lifetime(usage) or (agent.previous and agent.previous.ttl) or None

        entry = Entry(row, agent.thread, prompt.blocks, Layout(partial=True), prompt.bodies, results=prompt.results)
        tools = [JudgedCall(item, None) for item in reply.items if isinstance(item, ToolCall)]
        entry.tool_calls = rows.tool_call_rows(tools, self._dialect, servers=tuple, credentials=())
        entry.urls = rows.url_rows(tools, ())
        entry.reply = dumps(reply.body or wire.PROTOCOLS[row["protocol"]].compose.write_reply(reply))

        current = _cached_prompt(row, usage, prompt)
        if previous and agent.thread.kind != "side" and usage.cache_read is not None:
            row["cache_break"] = _cache_break(previous, current, usage, price, agent.previous_uid)
        agent.previous = current
        agent.previous_uid = row["uid"]
        return entry

    def _row(self, call: Called, prompt: ShownPrompt, price: Price | None) -> CallRow:
        reply = call.reply
        usage = reply.usage
        cut = _truncated(reply)
        row = _EMPTY_ROW | {
            "uid": hashlib.sha256(utf8(f"{self._harness}\0{call.key}")).hexdigest()[:16],
            "session": self._agent.thread.session,
            "thread": self._agent.thread.id,
            "started_at": call.at,
            "harness": self._harness,
            "protocol": self._protocol_for(reply.model),
            "transport": TRANSCRIPT,
            "model": reply.model and reply.model[:200],
            "tier": compact(reply.tier) if reply.tier else None,
            "outcome": "complete",
            "request_id": call.request_id,
            "response_id": reply.id,
            "usage_source": "provider",
            "input_tokens": usage.input,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
            "cache_write_long_tokens": usage.cache_write_long,
            "output_tokens": usage.output,
            "reasoning_tokens": usage.reasoning,
            "context_tokens": usage.context or usage.input,
            "passes": passes_json(usage),
            "counted_tokens": prompt.counted or None,
            "tokenizer": TOKENIZER,
            "stop_reason": reply.stop,
            "truncated": cut,
            "truncation_inferred": False,
            "context_overflow": reply.limit == "context",
        }
        row |= {f"part_{part}": tokens for part, tokens in prompt.parts.items() if tokens or part not in _NOT_SHOWN}
        if price:
            rates = price.rates and compact([getattr(price.rates, name) for name in price.rates.__slots__])
            row |= {"cost_usd": price.usd, "cost": price.amount, "currency": price.currency}
            row |= {"price_source": price.source, "rates": rates}
        return cast(CallRow, row)


def _truncated(reply: Reply) -> str | None:
    """Only where the provider said so: a transcript does not show the limit that was asked for."""
    cut = truncation.find(Request({}), reply) if reply.limit == "output" else None
    return cut.cut if cut else None


def _lifetime(usage: Usage) -> int | None:
    if usage.cache_write_long:
        return _LONG_LIFETIME
    return _SHORT_LIFETIME if usage.cache_write else None


def _cached_prompt(row: CallRow, usage: Usage, prompt: ShownPrompt) -> CachedPrompt:
    return CachedPrompt(
        at=row["started_at"],
        model=row["model"],
        upstream="",
        input=usage.prompt or usage.input or 0,
        read=usage.cache_read or 0,
        written=usage.cache_write,
        ttl=row["cache_ttl"],
        blocks=prompt.blocks,
    )


def _cache_break(
    previous: CachedPrompt, current: CachedPrompt, usage: Usage, price: Price | None, previous_uid: str
) -> str | None:
    """`previous_call` is a uid, until the writer knows that call's id."""
    if not cachebreak.suspect(previous, current):
        return None
    cache_works = bool(current.read or previous.read or previous.written)
    broken = cachebreak.find(previous, current, cache_works=cache_works)
    if broken is None:
        return None
    cost = None
    if price and price.rates and price.usd_rate:
        cost = price.rates.miss_cost(broken.tokens, current.written, bool(usage.cache_write_long)) * price.usd_rate
    where = _UNSEEN_CAUSE if broken.cause == "unexplained" else broken.where
    fields = {"cause": broken.cause, "where": where, "tokens": broken.tokens, "cost_usd": cost}
    return compact({**fields, "previous_call": previous_uid, "diff": None, "diagnosis": None})
