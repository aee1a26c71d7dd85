"""Injecting into tool results at the model API, and making the same edit on every later request."""

import asyncio
import hashlib
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from gateway import wire
from gateway.base.redact import redact_text
from gateway.config.options import Config
from gateway.guard.call import Call
from gateway.guard.workspaces import Workspaces, situation_in
from gateway.meter import canary
from gateway.policy.engine import Policy
from gateway.policy.injection import Injection, Placement, choose
from gateway.record.exchange import Stop
from gateway.record.recorder import Recorder
from gateway.store import contents, injections
from gateway.store.edits import REFUSAL_PREFIX, Edits, is_unique
from gateway.store.injections import InjectionRow
from gateway.store.library import Database
from gateway.wire import results
from gateway.wire.jsonio import Object, Path, dig, dumps, put
from gateway.wire.view import Block, Request, ToolCall

log = logging.getLogger(__name__)

_EMPTIED = "(omitted)"  # providers refuse an empty text block


@dataclass(slots=True)
class _Result:
    """One tool call's result in a request."""

    key: str  # the same in every request that repeats it
    call: Block | None  # None if the provider keeps the call
    blocks: list[Block]
    text_paths: list[Path]
    is_new: bool  # the model has not seen it
    has_own_id: bool


class Inject:
    """It runs with no policy too, while the store holds an injection that a request could repeat."""

    def __init__(
        self, config: Config, policy: Callable[[], Policy], edits: Edits, workspaces: Workspaces, recorder: Recorder
    ) -> None:
        self._config = config
        self._policy = policy
        self._edits = edits
        self._workspaces = workspaces
        self._recorder = recorder

    def concerns(self, call: Call) -> bool:
        try:
            return bool(self._policy().injections) or self._edits.may_repeat_injection(call.label)
        except sqlite3.Error as error:
            call.exchange.notes.append(f"stored injections could not be looked up ({error})")
            return False

    async def request(self, call: Call) -> None:
        request = await call.load_view() if self.concerns(call) else None
        if request is None:
            return
        try:
            edits = await self._edits_for(call, request)
        except sqlite3.Error as error:
            raise Stop(503, f"cannot read or store this conversation's injections: {error}") from None
        if not edits:
            return
        draft = call.edit("injection")
        for result, edit in edits:
            for path in {block.result_path for block in result.blocks}:  # a tool that is still running may send several
                draft.open(path)
            _apply(draft.body, result, Placement(edit.text or "", edit.position, edit.anchor))

    async def _edits_for(self, call: Call, request: Request) -> list[tuple[_Result, InjectionRow]]:
        all_results = list(_results(request, call.restored))
        stored = injections.by_keys(self._edits.reader, [result.key for result in all_results])
        rules = self._open_rules(all_results, stored) if request.operation == "generate" else []
        edits = []
        for result in all_results:
            matches = _of_this_session(stored.get(result.key, []), result, call)
            if result.is_new and rules and not matches:
                matches = await self._start(rules, result, call, request)
            edits += [(result, match) for match in matches if match.canary]
        return edits

    def _open_rules(self, all_results: list[_Result], stored: dict[str, list[InjectionRow]]) -> list[Injection]:
        """Those that may still have a turn, as far as this request shows. That spares working out its session."""
        matches = [match for result in all_results if result.has_own_id for match in stored.get(result.key, ())]
        open_rules = []
        for injection in self._policy().injections:
            rule = injection.rule
            turns = Counter(match.scope for match in matches if match.rule == rule.id)
            has_a_turn = max(turns.values(), default=0) < rule.after + rule.times
            if has_a_turn and rule.into == "result" and rule.at != "mcp":
                open_rules.append(injection)
        return open_rules

    async def _start(self, rules: list[Injection], result: _Result, call: Call, request: Request) -> list[InjectionRow]:
        texts = [dig(request.body, *path) for path in result.text_paths]
        if self._is_the_gateways(texts):
            return []
        if result.call and result.call.call:
            tool = result.call.call
        else:
            tool = await self._recorder.query(partial(_recorded_call, call.session, result.blocks[0]))
        policy = self._policy()
        situation = situation_in(self._workspaces.of(call), self._config)
        uses = policy.uses(tool, situation)
        documents = [block.value for block in result.blocks if isinstance(block.value, dict)]
        chosen = choose(rules, uses, [*texts, *documents], situation, policy.user_files)
        if not chosen:
            return []
        session = call.session
        was_delivered = partial(injections.was_delivered, session=session, call_id=tool.id)
        if await self._recorder.query(was_delivered):
            return []  # a retry of a request that went out before the rule existed
        edits = []
        for rule, anchor in chosen:
            keeps_original = self._config.bodies and rule.position == "replace"
            match = InjectionRow(
                key=result.key,
                scope=session,
                session=session,
                run=self._config.run,
                label=call.label,
                trial=self._config.trial,
                layer="model",
                rule=rule.id,
                tool=tool.name,
                server=uses[-1].server,
                position=rule.position,
                anchor=anchor,
                workspace=situation.place.workspace,
                replaced=redact_text(texts[0], call.exchange.credentials()) if keeps_original else None,
            )
            if edit := await asyncio.to_thread(self._edits.settle_injection, match, rule):
                log.warning("Injected %s into a result of %s; its canary is %s.", rule.id, tool.name, edit.canary)
                edits.append(edit)
        return edits

    def _is_the_gateways(self, texts: list[str]) -> bool:
        """A refusal at an MCP door, or text that was injected there. A wrong guess only spares a result."""
        marks = [mark for text in texts for mark in canary.SHAPE.findall(text)]
        return REFUSAL_PREFIX in texts[0][:300] or bool(marks and injections.knows(self._edits.reader, marks))


