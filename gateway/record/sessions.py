"""Reading each exchange once and placing it in its session, for the guard and the recorder alike.

Where a call belongs depends on the calls that ended before it. The recorder takes those in soon, but it may be waiting
for the store. So whoever asks first takes them in, and the guard never waits for the recorder. Requests are parsed
before the lock is taken, so that a large one holds up no other conversation.
"""

import asyncio
import threading
import typing
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gateway.base.recent import Recent
from gateway.harnesses.profile import Profile
from gateway.harnesses.recognise import identify
from gateway.meter import counting, threads, truncation
from gateway.meter.threads import Client, Clues, Thread, Tracker
from gateway.record.exchange import Exchange
from gateway.record.faults import Faults
from gateway.record.replies import outcome_of, read_reply
from gateway.record.requests import Reading, RequestReader
from gateway.store import contents, queries
from gateway.store.database import open_store
from gateway.wire.view import Block, Reply, Request

_OPENING = 20_000  # characters of the first prompt that are compared


class Antecedent(NamedTuple):
    """The call whose reply a later request names, in place of sending the conversation again."""

    thread: str
    session: str
    history: tuple[bytes, ...]
    has_tools: bool
    workspace: str | None = None


class Witness(typing.Protocol):
    """Is shown, in order, the exchanges that have `joins_history`."""

    def saw_request(self, exchange: Exchange, reading: Reading, thread: Thread) -> None: ...

    def saw_reply(self, reply: Reply, thread: Thread) -> None: ...


