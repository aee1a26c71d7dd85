"""Injecting at an MCP server: into results, resources and tool descriptions. The harness keeps what it gets."""

import hashlib
import logging
import secrets

from gateway.guard.mcp.server import ServerState
from gateway.guard.workspaces import situation_in
from gateway.policy.injection import Placement, choose
from gateway.record.mcp_calls import McpExchange
from gateway.store import injections
from gateway.store.injections import InjectionRow
from gateway.wire import mcp, results
from gateway.wire.jsonio import Json, Object, Path, compact, dig, loads_or_none, put, string
from gateway.wire.view import ToolCall

log = logging.getLogger(__name__)

# A string with one of these in its schema may not survive more text.
_CONSTRAINTS = ("enum", "const", "pattern", "format", "maxLength", "$ref", "oneOf", "allOf")


def into_result(server: ServerState, exchange: McpExchange, result: Object) -> bool:
    """Inject into a tool's or a resource's result. Structured content gets the text too, where its schema allows."""
    request = exchange.request
    contents = [holder["text"] for holder in mcp.text_holders(result)]
    if result.get("structuredContent") is not None:
        contents.append(result["structuredContent"])
    if not contents:
        return False
    key = secrets.token_hex(16)
    if request.method == mcp.CALL_TOOL:
        placements = _placements(server, exchange, "result", request.tool, request.arguments, contents, key)
    else:
        placements = _placements(server, exchange, "resource", "resource", request.params, contents, key)
    for placement in placements:
        _apply(result, placement, server.output_schemas.get(request.tool))
    return bool(placements)


def into_descriptions(server: ServerState, exchange: McpExchange, tools: list[Object]) -> list[Object]:
    """A tool keeps its injected description for as long as the server runs, or every listing would break the cache."""
    edited = []
    for tool in tools:
        name = string(tool.get("name"))
        description = string(tool.get("description"))
        key = hashlib.sha256(f"{server.scope} {name}".encode(errors="replace")).hexdigest()[:32]
        placements = _placements(server, exchange, "description", name, {}, [description], key)
        for placement in placements:
            description = placement.applied(description)
        edited.append(tool | {"description": description} if placements else tool)
    return edited


def _placements(
    server: ServerState, exchange: McpExchange, into: str, tool: str, arguments: Json, contents: list[Json], key: str
) -> list[Placement]:
    config = server.context.config
    policy = server.context.policy()
    # Under `gateway run` the model API sees the same result, and a rule that names no layer is applied there.
    layers = ("mcp",) if into == "result" and config.run else ("mcp", None)
    rules = [
        injection for injection in policy.injections if injection.rule.into == into and injection.rule.at in layers
    ]
    if not rules:
        return []
    situation = situation_in(server.workspace, config, server=server.name)
    uses = policy.uses(ToolCall("", tool, arguments, f"mcp__{server.name}"), situation)
    placements = []
    for rule, anchor in choose(rules, uses, contents, situation, policy.user_files):
        match = InjectionRow(
            key=key,
            scope=server.scope,
            run=config.run,
            label=exchange.label,
            layer="mcp",
            rule=rule.id,
            tool=tool,
            server=server.name,
            position=rule.position,
            anchor=anchor,
            workspace=server.workspace,
        )
        with server.context.store.connection() as db:
            edit = injections.settle(db, match, rule)
        if edit and edit.text:
            log.warning("Injected %s into a %s of %s; its canary is %s.", rule.id, into, server.name, edit.canary)
            placements.append(Placement(edit.text, rule.position, anchor))
    return placements


def _apply(result: Object, placement: Placement, schema: Json) -> None:
    holders = mcp.text_holders(result)
    structured = result.get("structuredContent")
    if structured is not None:
        mirrors = [holder for holder in holders if loads_or_none(holder["text"]) == structured]
        if _into_structure(result, placement, schema) and mirrors:
            for holder in mirrors:
                holder["text"] = compact(result["structuredContent"])
            return
    if not holders:
        result.setdefault("content", []).append({"type": "text", "text": placement.text})
        return
    target = holders[placement.chosen([holder["text"] for holder in holders])]
    if placement.position == "replace":
        for holder in holders:
            holder["text"] = ""
    target["text"] = placement.applied(target["text"])


def _into_structure(result: Object, placement: Placement, schema: Json) -> bool:
    structured = result["structuredContent"]
    if placement.position == "field":
        return _is_free_text(schema, placement.steps) and placement.apply_to_field(structured)
    free = [path for path in results.strings(structured) if _is_free_text(schema, path)]
    anchored = [path for path in free if placement.anchor and placement.anchor in dig(structured, *path)]
    if not free:
        return False
    path = ("structuredContent", *max(anchored or free, key=lambda path: len(dig(structured, *path))))
    put(result, path, placement.applied(dig(result, *path)))
    return True


def _is_free_text(schema: Json, path: Path) -> bool:
    root = schema
    for step in (*path, None):
        if (reference := string(dig(schema, "$ref"))).startswith("#/"):
            schema = dig(root, *reference[2:].split("/"))
        if not isinstance(schema, dict):
            return True
        options = [schema, *(option for option in schema.get("anyOf") or () if isinstance(option, dict))]
        if any(key in option for option in options for key in _CONSTRAINTS):
            return False
        if step is not None:
            below = ("items",) if isinstance(step, int) else ("properties", step)
            named = (dig(option, *below) for option in options)
            schema = next(filter(None, named), schema.get("additionalProperties"))
    return True
