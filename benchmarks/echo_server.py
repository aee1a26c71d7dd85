"""A trivial MCP server over stdio, with one tool. It imports next to nothing, so that it starts at once."""

import json
import sys

_TOOL = {"name": "echo", "description": "Repeat a text.", "inputSchema": {"type": "object"}}


def answer(line: bytes) -> bytes:
    """The response to one message; empty for a notification."""
    message = json.loads(line)
    if "id" not in message:
        return b""
    result: object
    if message["method"] == "initialize":
        server = {"name": "echo", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}
    elif message["method"] == "tools/list":
        result = {"tools": [_TOOL]}
    else:
        result = {"content": [{"type": "text", "text": message["params"]["arguments"]["text"]}]}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode() + b"\n"


if __name__ == "__main__":
    for received in sys.stdin.buffer:
        sys.stdout.buffer.write(answer(received))
        sys.stdout.buffer.flush()
