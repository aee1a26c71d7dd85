"""Judges the calls and inspects the answers on one MCP connection. An unedited message leaves as it came."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gateway.base.redact import logged_secrets
from gateway.guard import origins, stand_ins
from gateway.guard.events import ToolResult, ToolUse
from gateway.guard.mcp import answers
from gateway.guard.mcp.exchanges import OpenExchanges
from gateway.guard.mcp.server import OpenTask, ServerState
from gateway.guard.workspaces import situation_in
from gateway.policy.verdict import Origin, Passage, Ruling, Verdict, undelivered
from gateway.record.faults import describe
from gateway.record.mcp_calls import McpExchange
from gateway.wire import mcp
from gateway.wire.jsonio import Json, Object, compact, dumps, loads, obj, objects, string
from gateway.wire.view import ToolCall

log = logging.getLogger(__name__)

_EARLIER_CREDENTIALS = 32
_PARSED_INLINE = 100_000  # bytes; a larger message is parsed in a thread
_PARSE_ERROR = -32700
_INTERNAL_ERROR = -32603


class Delivery(NamedTuple):
    """What to do with a client's message."""

    to_server: bytes | None = None
    to_client: bytes | None = None  # in the server's place


class Inspector:
    """For the event loop only. Where a method takes `at`, that is when the message passed the door."""

    def __init__(self, server: ServerState, label: str | None, has_session: bool = False) -> None:
        self.server = server
        self.has_session = has_session  # it outlives one request
        self._context = server.context
        self._label = label
        self._identity = object()
        self._exchanges = OpenExchanges(server, label)

    @property
    def _connection(self) -> object:
        return self._identity if self.has_session else None

    @property
    def _tasks(self) -> dict[str, OpenTask]:
        return self._exchanges.by_task if self.has_session else self.server.tasks

    def mask(self, credentials: Iterable[str]) -> None:
        """Keep these out of records and logs. Earlier ones stay masked, since a late result may quote one."""
        earlier = self._exchanges.credentials[:_EARLIER_CREDENTIALS]
        self._exchanges.credentials = list(dict.fromkeys([*credentials, *earlier]))
        if log.isEnabledFor(logging.DEBUG):
            logged_secrets.update(self._exchanges.credentials)

    async def from_client(self, data: bytes, at: float, on_hold: Callable[[], None] = lambda: None) -> Delivery:
        """`on_hold` is called if the answer has to wait for a person."""
        try:
            document = await _parse(data)
        except ValueError:
            if data.strip() and self.server.is_guarded:
                problem = "gateway: not JSON, so it cannot be judged"
                return Delivery(to_client=dumps(mcp.protocol_error(None, _PARSE_ERROR, problem)))
            return Delivery(data)
        messages = _batch(document)
        exchanges = [self._exchanges.open(message, at) for message in messages]
        await self._judge_all([exchange for exchange in exchanges if exchange and exchange.is_tool_call], on_hold)

        passed = []
        refusals = []
        for message, exchange in zip(messages, exchanges, strict=True):
            if not (exchange and exchange.ruling and exchange.ruling.is_denied):
                passed.append(message)
                continue
            self._exchanges.end_unanswered(exchange, "cancelled" if exchange.is_cancelled else "denied")
            if exchange.request.id is not None:
                refusals.append(mcp.tool_error(exchange.request, stand_ins.refusal(exchange.ruling.verdict)))
        if len(passed) == len(messages):
            return Delivery(data)
        to_server = dumps(passed) if passed else None
        if not refusals:
            return Delivery(to_server)
        return Delivery(to_server, dumps(refusals if isinstance(document, list) else refusals[0]))

    async def from_server(self, data: bytes, at: float) -> bytes:
        if not (self._exchanges.by_request or self._tasks or self.server.limits_answers):
            return data
        try:
            document = await _parse_as_clients_do(data)
        except ValueError:
            if self.server.limits_answers and b"{" in data:  # a client might find an answer in it
                problem = "gateway: the server's message cannot be read, so the policy could not be applied"
                return dumps(mcp.protocol_error(None, _PARSE_ERROR, problem))
            return data
        edited = [await self._inspect_answer(message, at) for message in _batch(document)]
        return dumps(document) if any(edited) else data

    async def unanswered(self, data: bytes, why: str) -> None:
        """The client's message did not reach the server, or the server refused it whole."""
        try:
            messages = _batch(await _parse(data))
        except ValueError:
            return
        for request in filter(None, map(mcp.request, messages)):
            if exchange := self._exchanges.by_request.get(mcp.key(request.id)):
                self._exchanges.end_unanswered(exchange, why)

    def close(self, why: str) -> None:
        self._exchanges.end_all(why)

    async def _judge_all(self, exchanges: list[McpExchange], on_hold: Callable[[], None]) -> None:
        try:
            for exchange in exchanges:
                await self._judge(exchange, on_hold)
        except asyncio.CancelledError:
            for exchange in exchanges:
                exchange.ruling = undelivered(exchange.ruling and exchange.ruling.verdict.rule)
                self._exchanges.end_unanswered(exchange, "cancelled")
            raise

    async def _judge(self, exchange: McpExchange, on_hold: Callable[[], None]) -> None:
        def hold(verdict: Verdict) -> None:
            exchange.ruling = Ruling(verdict)  # in case the client leaves meanwhile
            on_hold()

        context = self._context
        use = self._tool_use(exchange)
        has_rules = context.judge.may_stop_calls(use.policy, "mcp")
        if not (has_rules or self.server.rules.changes_answers):
            return
        ruling = await context.judge.decide(use, context.config.dry_run, hold)
        if exchange.is_cancelled and not context.config.dry_run:
            ruling = undelivered(ruling.verdict.rule)
        exchange.ruling = ruling if has_rules or ruling.verdict.rule else None
        if ruling.verdict.level != "allow":
            verdict = ruling.verdict
            log.warning("%s: %s of %s (rule %s)", verdict.level, use.name, self.server.name, verdict.rule)
        if exchange.session is None:  # or the model's own history has this call
            self._remember(origins.call_passage(use.tool))
            if ruling.is_denied:
                self._remember(Passage(Origin.GATEWAY, ruling.verdict.reason, use.tool.name, use.tool.id))

    def _tool_use(self, exchange: McpExchange) -> ToolUse:
        context = self._context
        name = self.server.name
        policy = context.policy()
        tool = ToolCall("", exchange.request.tool, exchange.request.arguments, f"mcp__{name}")
        provenance = context.history.provenance(tool, self._label, self._connection, policy)
        exchange.session = provenance.session
        workspace = str(context.config.workspace or provenance.workspace or self.server.workspace)
        situation = situation_in(workspace, context.config, provenance.read_history, name)
        return ToolUse(
            tool, self._label, policy, situation, lambda: provenance.session, lambda: self._exchanges.credentials
        )

    async def _inspect_answer(self, message: Json, at: float) -> bool:
        """Returns whether the message was edited."""
        key = mcp.answers(message)
        exchange = None if key is None else self._exchanges.by_request.pop(key, None)
        if exchange and exchange.is_tool_call and (task_id := mcp.started_task(obj(message.get("result")))):
            self._exchanges.await_task(self._tasks, task_id, exchange)
            exchange = None
        if not (exchange and exchange.is_tool_call) and (state := mcp.task_state(message)):
            return await self._inspect_task(state, at)
        if exchange:
            return await self._inspect_awaited(exchange, message, at)
        return key is not None and await self._inspect_unawaited(message, at)

    async def _inspect_unawaited(self, answer: Object, at: float) -> bool:
        """It was resent, or came on another stream. The limits hold for it too, but it is not recorded again."""
        request = mcp.presumed(answer) if self.server.limits_answers else None
        if request is None:
            return False
        return await self._edit(McpExchange(request, self.server.name, self._label, at), answer)

    async def _inspect_task(self, state: Object, at: float) -> bool:
        answer = mcp.task_answer(state)
        if answer is None:
            return False
        edited = await self._inspect_task_answer(mcp.task_id(state), answer, at)
        if edited and "result" not in answer:
            mcp.fail_task(state, answer)
        return edited

    async def _inspect_task_answer(self, task_id: str, answer: Object, at: float) -> bool:
        if task := self._tasks.pop(task_id, None):
            return await self._end_call(task.exchange, answer, at)
        edited = await self._inspect_unawaited(answer, at)  # fetched again, or begun before the gateway was
        self._remember(Passage(Origin.TOOL, mcp.result_text(obj(answer.get("result")))))
        return edited

    async def _inspect_awaited(self, exchange: McpExchange, answer: Object, at: float) -> bool:
        if exchange.request.task:
            return await self._inspect_task_answer(exchange.request.task, answer, at)
        if not exchange.is_tool_call:
            edited = await self._edit(exchange, answer)
            self._remember_other_answer(exchange, obj(answer.get("result")))
            return edited
        if mcp.needs_input(obj(answer.get("result"))):  # the retry is the call; this round is not counted twice
            return False
        return await self._end_call(exchange, answer, at)

    async def _end_call(self, exchange: McpExchange, answer: Object, at: float) -> bool:
        try:
            edited = await self._edit(exchange, answer)
        finally:
            exchange.answer = answer
            self._exchanges.record(exchange, at)
        await self._share_result(exchange, answer)
        return edited

    async def _edit(self, exchange: McpExchange, answer: Object) -> bool:
        result = obj(answer.get("result"))
        if not result:
            return False
        try:
            return await asyncio.to_thread(answers.edit, self.server, exchange, result)
        except Exception as error:
            self._context.faults.report(
                "mcp", f"An answer of {self.server.name} could not be inspected: {describe(error)}"
            )
            if not self.server.limits_answers:
                return False
            problem = f"gateway: the policy could not be applied: {describe(error)}"
            failure = mcp.protocol_error(answer.get("id"), _INTERNAL_ERROR, problem)
            answer.clear()
            answer.update(failure)
            return True

    async def _share_result(self, exchange: McpExchange, answer: Object) -> None:
        """Give a tool's result to the history and to addons."""
        request = exchange.request
        text = mcp.failure(answer) or mcp.result_text(obj(answer.get("result")))
        self._remember(Passage(Origin.TOOL, text, request.tool, arguments=compact(request.arguments)))
        result = ToolResult("mcp", request.tool, "", text, self.server.name, self._label, exchange.session)
        await self._context.judge.hooks.tool_result(result)

    def _remember_other_answer(self, exchange: McpExchange, result: Object) -> None:
        if exchange.request.method == mcp.READ_RESOURCE:
            self._remember(Passage(Origin.TOOL, mcp.result_text(result), arguments=compact(exchange.request.params)))
        if instructions := string(result.get("instructions")):
            self._remember(Passage(Origin.TOOL_DESCRIPTION, instructions))
        for _, tool in objects(result.get("tools")):
            self._remember(Passage(Origin.TOOL_DESCRIPTION, compact(tool), string(tool.get("name"))))

    def _remember(self, passage: Passage) -> None:
        if self._context.policy().consults_history or self._context.judge.hooks.has_addon_for("tool_use"):
            self._context.history.add(passage, self._label, self._connection)


def _batch(document: Json) -> list[Json]:
    return document if isinstance(document, list) else [document]


async def _parse(data: bytes) -> Json:
    if len(data) > _PARSED_INLINE:
        return await asyncio.to_thread(loads, data)
    return loads(data)


async def _parse_as_clients_do(data: bytes) -> Json:
    """They replace bytes that are not UTF-8, and read on."""
    try:
        return await _parse(data)
    except UnicodeError:
        return await _parse(data.decode(errors="replace").encode())
