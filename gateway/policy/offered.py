"""Finding the shell among the tools that a request offers, by their names and schemas."""

from collections.abc import Mapping

from gateway.wire.jsonio import Json, Object, arr, compact, dig, obj, string
from gateway.wire.protocol import Protocol
from gateway.wire.view import Block, Request, ToolCall

# A shell tool has one of these words in its name and one of these arguments. Earlier words are better signs.
NAME_WORDS = ("bash", "shell", "terminal", "exec", "command")
COMMAND_ARGUMENTS = ("command", "cmd")

_FILLER = "Step"
_MAX_DEPTH = 8


def shell_call(
    request: Request, protocol: Protocol, command: str, scripts: Mapping[str, str], tool: str | None = None
) -> ToolCall | None:
    """A call that runs the command, or None if no shell tool is on offer. `scripts` is `script_shells` of profiles."""
    offered = [block for block in request.blocks if block.kind == "tool" and not block.hosted]
    for word in [tool] if tool else NAME_WORDS:
        named = [block for block in offered if (block.label == word if tool else word in block.label.lower())]
        # The shortest name first: `exec` runs a command, where `exec_session` or a server's tool may do something else.
        for block in sorted(named, key=lambda block: len(block.label)):
            if call := protocol.compose.own_shell(obj(block.value), command):
                return call
            if (arguments := _arguments(protocol, block, command, scripts)) is not None:
                return ToolCall("", block.label, arguments, block.namespace, block.freeform)
    return None


def _arguments(protocol: Protocol, tool: Block, command: str, scripts: Mapping[str, str]) -> Json:
    if tool.freeform:
        source = next((source for function, source in scripts.items() if function in tool.text), None)
        return source and source.replace("$command", compact(command))
    schema = protocol.compose.tool_schema(obj(tool.value))
    properties, required = obj(schema.get("properties")), arr(schema.get("required"))
    keys = sorted((key for key in COMMAND_ARGUMENTS if key in properties), key=lambda key: key not in required)
    if not keys:
        return None
    value = ["sh", "-c", command] if _type(obj(properties[keys[0]])) == "array" else command
    return {**obj(example(schema)), keys[0]: value}


def example(schema: Object, depth: int = 0) -> Json:
    """A small value for a JSON schema: required properties only. References and patterns are not followed."""
    if "const" in schema:
        return schema["const"]
    if schema.get("default") is not None:
        return schema["default"]
    if choices := arr(schema.get("enum")):
        return choices[0]
    if depth > _MAX_DEPTH:
        return None
    if option := obj(dig(schema, "anyOf", 0) or dig(schema, "oneOf", 0)):
        return example({**schema, "anyOf": None, "oneOf": None, **option}, depth + 1)
    match _type(schema):
        case "string":
            return _FILLER
        case "integer" | "number":
            return min(max(1, _bound(schema, "minimum", 1)), _bound(schema, "maximum", float("inf")))
        case "boolean":
            return False
        case "null":
            return None
        case "array":
            fewest = str(schema.get("minItems"))  # Gemini's own dialect spells it as text
            size = int(fewest) if fewest.isdecimal() and len(fewest) < 3 else 0
            return [example(obj(schema.get("items")), depth + 1)] * size
    required = [key for key in arr(schema.get("required")) if isinstance(key, str)]
    return {key: example(obj(dig(schema, "properties", key)), depth + 1) for key in required}


def _bound(schema: Object, key: str, otherwise: float) -> float:
    value = schema.get(key)
    return value if isinstance(value, int | float) else otherwise


def _type(schema: Object) -> str:
    """In lower case, since Gemini's own dialect spells types in capitals."""
    return string(dig(schema, "type", 0) or schema.get("type")).lower()
