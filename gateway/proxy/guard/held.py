"""Conversations that the provider holds, read back from the record."""

from gateway import wire
from gateway.policy import conversation
from gateway.policy.verdict import Passage
from gateway.store import contents
from gateway.store.database import rows
from gateway.store.library import Database
from gateway.wire.view import Endpoint


class UnknownHistory(Exception):
    def __init__(self) -> None:
        super().__init__("a rule depends on history that the provider holds and that was not recorded with its text")


def passages(db: Database, reply_id: str) -> list[Passage]:
    """Everything up to and including this reply's tool calls."""
    sql = "SELECT id, protocol FROM calls WHERE response_id = ? AND id < ? ORDER BY id DESC LIMIT 1"
    found: list[Passage] = []
    wanted: str | None = reply_id
    before = 1 << 62
    while wanted:
        calls = rows(db, sql, wanted.encode(errors="replace").decode(), before)
        body = contents.request_of(db, before := calls[0]["id"]) if calls else None
        if body is None:
            raise UnknownHistory
        protocol = wire.PROTOCOLS[calls[0]["protocol"]]
        request, reply = (
            protocol.read_request(body, Endpoint()),
            protocol.read_reply(contents.reply_of(db, before) or {}),
        )
        found[:0] = [*conversation.passages(request.blocks), *map(conversation.call_passage, reply.tool_calls)]
        wanted = request.previous_id
    return found
