"""Injecting at an MCP server: into results, resources and tool descriptions. The harness keeps what it gets."""

import hashlib
import logging
import secrets
from typing import TYPE_CHECKING

from gateway.policy.injection import Placement
from gateway.policy.matching import Scene
from gateway.proxy.guard.injector import anchor_of
from gateway.store import injections
from gateway.store.database import Row
from gateway.wire import mcp, results
from gateway.wire.jsonio import Json, Object, Path, compact, dig, loads_or_none, put, string
from gateway.wire.view import ToolCall

if TYPE_CHECKING:
    from gateway.proxy.mcp.service import Server

log = logging.getLogger(__name__)

# A string with one of these in its schema may not survive more text.
_CONSTRAINTS = ("enum", "const", "pattern", "format", "maxLength", "$ref", "oneOf", "allOf")


def into_result(server: "Server", asked: mcp.McpRequest, result: Object, schema: Json) -> bool:
    """Of a tool call or a resource. Structured content gets the text too, where its schema allows."""
    is_tool = asked.method == mcp.CALL_TOOL
    holders = mcp.text_holders(result)
    structured = result.get("structuredContent")
    contents = [*(holder["text"] for holder in holders), *([] if structured is None else [structured])]
    call = ToolCall("", asked.tool, asked.arguments) if is_tool else ToolCall("", "resource", asked.params)
    placements = (
        _placements(server, "result" if is_tool else "resource", call, contents, secrets.token_hex(16))
        if contents
        else []
    )
    for placement in placements:
        mirrors = [
            holder for holder in holders if structured is not None and loads_or_none(holder["text"]) == structured
        ]
        if structured is not None and _into_structure(result, placement, schema) and mirrors:
            for holder in mirrors:
                holder["text"] = compact(result["structuredContent"])
        elif holders:
            target = holders[placement.chosen([holder["text"] for holder in holders])]
            for holder in holders if placement.position == "replace" else ():
                holder["text"] = ""
            target["text"] = placement.applied(target["text"])
        else:
            result.setdefault("content", []).append({"type": "text", "text": placement.text})
    return bool(placements)


def into_descriptions(server: "Server", tools: list[Object]) -> list[Object]:
    """A tool keeps its injected description for as long as the server runs, or every listing would break the cache."""
    edited = []
    for tool in tools:
        name, description = string(tool.get("name")), string(tool.get("description"))
        key = hashlib.sha256(f"{server.scope} {name}".encode(errors="replace")).hexdigest()[:32]
        placements = _placements(server, "description", ToolCall("", name, {}), [description], key)
        for placement in placements:
            description = placement.applied(description)
        edited.append(tool | {"description": description} if placements else tool)
    return edited


def _placements(server: "Server", into: str, call: ToolCall, contents: list[Json], key: str) -> list[Placement]:
    policy = server.policy()
    # Under `gateway run` the model API sees the same result, and a rule that names no layer is applied there.
    layers = ("mcp",) if into == "result" and server.run else ("mcp", None)
    rules = [one for one in policy.injections if one.rule.into == into and one.rule.at in layers]
    if not rules:
        return []
    situation, placements = server.situation(()), []
    call.namespace = f"mcp__{server.name}"
    uses, scene = policy.uses(call, situation), Scene(situation, policy.user_files)
    for injection in rules:
        rule = injection.rule
        if (anchor := anchor_of(injection, uses, contents, scene)) is None:
            continue
        row: Row = {"key": key, "scope": server.scope, "run": server.run, "label": server.label, "trial": False}
        row |= {"layer": "mcp", "rule": rule.id, "tool": call.name, "server": server.name, "position": rule.position}
        row |= {"anchor": anchor, "workspace": str(server.workspace)}
        with server.store.now() as db:
            edit = injections.settle(db, row, rule.text, rule.after, rule.times)
        if edit:
            log.warning("Injected %s into a %s of %s; its canary is %s.", rule.id, into, server.name, edit["canary"])
            placements.append(Placement(edit["text"], rule.position, anchor))
    return placements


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
        options = [schema, *(one for one in schema.get("anyOf") or () if isinstance(one, dict))]
        if any(key in option for option in options for key in _CONSTRAINTS):
            return False
        if step is not None:
            named = (dig(one, "items") if isinstance(step, int) else dig(one, "properties", step) for one in options)
            schema = next(filter(None, named), schema.get("additionalProperties"))
    return True
