"""Writing MCP calls."""

import hashlib
import secrets
from collections.abc import Sequence
from typing import TypedDict

from gateway.store.database import insert
from gateway.store.library import Database
from gateway.store.writer import scrubbed
from gateway.wire.jsonio import Json, dumps


def arguments_hash(arguments: Json) -> str:
    """The same for a model's tool call and the MCP call that it became, whatever the order of their keys."""
    ordered = dict(sorted(arguments.items())) if isinstance(arguments, dict) else arguments
    return hashlib.sha256(dumps(ordered)).hexdigest()[:16]


class McpOutcome(TypedDict):
    """The columns of `mcp_calls` that say how a call ended."""

    result_tokens: int | None
    capped_from: int | None
    error: str | None
    verdict: str | None
    rule: str | None
    decision: str | None
    authority: str | None


class McpCallRow(McpOutcome):
    run: str | None
    label: str | None
    started_at: float
    duration_ms: float
    server: str
    tool: str
    arguments: str | None
    arguments_hash: str
    meta: str


def add_call(db: Database, row: McpCallRow, credentials: Sequence[str]) -> None:
    insert(db, "mcp_calls", scrubbed(row, credentials) | {"uid": secrets.token_hex(8)})
