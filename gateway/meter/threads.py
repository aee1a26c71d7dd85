"""Which session and thread a call belongs to: by the harness's ids where it sends them, else by shared history."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gateway.wire.jsonio import Json, compact
from gateway.wire.view import Block, Reply, ToolCall

_REMEMBERED = 2000
_RECENT_SECONDS = 300  # how long after a session's last call a side call with no ids can still be its
_MIN_QUOTE = 12  # shorter text appears in other text by chance
# An echo is a fingerprint of a model's turn. Its first letter says what it was made from.
_BY_ID = "i"
_BY_CONTENT = "c"
_BY_TEXT = "t"


@dataclass(frozen=True, slots=True)
class Client:
    """Calls from different clients never share history."""

    harness: str | None = None
    label: str | None = None
    run: str | None = None


@dataclass(frozen=True, slots=True)
class Identity:
    """What the harness says about a call, as read by its profile."""

    session: str | None = None
    thread: str | None = None
    parent: str | None = None  # the session or thread that started this one
    subagent: bool = False
    purpose: str | None = None  # set on a side call
    leads: bool = False  # a side call that comes before the task it serves


@dataclass(slots=True)
class Clues:
    """What a call's content says."""

    at: float
    history: tuple[bytes, ...] = ()  # its conversation blocks, preamble aside
    echoes: frozenset[str] = frozenset()  # the model's last turn, as the request repeats it; empty on a first call
    opening: str = ""  # the user's text before the model's first turn
    has_tools: bool = False
    continues: str | None = None  # the thread of the reply that the request names
    summary: str = ""  # the part of the opening that the harness marks as a model's words


@dataclass(slots=True, eq=False)
class Thread:
    id: str
    session: str
    client: Client
    kind: str = "main"  # or "subagent", "side"
    purpose: str | None = None
    key: str | None = None
    session_key: str | None = None
    parent: str | None = None
    has_tools: bool = False
    last_at: float = 0
    last_call: int | None = None
    history: tuple[bytes, ...] = ()
    expects: frozenset[str] = frozenset()  # its last reply, as the next request will repeat it
    settled: bool = True  # its last call got a whole answer, so the same request again is not a retry
    # Text is kept in memory only.
    opening: str = ""
    asked: list[str] = field(default_factory=list)  # long arguments of its last tool calls
    said: str = ""  # a passage of its last reply


