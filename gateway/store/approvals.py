"""Calls that wait for a person. The table is how a gateway and an approver in another process meet."""

import secrets
import sqlite3
import time
from contextlib import suppress
from typing import TypedDict, cast

from gateway.base.errors import UserError
from gateway.store.database import Row, insert, rows, scalar
from gateway.store.library import Database
from gateway.store.writer import scrubbed
from gateway.wire.jsonio import compact, loads

INSIDE_A_RUN = "GATEWAY_RUN"  # set for a harness, which may not answer its own questions
ANSWERS = ("once", "session", "project", "deny")
_GRANT_SECONDS = 300
_WATCH_SECONDS = 6  # an approver or an asker that has been silent for this long has gone
_IS_OPEN = f"answer IS NULL AND expires_at > ?1 AND abs(coalesce(waiting_at, ?1) - ?1) < {_WATCH_SECONDS}"  # ?1 is now


class Question(TypedDict):
    """A tool call that waits, and why."""

    session: str
    label: str | None
    project: str
    tool: str
    arguments: str
    rule: str | None
    reason: str | None
    evidence: str | None
    locked: bool  # an approval cannot be kept
    pid: int  # of the process that asks, whose descendants may not answer


class TracedTarget(TypedDict):
    """Something that a call is aimed at."""

    target: str
    origin: str  # the rest of a sentence that begins with the target
    untrusted: bool  # only a tool's result or description has it


class HeldContext(TypedDict):
    harness: str | None
    branch: str | None
    requests: list[str] | None  # the owner's latest messages, oldest first; None if they are not stored
    targets: list[TracedTarget]


class ApprovalRow(Question, HeldContext):
    id: str
    asked_at: float
    expires_at: float
    answer: str | None


def ask(
    db: Database, question: Question, seconds: float, credentials: list[str], context: HeldContext | None = None
) -> str:
    """Put a question to approvers for this many seconds. Returns its id. The context is already redacted."""
    id_ = secrets.token_hex(3)
    now = time.time()
    row = scrubbed(dict(question), credentials) | {"context": context and compact(context)}
    insert(db, "approvals", row | {"id": id_, "asked_at": now, "expires_at": now + seconds})
    return id_


def still_waiting(db: Database, id_: str) -> None:
    """The asker calls this every second, so that the question goes if its process dies."""
    with suppress(sqlite3.OperationalError):  # the store is busy, and the next call will do
        db.execute("UPDATE approvals SET waiting_at = ? WHERE id = ?", [time.time(), id_])


def answer_of(db: Database, id_: str) -> str | None:
    answer: str | None = scalar(db, "SELECT answer FROM approvals WHERE id = ?", id_)
    return answer


def withdraw(db: Database, id_: str) -> None:
    """The question is over. Its outcome is on the tool call's row, so its text need not be kept."""
    db.execute("DELETE FROM approvals WHERE id = ? OR expires_at < ?", [id_, time.time() - 60])


def pending(db: Database) -> list[ApprovalRow]:
    """The questions that can still be answered, oldest first."""
    sql = f"""SELECT *, (SELECT harness FROM sessions WHERE sessions.id = session) AS harness
              FROM approvals WHERE {_IS_OPEN} ORDER BY asked_at"""
    return [_with_context(row) for row in rows(db, sql, time.time())]


def _with_context(row: Row) -> ApprovalRow:
    del row["waiting_at"]
    context = {"branch": None, "requests": None, "targets": []} | loads(row.pop("context") or "{}")
    context["harness"] = context.get("harness") or row["harness"]  # an MCP door knows only the session
    return cast(ApprovalRow, row | context)


def of_unrecorded_session(db: Database, session: str) -> list[ApprovalRow]:
    if scalar(db, "SELECT 1 FROM sessions WHERE id = ?", session):
        return []
    return [question for question in pending(db) if question["session"] == session]


def answer(db: Database, id_: str, choice: str) -> None:
    if choice in ("session", "project") and scalar(db, "SELECT locked FROM approvals WHERE id = ?", id_):
        raise UserError("A locked rule asks about this call, so it can be allowed only once.")
    sql = f"UPDATE approvals SET answer = ?2 WHERE id = ?3 AND {_IS_OPEN}"
    if choice not in ANSWERS or not db.execute(sql, [time.time(), choice, id_]).rowcount:
        raise UserError(f"No call {id_!r} is waiting. It may have timed out; `gateway approve` lists those that are.")


def watching(db: Database) -> None:
    """An approver calls this every few seconds, to say that somebody is there."""
    db.execute("INSERT OR REPLACE INTO meta VALUES ('watched_at', ?)", [time.time()])


def watching_unless_busy(db: Database) -> None:
    """For a page, which must not wait for the store and will say so again soon."""
    db.execute("PRAGMA busy_timeout=100")
    with suppress(sqlite3.OperationalError):
        watching(db)


def is_watched(db: Database) -> bool:
    watched_at = float(scalar(db, "SELECT value FROM meta WHERE key = 'watched_at'") or 0)
    return abs(time.time() - watched_at) < _WATCH_SECONDS


def grant(db: Database, arguments_hash: str, rule: str | None, decision: str | None = None) -> None:
    """An approved model call may arrive at a wrapped MCP server, whose policy would ask the same again."""
    db.execute("DELETE FROM grants WHERE at < ?", [time.time() - _GRANT_SECONDS])
    insert(db, "grants", {"arguments_hash": arguments_hash, "rule": rule, "decision": decision, "at": time.time()})


def take_grant(db: Database, arguments_hash: str, rule: str | None) -> str | None:
    """Use up an approval that `grant` left for this call, if there is one. Returns its decision."""
    sql = "SELECT rowid, decision FROM grants WHERE arguments_hash = ? AND rule IS ? AND abs(at - ?) < ?"
    for rowid, decision in db.execute(sql, [arguments_hash, rule, time.time(), _GRANT_SECONDS]).fetchall():
        if db.execute("DELETE FROM grants WHERE rowid = ?", [rowid]).rowcount:
            return decision or "approved"
    return None
