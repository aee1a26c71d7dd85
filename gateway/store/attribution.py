"""Whose a session is: its project, git branch, user and title."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateway.base.projects import Project
from gateway.base.prompts import unquoted
from gateway.base.redact import redact_text
from gateway.store.library import Database

_TITLE_LENGTH = 80
_NAME_LENGTH = 1000
_FILL = """UPDATE sessions SET project = coalesce(project, ?), project_path = coalesce(project_path, ?),
    branch = coalesce(branch, ?), user = coalesce(user, ?), title = coalesce(title, ?) WHERE id = ?"""


@dataclass(frozen=True, slots=True)
class Attribution:
    project: Project | None = None
    branch: str | None = None
    user: str | None = None
    prompt: str | None = None  # the first that the owner typed, whole; None where bodies are not kept


def attribute(db: Database, session: str, attribution: Attribution, credentials: Sequence[str] = ()) -> None:
    """Fills in what the session's row lacks. What it has stays, so the first value that is known wins."""
    project = attribution.project
    names = [project and project.name, project and project.path, attribution.branch, attribution.user]
    values = [_storable(name or "", credentials)[:_NAME_LENGTH] or None for name in names]
    db.execute(_FILL, [*values, _title(attribution.prompt or "", credentials), session])


def _title(prompt: str, credentials: Sequence[str]) -> str | None:
    """Redacted before it is cut, since half a key is no longer recognised."""
    line = " ".join(_storable(unquoted(prompt), credentials).split())
    if len(line) > _TITLE_LENGTH:
        return line[: _TITLE_LENGTH - 1].rstrip() + "…"
    return line or None


def _storable(text: str, credentials: Sequence[str]) -> str:
    return redact_text(text.encode(errors="replace").decode(), credentials)


class Unattributed(NamedTuple):
    id: str
    harness: str | None
    first_call: int  # of its main thread
    protocol: str


def unattributed(db: Database) -> list[Unattributed]:
    """Sessions from an older format's store or export, whose first request is there to be read."""
    sql = """SELECT s.id, s.harness, c.id, c.protocol FROM sessions s JOIN calls c ON c.id = (
                 SELECT calls.id FROM calls JOIN threads ON threads.id = calls.thread
                 WHERE calls.session = s.id AND kind = 'main' ORDER BY calls.started_at LIMIT 1)
             WHERE coalesce(s.user, s.project, s.title) IS NULL
                 AND EXISTS (SELECT 1 FROM contents WHERE call = c.id AND frame IS NOT NULL)"""
    return [Unattributed(*row) for row in db.execute(sql)]
