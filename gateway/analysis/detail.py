"""One call in full: each block with its share of the provider's count, and the reply."""

from collections import defaultdict
from typing import TypedDict

from gateway import wire
from gateway.meter.parts import Counted, apportion
from gateway.store import contents, transcripts
from gateway.store.library import Database
from gateway.store.rows import TRANSCRIPT, Billed, CallRecord
from gateway.wire.jsonio import Json, compact, show_path
from gateway.wire.view import Block, Endpoint, Reasoning, Reply, Request, Text, ToolCall, item_text


class Piece(TypedDict):
    """What one block of a request has of one part."""

    block: int
    path: str | None
    held: bool  # by the provider, so not sent
    part: str
    source: str | None
    label: str | None
    server: str | None
    tokens: int | None  # its share of the provider's count
    own_tokens: int | None  # the same, without a schema's share of the provider's tool-use instructions
    counted_tokens: int
    text: str | None


class ReplyItem(TypedDict):
    kind: str
    name: str | None
    text: str


class CallDetail(CallRecord):
    """What `gateway show --json` prints."""

    blocks: list[Piece]
    reply: list[ReplyItem] | None


def context_parts(call: Billed) -> dict[str, int] | None:
    """`parts`, with recorded history that the provider held moved from `unseen` to the parts it consists of."""
    if call["parts"] is None:
        return None
    held = call["held_parts"] or {}
    parts = {part: tokens + held.get(part, 0) for part, tokens in call["parts"].items()}
    parts["unseen"] -= sum(held.values())
    return parts


def request_view(db: Database, call: CallRecord) -> Request | None:
    if call["transport"] == TRANSCRIPT:
        return transcripts.request_of(db, call["id"])
    body = contents.request_of(db, call["id"])
    return None if body is None else wire.PROTOCOLS[call["protocol"]].read_request(body, Endpoint())


def reply_view(db: Database, call: CallRecord) -> Reply | None:
    body = contents.reply_of(db, call["id"])
    return None if body is None else wire.PROTOCOLS[call["protocol"]].read_reply(body)


def call_detail(db: Database, call: CallRecord) -> CallDetail:
    reply = reply_view(db, call)
    items = [_reply_item(item) for item in reply.items] if reply else None
    return {**call, "blocks": _pieces(db, call), "reply": items}


def _reply_item(item: Text | Reasoning | ToolCall) -> ReplyItem:
    if isinstance(item, ToolCall):
        return ReplyItem(kind="tool_call", name=item.name, text=item_text(item).removeprefix(item.name))
    return ReplyItem(kind="reasoning" if isinstance(item, Reasoning) else "text", name=None, text=item_text(item))


def _pieces(db: Database, call: CallRecord) -> list[Piece]:
    resolved = contents.resolve(db, call["id"], with_frame=False)
    ids = resolved.ids if resolved else []
    counted = contents.blocks_by_id(db, ids)
    start, end = contents.layout(db, call["id"]).held
    request = request_view(db, call)
    sent = iter(request.blocks if request and len(request.blocks) == len(ids) - (end - start) else ())
    held_values = contents.block_values(db, ids[start:end])
    pieces = []
    for index, id_ in enumerate(ids):
        held = start <= index < end
        block = None if held else next(sent, None)
        text = block.text if block else _as_text(held_values.get(id_))
        pieces += _segment_rows(index, counted[id_], block, text, held)
    if totals := context_parts(call):
        _share_out(totals, pieces)
        overhead = (call["counted_tokens"] or 0) - sum(piece["counted_tokens"] for piece in pieces)
        if overhead > 0:
            _leave_out_overhead(totals["tools"], overhead, pieces)
    return pieces


def _as_text(value: Json) -> str | None:
    return value if value is None or isinstance(value, str) else compact(value)


def _share_out(totals: dict[str, int], pieces: list[Piece]) -> None:
    """Set each piece's tokens so that they sum to each part's."""
    by_part: dict[str, dict[int, float]] = defaultdict(dict)
    for position, piece in enumerate(pieces):
        by_part[piece["part"]][position] = piece["counted_tokens"]
    for part, weights in by_part.items():
        for position, tokens in apportion(totals[part], weights).items():
            pieces[position]["tokens"] = tokens
            pieces[position]["own_tokens"] = tokens


def _leave_out_overhead(total: int, overhead: int, pieces: list[Piece]) -> None:
    """The provider's tool-use instructions take their share of `total`, the part `tools`, but belong to no schema."""
    schemas = [piece for piece in pieces if piece["part"] == "tools"]
    weights = [*(schema["counted_tokens"] for schema in schemas), overhead]
    shares = apportion(total, dict(enumerate(weights)))
    for position, schema in enumerate(schemas):
        schema["own_tokens"] = shares[position]


def _segment_rows(index: int, counted: Counted, block: Block | None, text: str | None, held: bool) -> list[Piece]:
    return [
        {
            "block": index,
            "path": show_path(block.path) if block else None,
            "held": held,
            "part": segment.part,
            "source": segment.source or None,
            "label": segment.label or counted.label or None,
            "server": (segment.label if segment.source == "server" else counted.server) or None,
            "tokens": None,
            "own_tokens": None,
            "counted_tokens": segment.tokens,
            "text": text if position == 0 else None,  # a block's text stands once, on its first piece
        }
        for position, segment in enumerate(counted.segments)
    ]