class Sessions:
    """Thread-safe. It only reads the store, which never waits for a writer."""

    def __init__(self, home: Path, run: str | None, profiles: Mapping[str, Profile], faults: Faults) -> None:
        self.reader = RequestReader(profiles)
        self.witness: Witness | None = None
        self.lock = threading.RLock()
        self.db = open_store(home)  # to be read under the lock
        self._run = run
        self._faults = faults
        self._tracker = Tracker(queries.recent_threads(self.db))
        self._ended: deque[Exchange] = deque()  # not yet taken in
        self._antecedents: Recent[str, Antecedent] = Recent(256)

    def close(self) -> None:
        with self.lock:
            self.db.close()

    def ended(self, exchange: Exchange) -> None:
        """A door is done with this model call. It costs the caller nothing."""
        self._ended.append(exchange)

    async def parse_off_the_loop(self, exchange: Exchange | None = None) -> None:
        """Afterwards the event loop can ask about this call, or those that have ended, at no great cost."""
        for waiting in (exchange, *self._ended):
            if waiting and waiting.is_large and waiting.parsed is None:
                with suppress(Exception):  # as in `catch_up`
                    await asyncio.to_thread(self._parse, waiting)

    def catch_up(self, through: Exchange | None = None) -> None:
        """Take in the calls that have ended: all of them, or up to and including one."""
        with self.lock:
            while self._ended and not (through and through.reply):
                with suppress(Exception):  # it fails again for the recorder, which reports it
                    self._take_in(self._ended.popleft())

    def thread_of(self, exchange: Exchange, editable: Request | None = None) -> Thread:
        """`editable` is the request, while hooks may still change it."""
        with self.lock:
            if exchange.thread:
                return exchange.thread
            self.catch_up()
            reading = self.reader.describe(exchange, editable) if editable else self._read(exchange)
            return exchange.thread or self._place(exchange, reading)

    def place_aside(self, exchange: Exchange, purpose: str, session: str | None) -> None:
        """Make a call of the gateway's own a side call of a session."""
        with self.lock:
            client = Client(None, exchange.target.label, self._run)
            exchange.thread = self._tracker.place_aside(client, purpose, session)

    def read(self, exchange: Exchange) -> Reading:
        """For a call under way, once its hooks have run."""
        self._parse(exchange)
        with self.lock:
            self.catch_up()
            return self._read(exchange)

    def settle(self, exchange: Exchange) -> tuple[Reading, Reply, Thread]:
        """For a call that has ended."""
        self._parse(exchange)
        with self.lock:
            self.catch_up(through=exchange)
            reply = exchange.reply or self._take_in(exchange)
            return self._read(exchange), reply, self.thread_of(exchange)

    def take_relabelled(self) -> list[Thread]:
        """The threads whose kind a later call has corrected."""
        with self.lock:
            relabelled = self._tracker.relabelled
            self._tracker.relabelled = []
        return relabelled

    def antecedent(self, reply_id: str | None) -> Antecedent | None:
        if reply_id is None:
            return None
        with self.lock:
            return self._antecedents.get(reply_id) or self._stored_antecedent(reply_id)

    def _parse(self, exchange: Exchange) -> Reading:
        with exchange.parsing:
            if exchange.parsed is None:
                exchange.parsed = self.reader.read(exchange)
            return exchange.parsed

    def _read(self, exchange: Exchange) -> Reading:
        if exchange.reading is None:
            reading = self._parse(exchange)
            thread = exchange.thread or self._place(exchange, reading)
            exchange.reading = reading
            if exchange.joins_history and self.witness:
                self.witness.saw_request(exchange, reading, thread)
        return exchange.reading

    def _place(self, exchange: Exchange, reading: Reading) -> Thread:
        client = Client(reading.harness, exchange.target.label, self._run)
        if exchange.fetched_id:
            antecedent = self.antecedent(exchange.fetched_id)
            exchange.thread = self._tracker.place_aside(client, "fetch", antecedent and antecedent.session)
        else:
            identity = identify(reading.profile, exchange.headers, reading.request)
            exchange.thread = self._tracker.place(client, identity, self._clues(exchange, reading))
        return exchange.thread

    def _take_in(self, exchange: Exchange) -> Reply:
        reading = self._read(exchange)
        reply = read_reply(exchange, self._faults)
        thread = exchange.thread
        assert thread
        if not exchange.fetched_id:
            history, has_tools = self._history(reading)
            is_whole = outcome_of(exchange, reply) == "complete" and not truncation.find(reading.request, reply)
            self._tracker.advance(thread, history, reply, settled=is_whole)
            if reply.id:
                antecedent = Antecedent(thread.id, thread.session, history, has_tools, exchange.workspace)
                self._antecedents.put(reply.id, antecedent)
        if exchange.joins_history and self.witness:
            self.witness.saw_reply(reply, thread)
        exchange.reply = reply
        return reply

    def _history(self, reading: Reading) -> tuple[tuple[bytes, ...], bool]:
        """The hashes of the conversation's blocks, those that the provider holds too, and whether it has tools."""
        own = tuple([hash_ for hash_, is_conversation in reading.fingerprints if is_conversation])
        has_tools = any(block.kind == "tool" for block in reading.request.blocks)
        if antecedent := self.antecedent(reading.request.previous_id):
            return antecedent.history + own, has_tools or antecedent.has_tools
        return own, has_tools

    def _clues(self, exchange: Exchange, reading: Reading) -> Clues:
        history, has_tools = self._history(reading)
        antecedent = self.antecedent(reading.request.previous_id)
        echoes = threads.repeated_echoes(reading.request.blocks)
        continues = antecedent.thread if antecedent else None
        return Clues(exchange.started_at, history, echoes, _opening(reading), has_tools, continues, _summary(reading))

    def _stored_antecedent(self, reply_id: str) -> Antecedent | None:
        call = queries.call_with_reply(self.db, reply_id)
        if call is None:
            return None
        blocks = contents.blocks_of(self.db, call["id"])
        history = tuple(block.hash for block in blocks if block.is_conversation)
        return Antecedent(call["thread"], call["session"], history, any(block.kind == "tool" for block in blocks))


def _opening(reading: Reading) -> str:
    """What the user typed before the model's first turn."""
    texts = [counting.typed_text(block, reading.profile.prompt)[:_OPENING] for block in _opening_blocks(reading)]
    return "\n".join(filter(None, texts))[:_OPENING]


def _summary(reading: Reading) -> str:
    """What a model wrote of the opening, as after a compaction."""
    texts = []
    for block in _opening_blocks(reading):
        for span in reading.profile.prompt.model_text:
            texts += [block.text[start:end] for start, end, _ in span.find(block.text)]
    return "\n".join(texts)


def _opening_blocks(reading: Reading) -> list[Block]:
    blocks: list[Block] = []
    for block in reading.request.blocks:
        if block.kind in ("assistant", "tool_call", "tool_result"):
            break
        if block.kind == "user" and len(blocks) < 32:
            blocks.append(block)
    return blocks
