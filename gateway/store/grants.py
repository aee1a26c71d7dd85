"""Approvals that are kept: for the rest of a session, or for a project."""

import os
import secrets
import time
from typing import Literal, NamedTuple, TypedDict, cast

from gateway.base.errors import UserError
from gateway.base.processes import is_running
from gateway.store.database import insert, rows, scalar
from gateway.store.library import Database
from gateway.store.queries import timestamp
from gateway.store.writer import scrubbed

type Scope = Literal["session", "project"]


class Grant(TypedDict):
    """What an approval was kept for."""

    scope: Scope
    rule: str | None
    session: str  # in which it was given
    project: str
    tool: str
    arguments: str | None  # of the call that was approved


class GrantRecord(Grant):
    """An entry of `gateway grants --json`."""

    id: str
    granted_at: str


class Occasion(NamedTuple):
    """What a grant must fit to cover a call."""

    holder: str  # the running gateway, with which its session grants end
    session: str
    project_call: str  # a digest of the project's folder and the call's effect


def add(db: Database, grant: Grant, occasion: Occasion, credentials: list[str]) -> None:
    row = scrubbed(grant, credentials) | {"id": secrets.token_hex(4), "granted_at": time.time()}
    if grant["scope"] == "session":
        row |= {"holder": occasion.holder, "pid": os.getpid()}
    else:
        row |= {"project_call": occasion.project_call}
    insert(db, "kept_grants", row)


def covering(db: Database, rule: str | None, occasion: Occasion) -> Scope | None:
    """The scope of a grant that answers this rule's question, if there is one."""
    sql = "SELECT scope FROM kept_grants WHERE rule IS ? AND ((holder = ? AND session = ?) OR project_call = ?)"
    scope: Scope | None = scalar(db, sql, rule, *occasion)
    return scope


def in_force(db: Database) -> list[GrantRecord]:
    """Oldest first."""
    sql = "SELECT id, scope, rule, session, project, tool, arguments, granted_at, pid FROM kept_grants ORDER BY rowid"
    records = []
    for row in rows(db, sql):
        pid = row.pop("pid")
        if pid is None or is_running(pid):
            records.append(cast(GrantRecord, row | {"granted_at": timestamp(row["granted_at"])}))
    return records


def withdraw(db: Database, id_: str) -> GrantRecord:
    for grant in in_force(db):
        if grant["id"] == id_:
            db.execute("DELETE FROM kept_grants WHERE id = ?", [id_])
            return grant
    raise UserError(f"There is no grant {id_!r}. `gateway grants` lists them.")
