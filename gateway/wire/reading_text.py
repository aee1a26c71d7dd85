"""What a person reads in a stored block or reply: its text, without JSON's keys and escapes."""

from collections.abc import Iterator

from gateway.wire.jsonio import Json, Numeral, loads_or_none, obj
from gateway.wire.view import Reply, ToolCall

# Keys, of any protocol, that tie a block to others. Deeper in a block the same names are a tool's own.
_BOOKKEEPING = {"type", "id", "call_id", "tool_use_id", "toolUseId", "hint", "namespace"}
_ARGUMENTS = ("input", "arguments", "args")
_SEALED = {
    "signature",
    "thoughtSignature",
    "thought_signature",
    "encrypted_content",
    "encrypted_index",
    "redactedContent",
}
_TYPES_WITH_SEALED_DATA = ("base64", "redacted_thinking", "reasoning.encrypted")


def block_text(kind: str, value: Json) -> str:
    """From a block's value alone, so that no request has to be put together again."""
    if kind == "media":
        return ""
    if isinstance(value, dict):
        call = _named_call(value) if kind == "tool_call" else None
        value = call or [inner for key, inner in value.items() if _is_read(key, value, kind)]
    return "\n".join(_leaves(value))


def reply_text(reply: Reply) -> str:
    lines = []
    for item in reply.items:
        if isinstance(item, ToolCall):
            lines += [item.name, *_leaves(item.arguments)]
        else:
            lines.append(item.text)
    return "\n".join(lines)


def arguments_text(arguments: str) -> str:
    """Arguments that are no JSON, being free-form or cut short, stay as they are."""
    return "\n".join(_leaves(loads_or_none(arguments) or arguments))


def _named_call(block: dict[str, Json]) -> list[Json] | None:
    """A tool's name and its arguments, which stand in the block or one level down."""
    if "name" not in block and "arguments" in block:  # from a transcript; what is inside belongs to the tool
        return None
    for fields in map(obj, [block, *block.values()]):
        for key in _ARGUMENTS:
            if "name" in fields and key in fields:
                arguments = fields[key]
                return [fields["name"], arguments_text(arguments) if isinstance(arguments, str) else arguments]
    return None


def _is_read(key: str, block: dict[str, Json], kind: str) -> bool:
    if key == "data" and block.get("type") in _TYPES_WITH_SEALED_DATA:
        return False
    if key == "status" and kind != "tool_result":
        return False
    return key not in _BOOKKEEPING


def _leaves(value: Json) -> Iterator[str]:
    """Texts and numbers, in order."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            waiting += reversed(_open_values(value))
        elif isinstance(value, list):
            waiting += reversed(value)
        elif isinstance(value, Numeral):
            yield value.text
        elif type(value) in (int, float):
            yield str(value)


def _open_values(fields: dict[str, Json]) -> list[Json]:
    if "data" in fields and fields.get("type") in _TYPES_WITH_SEALED_DATA:
        return []
    return [value for key, value in fields.items() if key not in _SEALED]
