"""The texts that a search can find, and the calls in which they stand. They are read from the redacted store."""

from enum import IntEnum
from typing import NamedTuple

from gateway import wire
from gateway.store import contents, packing
from gateway.store.database import scalar
from gateway.store.library import Database
from gateway.wire import reading_text
from gateway.wire.jsonio import compact, loads

_KINDS = 5
_PREAMBLE = "('tool', 'deferred_tool', 'system')"
_CALLS_WITH_BODIES = """calls c JOIN contents t ON t.call = c.id
    AND coalesce(t.frame, t.reply) IS NOT NULL AND c.id IN (SELECT value FROM json_each(?))"""


class PassageKind(IntEnum):
    """A passage's number is its row's id times five, plus one of these."""

    BLOCK = 0
    REPLY = 1
    ERROR = 2
    MCP_CALL = 3
    PREAMBLE = 4  # a tool's schema or a system prompt


BLOCK_KINDS = (PassageKind.BLOCK, PassageKind.PREAMBLE)


class PassagePlace(NamedTuple):
    """A row of `search_places`."""

    passage: int
    session: str  # empty for an MCP call, whose session is worked out when it is found
    call: int  # or the MCP call


def kind_of(passage: int) -> PassageKind:
    return PassageKind(passage % _KINDS)


def in_calls(db: Database, calls: list[int]) -> list[PassagePlace]:
    """Earliest first. A block that a call takes over from its base is left to that base."""
    places = []
    sql = f"SELECT c.session, c.id, t.reply IS NOT NULL, c.error IS NOT NULL FROM {_CALLS_WITH_BODIES}"
    for session, call, has_reply, has_error in db.execute(sql, [compact(calls)]).fetchall():
        if has_reply:
            places.append(PassagePlace(call * _KINDS + PassageKind.REPLY, session, call))
        if has_error:
            places.append(PassagePlace(call * _KINDS + PassageKind.ERROR, session, call))
    sql = f"""SELECT b.id * {_KINDS} + iif(b.kind IN {_PREAMBLE}, {PassageKind.PREAMBLE}, {PassageKind.BLOCK}),
                  c.session, c.id
              FROM {_CALLS_WITH_BODIES} CROSS JOIN json_each(t.blocks) entry CROSS JOIN blocks b
              WHERE entry.type = 'integer' AND b.id = entry.value AND b.body IS NOT NULL AND b.kind != 'media'"""
    places += map(PassagePlace._make, db.execute(sql, [compact(calls)]))
    return sorted(places, key=lambda place: place.call)


def in_mcp_calls(db: Database, calls: list[int]) -> list[PassagePlace]:
    sql = "SELECT id FROM mcp_calls WHERE arguments IS NOT NULL AND id IN (SELECT value FROM json_each(?))"
    return [PassagePlace(id_ * _KINDS + PassageKind.MCP_CALL, "", id_) for (id_,) in db.execute(sql, [compact(calls)])]


def text_of(db: Database, passage: int) -> str:
    """Empty if its row is gone."""
    id_ = passage // _KINDS
    match kind_of(passage):
        case PassageKind.BLOCK | PassageKind.PREAMBLE:
            return _block_text(db, id_)
        case PassageKind.REPLY:
            return _reply_text(db, id_)
        case PassageKind.ERROR:
            return scalar(db, "SELECT error FROM calls WHERE id = ?", id_) or ""
        case PassageKind.MCP_CALL:
            return _mcp_call_text(db, id_)


def place_name(db: Database, passage: int) -> str:
    kind = kind_of(passage)
    if kind in BLOCK_KINDS:
        return str(scalar(db, "SELECT kind FROM blocks WHERE id = ?", passage // _KINDS))
    return kind.name.lower()


def _block_text(db: Database, block: int) -> str:
    for kind, body in db.execute("SELECT kind, body FROM blocks WHERE id = ? AND body IS NOT NULL", [block]).fetchall():
        return reading_text.block_text(kind, loads(packing.unpack(body)))
    return ""


def _reply_text(db: Database, call: int) -> str:
    body = contents.reply_of(db, call)
    protocol = wire.PROTOCOLS.get(scalar(db, "SELECT protocol FROM calls WHERE id = ?", call))
    if protocol is None or not isinstance(body, dict):
        return ""
    return reading_text.reply_text(protocol.read_reply(body))


def _mcp_call_text(db: Database, call: int) -> str:
    sql = "SELECT tool, arguments, error FROM mcp_calls WHERE id = ?"
    for tool, arguments, error in db.execute(sql, [call]).fetchall():
        return "\n".join([tool, reading_text.arguments_text(arguments or ""), error or ""])
    return ""