class Tracker:
    def __init__(self, threads: Iterable[Thread] = ()) -> None:
        self._threads = {thread.id: thread for thread in threads}  # least recently used first
        self.relabelled: list[Thread] = []  # threads whose kind a later call corrected; the caller empties it

    def place(self, client: Client, identity: Identity, clues: Clues) -> Thread:
        thread = (
            self._by_ids(client, identity, clues) if identity.session else self._by_history(client, identity, clues)
        )
        self._threads.pop(thread.id, None)
        self._threads[thread.id] = thread
        if len(self._threads) > _REMEMBERED:
            del self._threads[next(iter(self._threads))]
        thread.last_at = max(thread.last_at, clues.at)
        thread.has_tools = thread.has_tools or clues.has_tools
        thread.opening = clues.opening if thread.kind == "side" else thread.opening or clues.opening
        return thread

    def place_aside(self, client: Client, purpose: str, session: str | None) -> Thread:
        """For a call with no conversation of its own."""
        return self._side(session or _fresh_id(), client, purpose)

    def advance(self, thread: Thread, history: tuple[bytes, ...], reply: Reply, settled: bool) -> None:
        thread.history = history
        thread.settled = settled
        if reply.items:
            thread.expects = expected_echoes(reply)
            thread.asked = [text[:4000] for call in reply.tool_calls for text in _long_strings(call.arguments)][:16]
            text = reply.text
            thread.said = max(text[len(text) // 3 :][:600].split("\n"), key=len)[:120] if len(text) > 200 else ""

    def _recent(self, client: Client) -> Iterator[Thread]:
        return (thread for thread in reversed(self._threads.values()) if thread.client == client)

    def _get(self, session: str, name: str, client: Client, kind: str, **known: str | None) -> Thread:
        """The session's thread of that name. Ids are derived, so that other processes and later runs agree."""
        id_ = thread_id(session, name)
        thread = self._threads.get(id_) or Thread(id_, session, client, kind)
        thread.client = client
        for key, value in known.items():
            setattr(thread, key, getattr(thread, key) or value)
        return thread

    def _side(self, session: str, client: Client, purpose: str) -> Thread:
        return self._get(session, f"side {purpose}", client, "side", purpose=purpose)

    def _by_ids(self, client: Client, identity: Identity, clues: Clues) -> Thread:
        session_key = identity.session
        key = identity.thread
        parent = None
        if identity.parent:
            parent = next((thread for thread in self._recent(client) if thread.key == identity.parent), None)
            if key is None:  # the sub-agent has a session id of its own
                session_key = identity.parent
                key = identity.session
        session = parent.session if parent else session_id(client.label, session_key or "")
        own = [thread for thread in reversed(self._threads.values()) if thread.session == session]
        if purpose := identity.purpose or ("other" if _is_aside(own, clues) else None):
            thread = self._side(session, client, purpose)
        elif key and (identity.subagent or identity.parent):
            parent = parent or _spawner(own, clues)
            parent_id = parent.id if parent else thread_id(session, "main")
            thread = self._get(session, f"agent {key}", client, "subagent", key=key, parent=parent_id)
        elif continued := _continued(own, clues):
            thread = continued
        elif spawner := _spawner(own, clues):
            thread = Thread(_fresh_id(), session, client, "subagent", parent=spawner.id)
        else:
            thread = self._main(session, client, clues)
            thread.key = thread.key or key
        thread.session_key = thread.session_key or (parent.session_key if parent else session_key)
        return thread

    def _main(self, session: str, client: Client, clues: Clues) -> Thread:
        main = self._get(session, "main", client, "main")
        if main.last_at and clues.has_tools and not main.has_tools and not clues.echoes and main.kind == "main":
            main.kind = "side"  # what came first was a title or a probe
            main.purpose = "other"
            self.relabelled.append(main)
        return main if main.kind == "main" else self._get(session, "main again", client, "main")

    def _by_history(self, client: Client, identity: Identity, clues: Clues) -> Thread:
        threads = list(self._recent(client))
        continued = _continued(threads, clues)
        recent = [thread for thread in threads if clues.at - thread.last_at < _RECENT_SECONDS]
        spawner = None if continued else _spawner(threads, clues)
        if identity.purpose:
            host = continued or spawner
            if not host and (clues.echoes or not identity.leads):
                host = _quoted(recent, clues) or next(iter(recent), None)
            return self._side(host.session if host else _fresh_id(), client, identity.purpose)
        if continued:
            if continued.has_tools and not clues.has_tools:
                return self._side(continued.session, client, "other")
            return continued
        if spawner:
            if not clues.has_tools:
                return self._side(spawner.session, client, "other")
            return Thread(_fresh_id(), spawner.session, client, "subagent", parent=spawner.id)
        if summarised := next((thread for thread in recent if thread.said and thread.said in clues.opening), None):
            return summarised if summarised.kind != "side" else self._main(summarised.session, client, clues)
        if not clues.has_tools:
            working = [thread for thread in recent if thread.has_tools]
            if host := _quoted(working, clues) or (next(iter(working), None) if client.label or client.run else None):
                return self._side(host.session, client, "other")
        started = {thread.session for thread in threads if thread.kind != "side"}
        waiting = [thread for thread in recent if thread.session not in started]
        same_task = (thread for thread in reversed(waiting) if clues.opening and clues.opening[:200] in thread.opening)
        leader = next(same_task, None) or next(iter(waiting), None)
        return self._main(leader.session if leader else _fresh_id(), client, clues)


def thread_id(session: str, name: str) -> str:
    return _digest(session, name)


def session_id(label: str | None, key: str) -> str:
    return _digest(label or "", key)


def _continued(threads: list[Thread], clues: Clues) -> Thread | None:
    """The thread whose last call this one follows from. `threads` are most recent first."""
    threads = [thread for thread in threads if thread.kind != "side"]
    if clues.continues and (named := next((thread for thread in threads if thread.id == clues.continues), None)):
        return named
    present = set(clues.history)
    best = None
    best_score = (False, False, 0)
    for thread in threads:
        answered = not thread.expects.isdisjoint(clues.echoes)
        if not thread.history or not (answered or thread.history[0] in present or thread.history[-1] in present):
            continue
        shared = len(present.intersection(thread.history))
        whole = shared == len(set(thread.history))
        if not clues.echoes:
            # With no turn of the model's in it, this is a retry, a nudge after a dropped turn, or a new run.
            follows = whole and (not thread.settled or len(clues.history) > len(thread.history))
        elif answered:
            follows = shared > 0 or len(thread.history) <= 2
        else:
            follows = whole or (shared >= 3 and shared * 2 >= len(thread.history))
        if not follows:
            continue
        score = (answered and shared > 0, whole, shared)
        if score > best_score:
            best = thread
            best_score = score
        elif best is None and any(echo.startswith(_BY_ID) for echo in thread.expects & clues.echoes):
            best = thread
    return best


def _spawner(threads: list[Thread], clues: Clues) -> Thread | None:
    """The thread whose pending tool call holds this call's task. A summary that only quotes the call is no task."""
    if clues.echoes or not clues.opening:
        return None
    for thread in threads:
        if clues.opening != thread.opening and any(
            text in clues.opening and text not in thread.opening and text not in clues.summary for text in thread.asked
        ):
            return thread
    return None


def _quoted(threads: list[Thread], clues: Clues) -> Thread | None:
    for thread in threads:
        if len(thread.opening) >= _MIN_QUOTE and thread.opening[:200] in clues.opening:
            return thread
    return None


def _is_aside(threads: list[Thread], clues: Clues) -> bool:
    return not clues.has_tools and not clues.continues and any(thread.has_tools for thread in threads)


def expected_echoes(reply: Reply) -> frozenset[str]:
    echoes = {_call_echoes(call)[0] for call in reply.tool_calls}
    return frozenset(echoes or {_BY_TEXT + _digest(reply.text.strip())})


def repeated_echoes(blocks: list[Block]) -> frozenset[str]:
    """Fingerprints of the model's last turn in a request."""
    echoes: set[str] = set()
    texts: list[str] = []
    for block in reversed(blocks):
        if block.call:
            echoes.update(_call_echoes(block.call))
        elif block.kind == "assistant":
            texts.append(block.text)
        elif (echoes or texts) and block.kind != "reasoning" and not block.hosted:
            break
    if texts:
        echoes.add(_BY_TEXT + _digest("".join(reversed(texts)).strip()))
    return frozenset(echoes)


def _call_echoes(call: ToolCall) -> list[str]:
    """By id, then by content. Harnesses strip punctuation from ids, and mint their own where there are none."""
    by_content = _BY_CONTENT + _digest(call.name, "".join(sorted(compact(call.arguments)[:400])))
    plain_id = re.sub(r"[\W_]", "", call.id)
    # Counters such as call_0 recur in every session, so they say nothing without the content.
    by_id = _BY_ID + _digest(plain_id) if len(plain_id) >= 12 else _BY_CONTENT + _digest(plain_id, by_content)
    return [by_id, by_content] if plain_id else [by_content]


def _long_strings(arguments: Json) -> list[str]:
    if isinstance(arguments, str):  # a script: its string literals
        return re.findall(rf"""["'`]([^"'`\\]{{{_MIN_QUOTE},}})""", arguments[:20_000])
    values = arguments.values() if isinstance(arguments, dict) else ()
    return [value.strip() for value in values if isinstance(value, str) and len(value.strip()) >= _MIN_QUOTE]


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:12]


def _fresh_id() -> str:
    return secrets.token_hex(6)
