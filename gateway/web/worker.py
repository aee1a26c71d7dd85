"""The process that draws pages: a JSON line in, a header line and a body out, until its input closes."""

import json
import os
import sys
from pathlib import Path
from typing import TypedDict

from multidict import MultiDict

from gateway.base.errors import UserError, printable
from gateway.record.priced_store import priced_store
from gateway.store import approvals, browse, grants, heartbeat
from gateway.store.library import Database
from gateway.web import pages
from gateway.web.pages.approvals import new_session
from gateway.web.render import render, standalone


class PageRequest(TypedDict):
    method: str
    path: str
    query: list[tuple[str, str]]
    owner: bool  # whether it came with the token, and so may answer held calls


class HeldNotice(TypedDict):
    id: str
    summary: str  # for a desktop notification, which others may see, so without the call's text


class Pulse(TypedDict):
    """Enough for an open page to tell that something changed."""

    version: str
    waiting: int
    held: list[HeldNotice]


def answer(home: Path, asked: PageRequest) -> tuple[int, str, str]:
    name, _, rest = asked["path"].partition("/")
    query = MultiDict[str](asked["query"])
    try:
        with priced_store(home) as db:
            if asked["method"] == "POST" and name == "approvals":
                return _act(db, rest, query)
            if name == "pulse":
                return 200, "application/json", json.dumps(_pulse(db, asked["owner"]))
            if name == "download":
                return 200, "text/html", standalone("session.html", **pages.session.download(db, rest, query))
            page = pages.page_at(name, query)
            version = _pulse(db, can_answer=False)["version"]  # first, so that a change while drawing is noticed
            if name == "session" and (variables := new_session(db, rest)):
                return 200, "text/html", render("approvals.html", version=version, **variables)
            return 200, "text/html", render(page.template, version=version, **page.variables(db, rest, query))
    except UserError as error:
        return 404, "text/html", render("error.html", message=str(error))
    except Exception as error:
        return 500, "text/html", render("error.html", message=f"This page failed: {type(error).__name__}: {error}")


def _pulse(db: Database, can_answer: bool) -> Pulse:
    if can_answer:
        approvals.watching_unless_busy(db)
    held = [_notice(question) for question in approvals.pending(db)]
    state = (browse.latest_ids(db), [notice["id"] for notice in held], [grant["id"] for grant in grants.in_force(db)])
    return {"version": repr((state, sorted(heartbeat.running(db)))), "waiting": len(held), "held": held}


def _notice(question: approvals.ApprovalRow) -> HeldNotice:
    project = Path(question["project"] or "").name
    summary = " · ".join(filter(None, [project, question["tool"], question["rule"]]))
    return {"id": question["id"], "summary": printable(summary)}


def _act(db: Database, path: str, query: MultiDict[str]) -> tuple[int, str, str]:
    """Answer a held call, or withdraw a grant."""
    try:
        if path.startswith("grants/"):
            grants.withdraw(db, path.removeprefix("grants/"))
        else:
            approvals.answer(db, path, query.get("answer", ""))
    except UserError as error:
        return 404, "text/plain", str(error)
    return 200, "application/json", "{}"


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(10)
    for line in sys.stdin.buffer:
        status, content_type, text = answer(Path(sys.argv[1]), json.loads(line))
        body = text.encode(errors="replace")
        sys.stdout.buffer.write(f"{status} {content_type} {len(body)}\n".encode() + body)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
