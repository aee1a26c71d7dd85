"""Conversations that the provider holds, read back from the record."""

from gateway import wire
from gateway.policy import conversation
from gateway.policy.verdict import Passage
from gateway.store import contents, queries
from gateway.store.library import Database
from gateway.wire.view import Endpoint


class UnknownHistory(Exception):
    def __init__(self) -> None:
        super().__init__("a rule depends on history that the provider holds and that was not recorded with its text")


def passages(db: Database, reply_id: str) -> list[Passage]:
    """Everything up to and including this reply's tool calls."""
    found: list[Passage] = []
    wanted: str | None = reply_id
    before: int | None = None
    while wanted:
        call = queries.call_with_reply(db, wanted, before)
        if call is None or (body := contents.request_of(db, call["id"])) is None:
            raise UnknownHistory
        protocol = wire.PROTOCOLS[call["protocol"]]
        request, reply = (
            protocol.read_request(body, Endpoint()),
            protocol.read_reply(contents.reply_of(db, call["id"]) or {}),
        )
        found[:0] = [*conversation.passages(request.blocks), *map(conversation.call_passage, reply.tool_calls)]
        wanted, before = request.previous_id, call["id"]
    return found
