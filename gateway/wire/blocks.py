"""Blocks that come from no request's body: those of a reply, and those kept in no protocol's shape."""

from gateway.wire.jsonio import Json, Path, obj, string
from gateway.wire.view import Block, Kind, Reply, Text, ToolCall


def reply_blocks(reply: Reply) -> list[Block]:
    """A reply as the next call reads it."""
    blocks = []
    for item in reply.items:
        if isinstance(item, ToolCall):
            blocks.append(Block("tool_call", (), item.arguments, item.name, item.namespace, item.id, call=item))
        else:
            blocks.append(Block("assistant" if isinstance(item, Text) else "reasoning", (), item.text))
    return blocks


def neutral_value(block: Block) -> Json:
    """What `from_neutral_value` needs. Of media it keeps only the type."""
    if block.call:
        return {"id": block.call.id, "namespace": block.call.namespace, "arguments": block.call.arguments}
    text = f"[{block.media.type}]" if block.media else block.text
    if block.call_id or block.hint:
        return {"id": block.call_id, "hint": block.hint, "text": text}
    return text


def from_neutral_value(kind: Kind, label: str, path: Path, value: Json) -> Block:
    if isinstance(value, str):
        return Block(kind, path, value, label)
    fields = obj(value)
    call_id = string(fields.get("id"))
    if "arguments" not in fields:
        return Block(kind, path, string(fields.get("text")), label, call_id=call_id, hint=string(fields.get("hint")))
    arguments = fields["arguments"]
    call = ToolCall(call_id, label, arguments, string(fields.get("namespace")), freeform=isinstance(arguments, str))
    return Block(kind, path, arguments, label, call.namespace, call_id, call=call)