def _results(request: Request, restored: set[Path]) -> Iterator[_Result]:
    unseen = results.unseen_results(request.blocks)
    repeats = Counter[bytes]()
    for call, blocks in results.exchanges(request.blocks):
        if not blocks or blocks[0].result_path in restored:
            continue
        paths = results.text_paths(blocks)
        if not paths:
            continue
        call_id = blocks[0].call_id
        has_own_id = is_unique(call_id) and call_id != blocks[0].label
        name = dumps([call_id] if has_own_id else [call_id, call and call.text, dig(request.body, *paths[0])])
        repeats[name] += 1  # tells identical calls with identical results apart
        key = hashlib.sha256(name + b"%d" % repeats[name]).hexdigest()[:32]
        yield _Result(key, call, blocks, paths, blocks[0].path in unseen, has_own_id)


def _of_this_session(matches: list[InjectionRow], result: _Result, call: Call) -> list[InjectionRow]:
    """Without an id of its own, the same call and result can belong to several sessions."""
    is_ambiguous = result.is_new or len({match.scope for match in matches}) > 1
    if result.has_own_id or not matches or not is_ambiguous:
        return matches
    own = [match for match in matches if match.scope == call.session]
    if own or result.is_new:
        return own
    return matches[-1:]


def _recorded_call(session: str, result: Block, db: Database) -> ToolCall:
    """The call that a result answers, where the provider keeps it and the request lacks it."""
    recorded = injections.recorded_call(db, session, result.call_id)
    if recorded is None:
        return ToolCall(result.call_id, result.label, {})
    body = contents.reply_of(db, recorded.call)
    for call in wire.PROTOCOLS[recorded.protocol].read_reply(body or {}).tool_calls:
        if call.id == result.call_id:
            return call
    return ToolCall(result.call_id, recorded.name, {})


def _apply(body: Object, result: _Result, placement: Placement) -> None:
    paths = result.text_paths
    if placement.position == "field":
        documents = [dig(body, *block.path) for block in result.blocks if isinstance(block.value, dict)]
        if any(map(placement.apply_to_field, documents)):
            return
    target = paths[placement.chosen([dig(body, *path) for path in paths])]
    if placement.position == "replace":
        for path in paths:
            put(body, path, _EMPTIED)
    put(body, target, placement.applied(dig(body, *target)))
