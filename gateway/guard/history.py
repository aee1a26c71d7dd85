"""One session's history: every passage of all its threads, once each, in the order in which they were first sent."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

from gateway.base.recent import Recent
from gateway.guard import origins
from gateway.guard.origins import RefusedIds
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage, UnknownHistory
from gateway.record.requests import Fingerprint, Reading
from gateway.store.edits import is_unique
from gateway.wire.view import Block, Reply


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A history as it stood at one call. It stays so while the history grows."""

    passages: Transcript
    is_whole: bool

    def read(self) -> Transcript:
        if not self.is_whole:
            raise UnknownHistory
        return self.passages


class History:
    """It only grows, so what a compaction or a sub-agent's end takes from the model is still known here."""

    def __init__(self, refused_ids: RefusedIds) -> None:
        self.passages = Transcript()
        self._refused_ids = refused_ids
        self._seen: set[Hashable] = set()
        self._latest: dict[str, list[Fingerprint]] = {}  # by thread: the blocks of its latest request
        self._arguments: dict[str, str] = {}  # of each call, by its id or else its tool
        self._replies: Recent[str, list[Passage]] = Recent(64)  # the calls of replies that a request may name
        self._threads_with_gaps: set[str] = set()

    def snapshot(self, thread: str) -> Snapshot:
        return Snapshot(self.passages.so_far(), thread not in self._threads_with_gaps)

    def reaches(self, reply_id: str) -> bool:
        """Whether all that led to this reply is here."""
        return self._replies.get(reply_id) is not None

    def add_request(self, reading: Reading, thread: str, thread_kind: str) -> None:
        """Its cost follows what is new in the request. Adding one twice changes nothing."""
        request = reading.request
        previous_id = request.previous_id
        lacks_the_past = request.names_history or (previous_id and not self.reaches(previous_id))
        self.mark_gap(thread, bool(lacks_the_past or not reading.is_readable))
        known = 0
        if previous_id:
            ids: Counter[str] = Counter()
            for call in self._replies.get(previous_id) or ():
                self._add(_call_key(call.call_id, ids, (previous_id, call)), [call])
        else:
            known = len(list(takewhile(bool, map(eq, reading.fingerprints, self._latest.get(thread, ())))))
            self._latest[thread] = reading.fingerprints
        if known < len(request.blocks):
            self.add_blocks(reading, origins.prompter(thread_kind), known)

    def add_blocks(self, reading: Reading, prompted_by: Origin, start: int = 0) -> None:
        for _ in self.adding_blocks(reading, prompted_by, start):
            pass

    def adding_blocks(self, reading: Reading, prompted_by: Origin, start: int) -> Iterator[None]:
        """Each step adds one block."""
        repeats = Counter([fingerprint.hash for fingerprint in reading.fingerprints[:start]])
        ids = Counter(block.call_id for block in reading.request.blocks[:start] if block.kind == "tool_call")
        attached = origins.attached(reading.request.blocks, reading.profile.prompt)
        for block, fingerprint in zip(reading.request.blocks[start:], reading.fingerprints[start:], strict=True):
            repeats[fingerprint.hash] += 1  # the same words said again are another passage
            key = _key(block, prompted_by, ids, (fingerprint, repeats[fingerprint.hash], reading.request.previous_id))
            if block.path in attached:
                self._add(key, [Passage(Origin.TOOL, block.text)])
            elif key not in self._seen:
                self._add(key, list(origins.passages(block, reading.profile.prompt, prompted_by, self._refused_ids)))
            yield

    def add_reply(self, reply: Reply, thread: str) -> None:
        """Its calls join the history with the request that repeats or names them."""
        if reply.id and thread not in self._threads_with_gaps:
            self._replies.put(reply.id, [origins.call_passage(call) for call in reply.tool_calls])

    def mark_gap(self, thread: str, has_gap: bool = True) -> None:
        if has_gap:
            self._threads_with_gaps.add(thread)
        else:
            self._threads_with_gaps.discard(thread)

    def _add(self, key: Hashable, passages: list[Passage]) -> None:
        if key in self._seen:
            return
        self._seen.add(key)
        for passage in passages:
            call = passage.call_id or passage.tool
            if passage.is_call:
                self._arguments[call] = passage.text
            elif passage.origin is Origin.TOOL:
                passage = passage._replace(arguments=self._arguments.get(call, ""))
            self.passages.append(passage)


def _key(block: Block, prompted_by: Origin, ids: Counter[str], identity: Hashable) -> Hashable:
    if block.kind == "tool_call":
        return _call_key(block.call_id, ids, identity)
    if block.kind == "user":
        return identity, prompted_by
    return identity, block.call_id


def _call_key(call_id: str, ids: Counter[str], identity: Hashable) -> Hashable:
    """It counts the call in `ids`, since parallel calls may share one."""
    ids[call_id] += 1
    if is_unique(call_id):
        return call_id, ids[call_id]
    return identity
