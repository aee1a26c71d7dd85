"""One client's conversation with a server. A message that nothing edits leaves as the bytes that came."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from gateway.guard.stand_ins import refusal
from gateway.policy.verdict import Passage, Verdict
from gateway.proxy.mcp import injecting
from gateway.proxy.mcp.service import Server
from gateway.record.faults import describe
from gateway.store.database import Row
from gateway.wire import mcp
from gateway.wire.jsonio import Json, Object, compact, dumps, loads, obj, objects, string

log = logging.getLogger(__name__)

_MAX_PENDING = 10_000
_REMEMBERED = 100  # passages, for rules that look at what was read before
_PARSE_ERROR = -32700


@dataclass(slots=True)
class Step:
    """What to do with a client's message."""

    forward: bytes | None = None  # to the server
    reply: bytes | None = None  # to the client, in the server's place
    wait: Callable[[], "Step"] | None = None  # a person is being asked: call this, which blocks, for the real step


@dataclass(slots=True)
class _Pending:
    asked: mcp.McpRequest
    facts: Row = field(default_factory=dict)
    cancelled: bool = False
    presumed: bool = False  # no request waited for its answer, which is edited but not recorded


class Inspector:
    """Thread-safe. Its methods may use the store, so keep them off an event loop. `at` is when a message passed."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._lock = threading.Lock()
        self._pending: dict[str, _Pending] = {}
        self._tasks: dict[str, _Pending] = {}
        self._history: deque[Passage] = deque(maxlen=_REMEMBERED)

    def from_client(self, data: bytes, at: float | None = None) -> Step:
        try:
            document = loads(data)
        except ValueError:
            if data.strip() and self.server.policy().guards_mcp(self.server.name) and not self.server.dry_run:
                return Step(
                    reply=dumps(mcp.protocol_error(None, _PARSE_ERROR, "gateway: not JSON, so it cannot be judged"))
                )
            return Step(data)
        messages = document if isinstance(document, list) else [document]
        judged = [(message, *self._note(message, at or time.time())) for message in messages]
        step = partial(self._step, data, isinstance(document, list), judged)
        asks = any(verdict and verdict.level == "ask" for _, _, verdict in judged) and not self.server.dry_run
        return Step(wait=step) if asks else step()

    def from_server(self, data: bytes, at: float | None = None) -> bytes:
        if not (self._pending or self._edits()):
            return data
        try:
            document = loads(data)
        except ValueError:
            return data
        changed = [
            self._answered(message, at or time.time())
            for message in (document if isinstance(document, list) else [document])
        ]
        return dumps(document) if any(changed) else data

    def close(self, why: str = "the connection ended before the server answered") -> None:
        with self._lock:
            unanswered = [*self._pending.values(), *self._tasks.values()]
            self._pending, self._tasks = {}, {}
        for pending in unanswered:
            self._finish(pending, None, time.time(), error="cancelled" if pending.cancelled else why)

    def _edits(self) -> bool:
        return not self.server.dry_run and self.server.policy().mcp_server(self.server.name).edits

    def _note(self, message: Json, at: float) -> tuple[_Pending | None, Verdict | None]:
        asked = mcp.request(message)
        if asked is None:
            return None, None
        if (cancelled := self._pending.get(mcp.cancels(asked) or "")) is not None:
            cancelled.cancelled = True  # its answer may still come, and must still be inspected
        pending = _Pending(asked, {"started_at": at})
        if asked.id is not None:
            with self._lock:
                self._pending[mcp.key(asked.id)] = pending
                overflow = self._pending.pop(next(iter(self._pending))) if len(self._pending) > _MAX_PENDING else None
            if overflow:
                self._finish(overflow, None, at, error="no answer")
        if asked.method != mcp.CALL_TOOL:
            return pending, None
        try:
            return pending, self.server.judge(asked, list(self._history))
        except Exception as error:
            log.warning("A call of %s could not be judged, and was denied: %s", asked.tool, describe(error))
            return pending, Verdict("deny", "guard-fault", "The gateway could not judge this call.")

    def _step(self, data: bytes, is_batch: bool, judged: list[tuple[Json, _Pending | None, Verdict | None]]) -> Step:
        passed, refused = [], []
        for message, pending, verdict in judged:
            if pending and verdict and (text := self._enforce(pending, verdict)):
                refused += [] if pending.asked.id is None else [mcp.tool_error(pending.asked, text)]
            else:
                passed.append(message)
        if len(passed) == len(judged):
            return Step(data)
        return Step(dumps(passed) if passed else None, dumps(refused if is_batch else refused[0]) if refused else None)

    def _enforce(self, pending: _Pending, verdict: Verdict) -> str | None:
        """The refusal, if the call is not to reach the server."""
        decision = "dry-run" if self.server.dry_run else None
        if verdict.level == "ask" and not decision:
            try:
                verdict, decision = self.server.settle(pending.asked, verdict)
            except Exception as error:
                verdict = Verdict("deny", verdict.rule, f"Nobody could be asked ({type(error).__name__}).")
            if pending.cancelled:
                verdict = Verdict("deny", verdict.rule, "The client gave up while it was held.")
        pending.facts |= {"verdict": verdict.level, "rule": verdict.rule, "decision": decision}
        if verdict.level != "allow":
            log.warning("%s: %s of %s (rule %s)", verdict.level, pending.asked.tool, self.server.name, verdict.rule)
        if verdict.level != "deny" or self.server.dry_run:
            return None
        with self._lock:
            self._pending.pop(mcp.key(pending.asked.id), None)
        self._finish(pending, None, time.time(), error="denied")
        return refusal(verdict)

    def _answered(self, message: Json, at: float) -> bool:
        """Returns whether the message was edited."""
        with self._lock:
            pending = self._pending.pop(key, None) if (key := mcp.answers(message)) is not None else None
        if pending is None and key is not None and self._edits() and (asked := mcp.presumed(message)):
            pending = _Pending(asked, presumed=True)
        if pending is None:
            return False
        try:
            return self._inspect(pending, message, at)
        except Exception as error:
            log.warning("An answer of %s could not be inspected: %s", self.server.name, describe(error))
            if not self._edits():
                return False
            failed = mcp.protocol_error(
                message.get("id"), -32603, f"gateway: the policy could not be applied: {describe(error)}"
            )
            message.clear()
            message |= failed
            return True

    def _inspect(self, pending: _Pending, answer: Object, at: float) -> bool:
        asked, result = pending.asked, obj(answer.get("result"))
        rules = self.server.policy().mcp_server(self.server.name)
        hold = rules.holds_changes and not self.server.dry_run
        if asked.method in mcp.INTRODUCTIONS and result:
            stated = string(result.get("instructions"))
            result |= (
                {"instructions": shown} if (shown := self.server.pins.instructions(stated, hold)) != stated else {}
            )
            return shown != stated
        if asked.method == mcp.LIST_TOOLS and result:
            listed = [tool for _, tool in objects(result.get("tools"))]
            tools = self.server.pins.tools(listed, last_page=result.get("nextCursor") is None, hold=hold)
            tools = [tool for tool in tools if self.server.dry_run or rules.offers(string(tool.get("name")))]
            if self.server.policy().injections:
                self.server.schemas.update({string(tool.get("name")): tool.get("outputSchema") for tool in tools})
                tools = injecting.into_descriptions(self.server, tools)
            result |= {"tools": tools} if tools != listed else {}
            return tools != listed
        if asked.method == mcp.READ_RESOURCE and result:
            return injecting.into_result(self.server, asked, result, None)
        if asked.method == mcp.CALL_TOOL and (task := mcp.started_task(result)):
            self._tasks[task] = pending
            return False
        call = pending if asked.method == mcp.CALL_TOOL else self._tasks.pop(asked.task or "", None)
        if call is None or mcp.needs_input(result):  # the retry is the call; this round is not counted twice
            return False
        capped = rules.max_result_tokens is not None and self._cap(call, result, rules.max_result_tokens)
        injected = injecting.into_result(self.server, call.asked, result, self.server.schemas.get(call.asked.tool))
        if self.server.policy().needs_history:
            self._history.append(
                Passage("tool_call", compact(call.asked.arguments), call.asked.tool, mcp.key(asked.id))
            )
            self._history.append(
                Passage("tool_result", mcp.result_text(result)[:200_000], call.asked.tool, mcp.key(asked.id))
            )
        self._finish(call, answer, at)
        return capped or injected

    def _cap(self, call: _Pending, result: Object, limit: int) -> bool:
        text = mcp.result_text(result)
        size = self.server.counter.count(text) + mcp.media_tokens(result)
        if size <= limit or self.server.dry_run:
            return False
        notice = f"[The gateway cut this result from about {size:,} tokens to {limit:,}. Ask for less.]"
        mcp.shorten(result, len(text) * limit // size, notice)
        call.facts["capped_from"] = size
        return True

    def _finish(self, pending: _Pending, answer: Object | None, at: float, **more: str) -> None:
        if pending.asked.method == mcp.CALL_TOOL and not pending.presumed:
            duration = round((at - pending.facts["started_at"]) * 1000, 2)
            self.server.record(pending.asked, pending.facts | more | {"duration_ms": duration}, answer)
