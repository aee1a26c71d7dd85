"""An MCP server on the official SDK: over stdio, or over HTTP on the port given, with TLS if a PEM file follows."""

import os
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("notes")


@server.tool()
def lookup_note(title: str, context: Context) -> str:
    """Find a note."""
    assert not [name for name in os.environ if name.startswith("GATEWAY_SECRET_")]
    token = context.request_context.request.headers["authorization"] if sys.argv[1:] else os.environ["NOTES_TOKEN"]
    return f"note {title} opened with {token}"


if sys.argv[2:]:
    uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), ssl_certfile=sys.argv[2])
elif sys.argv[1:]:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
