"""The process that draws pages: a JSON line in, a header line and a body out, until its input closes."""

import json
import os
import sys
from pathlib import Path
from typing import TypedDict

from multidict import MultiDict

from gateway.base.errors import UserError
from gateway.record.priced_store import priced_store
from gateway.store import approvals, browse
from gateway.store.library import Database
from gateway.web import pages
from gateway.web.render import render


class PageRequest(TypedDict):
    method: str
    path: str
    query: list[tuple[str, str]]
    owner: bool  # whether it came with the token, and so may answer held calls


class Pulse(TypedDict):
    """Enough for an open page to tell that something changed."""

    version: str
    waiting: int


def answer(home: Path, asked: PageRequest) -> tuple[int, str, str]:
    name, _, rest = asked["path"].partition("/")
    query = MultiDict[str](asked["query"])
    try:
        with priced_store(home) as db:
            if asked["method"] == "POST" and name == "approvals":
                approvals.answer(db, rest, query.get("answer", ""))
                return 200, "application/json", "{}"
            if name == "pulse":
                return 200, "application/json", json.dumps(_pulse(db, asked["owner"]))
            if name not in pages.PAGES:
                raise UserError("There is no such page.")
            version = _pulse(db, can_answer=False)["version"]  # first, so that a change while drawing is noticed
            page = pages.PAGES[name]
            return 200, "text/html", render(page.template, version=version, **page.variables(db, rest, query))
    except UserError as error:
        return 404, "text/html", render("error.html", message=str(error))
    except Exception as error:
        return 500, "text/html", render("error.html", message=f"This page failed: {type(error).__name__}: {error}")


def _pulse(db: Database, can_answer: bool) -> Pulse:
    if can_answer:
        approvals.watching_unless_busy(db)
    waiting = [question["id"] for question in approvals.pending(db)]
    return {"version": repr((browse.latest_ids(db), waiting)), "waiting": len(waiting)}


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
