"""Finding sessions by their names and their text. The index names candidates, and the stored text decides."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from gateway.store import mcp_links, passages, search_index
from gateway.store.database import scalar
from gateway.store.library import Database
from gateway.store.passages import PassageKind
from gateway.store.queries import timestamp
from gateway.store.words import PASTED_WORDS, WORD_LENGTH, MatchSnippet, Needle
from gateway.wire.jsonio import compact, loads

LONGEST_QUERY = 2000  # characters; the rest is ignored
_PAGE = 20  # sessions
_HITS = 3  # shown of each session
_INDEXING_SECONDS = 1.0
_QUICK_SECONDS = 0.5  # after this, what has been found is shown
_PATIENT_SECONDS = 5.0
_SHORTEST_ID = 4
_LOOKED_UP_WORDS = 40
_LONGEST_JOINED_WORD = 80
_CANDIDATES = """SELECT session, json_group_array(passage), json_group_array(call)
    FROM search_words CROSS JOIN search_places ON passage = search_words.rowid
    WHERE search_words MATCH ? GROUP BY session"""
_SESSIONS = "SELECT id, key, title, label, project, branch, harness, last_at FROM sessions ORDER BY last_at DESC, id"


class SessionNames(NamedTuple):
    id: str
    key: str | None
    title: str | None
    label: str | None
    project: str | None
    branch: str | None
    harness: str | None
    last_at: str


class TextHit(NamedTuple):
    call: int | None  # None for an MCP call
    place: str  # a block's kind, "reply", "error" or "mcp_call"
    snippet: MatchSnippet


class SessionHits(NamedTuple):
    session: SessionNames | None  # None for MCP calls of no session
    names: dict[str, MatchSnippet]  # those of its names that match, by column
    hits: list[TextHit]


@dataclass(frozen=True, slots=True)
class SearchResults:
    sessions: list[SessionHits]
    older: int | None  # where to start for the sessions that were not looked at
    backlog: int  # calls that were not searched, since they are still to be indexed


class MatchingSessions(NamedTuple):
    ids: list[str]
    complete: bool  # false while the index is behind, or if time ran out


def search(db: Database, text: str, start: int = 0) -> SearchResults:
    """A page of the sessions that hold the text, most recent first, leaving out the `start` latest of the store."""
    searcher = _Searcher(db, text)
    began = time.monotonic()
    sessions = [*_sessions(db), None]
    matches: list[SessionHits] = []
    for position, session in enumerate(sessions[start:], start):
        allowed = _QUICK_SECONDS if matches else _PATIENT_SECONDS
        is_done = len(matches) == _PAGE or time.monotonic() - began > allowed
        names = searcher.names(session)
        if is_done and (names or searcher.has_candidates(session)):
            return SearchResults(matches, position, searcher.backlog)
        hits = list(islice(searcher.hits(session), _HITS))
        if names or hits:
            matches.append(SessionHits(session, names, hits))
    return SearchResults(matches, None, searcher.backlog)


def matching_sessions(db: Database, text: str) -> MatchingSessions:
    """For a filter: every session that `search` would list."""
    searcher = _Searcher(db, text)
    deadline = time.monotonic() + _PATIENT_SECONDS
    ids: list[str] = []
    for session in _sessions(db):
        if time.monotonic() > deadline:
            return MatchingSessions(ids, complete=False)
        if searcher.names(session) or any(searcher.hits(session)):
            ids.append(session.id)
    return MatchingSessions(ids, complete=not searcher.backlog)


def _sessions(db: Database) -> list[SessionNames]:
    return [SessionNames._make([*names, timestamp(last_at)]) for *names, last_at in db.execute(_SESSIONS)]


class _Searcher:
    def __init__(self, db: Database, text: str) -> None:
        self.backlog = 0
        self._db = db
        self._needle = Needle(text[:LONGEST_QUERY])
        self._snippets: dict[int, MatchSnippet | None] = {}  # by passage, since sessions share blocks
        self._candidates: dict[str, dict[int, int]] = defaultdict(dict)  # session -> passage -> call
        if self._needle.words:
            self._catch_up()
            self._look_up()
            self._place_mcp_calls()

    def names(self, session: SessionNames | None) -> dict[str, MatchSnippet]:
        typed = self._needle.text
        if session is None or not typed:
            return {}
        names = {"title": session.title, "label": session.label, "project": session.project, "branch": session.branch}
        for column, id_ in (("id", session.id), ("key", session.key)):
            if id_ and len(typed) >= _SHORTEST_ID and id_.lower().startswith(typed):
                names[column] = id_
        snippets = {column: self._needle.snippet(name) for column, name in names.items() if name}
        return {column: snippet for column, snippet in snippets.items() if snippet}

    def has_candidates(self, session: SessionNames | None) -> bool:
        return bool(self._candidates.get(session.id if session else ""))

    def hits(self, session: SessionNames | None) -> Iterator[TextHit]:
        """In the conversation's order, and the preamble last. A reply that the next request repeats comes once."""
        calls = self._candidates.get(session.id if session else "", {})
        shown: list[MatchSnippet] = []
        for passage in sorted(calls, key=lambda passage: (*_rank(passage), calls[passage], passages.kind_of(passage))):
            if passage not in self._snippets:
                self._snippets[passage] = self._needle.snippet(passages.text_of(self._db, passage))
            snippet = self._snippets[passage]
            if snippet is None or any(_repeats(snippet, earlier) for earlier in shown):
                continue
            shown.append(snippet)
            call = None if passages.kind_of(passage) == PassageKind.MCP_CALL else calls[passage]
            yield TextHit(call, passages.place_name(self._db, passage), snippet)

    def _catch_up(self) -> None:
        """Where the store is locked or read-only, all that the index lacks is a candidate."""
        try:
            search_index.catch_up(self._db, _INDEXING_SECONDS)
        except sqlite3.OperationalError:
            for place in search_index.unindexed(self._db):
                self._candidates[place.session].setdefault(place.passage, place.call)
        else:
            self.backlog = search_index.backlog(self._db)

    def _look_up(self) -> None:
        for session, numbers, calls in self._db.execute(_CANDIDATES, [self._expression()]).fetchall():
            self._candidates[session].update(zip(loads(numbers), loads(calls), strict=True))

    def _expression(self) -> str:
        """Words hold only letters and digits, so none can be FTS5's syntax. The last may be a word's beginning."""
        *whole, last = self._needle.words
        terms = [self._term(word, "") for word in list(dict.fromkeys(whole))[-_LOOKED_UP_WORDS:]]
        return " AND ".join([*terms, self._term(last, "*")])

    def _term(self, word: str, ending: str) -> str:
        """In pasted lines, two words may have run together. Then one word begins it and another ends it."""
        term = _quoted(word) + ending
        if len(self._needle.words) < PASTED_WORDS or len(word) == 1:
            return term
        # The index has only a long word's beginning, which says nothing of whether the whole is a word.
        if len(word) <= WORD_LENGTH and scalar(self._db, "SELECT 1 FROM search_words(?) LIMIT 1", term):
            return term
        beginnings = " OR ".join(_quoted(word[:end]) for end in range(1, min(len(word), WORD_LENGTH + 1)))
        if ending or len(word) > _LONGEST_JOINED_WORD:
            return f"({term} OR {beginnings})"
        ends = " OR ".join(_quoted(word[start:]) for start in range(1, len(word)))
        return f"({term} OR (({beginnings}) AND ({ends})))"

    def _place_mcp_calls(self) -> None:
        unplaced = self._candidates.pop("", {})
        sql = "SELECT id, session FROM mcp_calls WHERE id IN (SELECT value FROM json_each(?))"
        owners = dict(self._db.execute(sql, [compact(list(unplaced.values()))]).fetchall())
        if None in owners.values():
            owners = {call["id"]: call["session"] for call in mcp_links.linked_calls(self._db)}
        for passage, call in unplaced.items():
            self._candidates[owners.get(call) or ""][passage] = call


def _quoted(word: str) -> str:
    return f'"{word[:WORD_LENGTH]}"'


def _rank(passage: int) -> tuple[bool, bool]:
    kind = passages.kind_of(passage)
    return kind == PassageKind.PREAMBLE, kind == PassageKind.MCP_CALL


def _repeats(snippet: MatchSnippet, earlier: MatchSnippet) -> bool:
    """A reply is one passage and comes back as several, each with less around the match."""
    before = snippet.before.lstrip("…")
    return earlier.before.endswith(before) and earlier.after.startswith(snippet.after.rstrip("…"))
