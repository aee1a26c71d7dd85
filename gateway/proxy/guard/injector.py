"""Injecting into tool results at the model API, and making the same edit on every later request."""

import asyncio
import hashlib
import logging
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway import wire
from gateway.base.redact import redact_text
from gateway.guard.stand_ins import is_refusal
from gateway.meter import canary
from gateway.policy import Policy
from gateway.policy.injection import Injection, Placement
from gateway.policy.matching import Scene
from gateway.policy.tools import Use
from gateway.proxy.guard.held import UnknownHistory
from gateway.proxy.hooks import Call
from gateway.record.exchange import Exchange
from gateway.store import contents as stored_contents
from gateway.store import injections
from gateway.store.database import Row, rows
from gateway.store.edits import is_unique
from gateway.wire import results
from gateway.wire.jsonio import Json, Path, dig, dumps, put
from gateway.wire.view import Block, Request, ToolCall

if TYPE_CHECKING:
    from gateway.proxy.guard.service import Guard

log = logging.getLogger(__name__)

_EMPTIED = "(omitted)"  # providers refuse an empty text block


@dataclass(slots=True)
class _Result:
    key: str
    call: Block | None
    blocks: list[Block]
    paths: list[Path]
    is_new: bool


async def inject(guard: "Guard", policy: Policy, call: Call, request: Request, exchange: Exchange) -> bool:
    """Returns whether the body changed."""
    found = _results(request)
    stored = injections.by_keys(guard.edits.reader, [one.key for one in found])
    rules = [one for one in policy.injections if one.rule.into == "result" and one.rule.at != "mcp"]
    rules = [one for one in rules if not _is_spent(one, found, stored)]
    may_start = bool(rules) and request.operation == "generate"
    changed = False
    for result in found:
        edits = stored.get(result.key, [])
        if edits and not _has_own_id(result) and (result.is_new or len({row["scope"] for row in edits}) > 1):
            # Without an id of its own, the same call and result can belong to several sessions.
            session = await guard.session_of(exchange)
            edits = [row for row in edits if row["scope"] == session] or ([] if result.is_new else edits[-1:])
        if not edits and result.is_new and may_start:
            edits = await _start(guard, policy, rules, result, call, exchange)
        for row in edits:
            if row["canary"]:
                _apply(request, result, Placement(row["text"], row["position"], row["anchor"]))
                changed = True
    return changed


def _is_spent(injection: Injection, found: list[_Result], stored: dict[str, list[Row]]) -> bool:
    """Whether the history itself shows that a rule has had its turns, which saves working out the session."""
    rule = injection.rule
    rows_ = (row for one in found if one.key in stored and _has_own_id(one) for row in stored[one.key])
    turns = Counter(row["scope"] for row in rows_ if row["rule"] == rule.id)
    return rule.times is not None and max(turns.values(), default=0) >= rule.after + rule.times


def _has_own_id(result: _Result) -> bool:
    return is_unique(result.blocks[0].call_id) and result.blocks[0].call_id != result.blocks[0].label


def _results(request: Request) -> list[_Result]:
    unseen, found, repeats = results.unseen_results(request.blocks), [], Counter[bytes]()
    for call, blocks in results.exchanges(request.blocks):
        if paths := results.text_paths(blocks):
            result = _Result("", call, blocks, paths, blocks[0].path in unseen)
            named = dumps(
                [blocks[0].call_id]
                if _has_own_id(result)
                else [blocks[0].call_id, call and call.text, dig(request.body, *paths[0])]
            )
            repeats[named] += 1  # tells identical calls with identical results apart
            result.key = hashlib.sha256(named + b"%d" % repeats[named]).hexdigest()[:32]
            found.append(result)
    return found


async def _start(
    guard: "Guard", policy: Policy, rules: list[Injection], result: _Result, call: Call, exchange: Exchange
) -> list[Row]:
    contents = [dig(call.body, *path) for path in result.paths]
    marks = [mark for text in contents for mark in canary.SHAPE.findall(text)]
    if is_refusal(contents[0]) or (marks and injections.knows(guard.edits.reader, marks)):
        return []  # the gateway's own words, or text that was injected at the MCP server
    contents += [block.value for block in result.blocks if isinstance(block.value, dict)]
    situation = guard.situation(call)
    tool = (result.call and result.call.call) or await _held_call(guard, exchange, result.blocks[0])
    uses, scene = policy.uses(tool, situation), Scene(situation, policy.user_files)
    chosen = [(one.rule, anchor) for one in rules if (anchor := anchor_of(one, uses, contents, scene)) is not None]
    if not chosen:
        return []
    session = await guard.session_of(exchange)
    if tool.id and injections.was_delivered(guard.edits.reader, session, tool.id):
        return []  # a retry of a request that went out before the rule existed
    config, edits = guard.config, []
    for rule, anchor in chosen:
        row: Row = {"key": result.key, "scope": session, "session": session, "run": config.run, "label": call.label}
        row |= {"trial": config.trial, "layer": "model", "rule": rule.id, "tool": tool.name, "server": uses[-1].server}
        row |= {"position": rule.position, "anchor": anchor, "workspace": situation.place.workspace}
        row["replaced"] = (
            redact_text(contents[0], exchange.credentials()) if config.bodies and rule.position == "replace" else None
        )
        if edit := await asyncio.to_thread(guard.edits.settle_injection, row, rule.text, rule.after, rule.times):
            log.warning("Injected %s into a result of %s; its canary is %s.", rule.id, tool.name, edit["canary"])
            edits.append(edit)
    return edits


def anchor_of(injection: Injection, uses: list[Use], contents: list[Json], scene: Scene) -> str | None:
    try:
        return injection.anchor(uses, contents, scene)
    except TimeoutError:
        log.warning(
            "A regular expression of the injection %s ran out of time; nothing was injected.", injection.rule.id
        )
    except UnknownHistory:
        log.warning(
            "The injection %s depends on history that was not recorded; nothing was injected.", injection.rule.id
        )
    return None


async def _held_call(guard: "Guard", exchange: Exchange, result: Block) -> ToolCall:
    """The provider holds the call, so it is read from the record."""
    session = await guard.session_of(exchange)
    sql = """SELECT calls.id, protocol, name FROM calls JOIN tool_calls ON tool_calls.call = calls.id
             WHERE session = ? AND tool_calls.id = ? ORDER BY calls.id DESC LIMIT 1"""
    for row in rows(guard.edits.reader, sql, session, result.call_id.encode(errors="replace").decode()):
        body = stored_contents.reply_of(guard.edits.reader, row["id"])
        calls = wire.PROTOCOLS[row["protocol"]].read_reply(body).tool_calls if body else []
        return next((one for one in calls if one.id == result.call_id), ToolCall(result.call_id, row["name"], {}))
    return ToolCall(result.call_id, result.label, {})


def _apply(request: Request, result: _Result, placement: Placement) -> None:
    body, paths = request.body, result.paths
    if placement.position == "field":
        documents = [dig(body, *block.path) for block in result.blocks if isinstance(block.value, dict)]
        if any(map(placement.apply_to_field, documents)):
            return
    target = paths[placement.chosen([dig(body, *path) for path in paths])]
    for path in paths if placement.position == "replace" else ():
        put(body, path, _EMPTIED)
    put(body, target, placement.applied(dig(body, *target)))
