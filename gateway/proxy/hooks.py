"""The public hook interface. An addon is any object or module with some of these functions:

configure(options: dict)   once, before any traffic; raise to refuse bad options
request(call: Call)        before a model call is sent; may be async
tool_call(call, tool)      before a reply's tool call reaches the harness; return a reason to deny it; may be async
recorded(record: dict)     after the call is stored, off the event loop; `record` is a row of `gateway calls --json`
close()                    once, at shutdown, after the last `recorded`
"""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from multidict import CIMultiDict

from gateway.policy.verdict import Verdict
from gateway.record.faults import Faults, describe
from gateway.wire import jsonio
from gateway.wire.protocol import Protocol
from gateway.wire.view import Block, Endpoint, Request, ToolCall

HOOKS = ("configure", "request", "tool_call", "recorded", "close")


@dataclass(frozen=True, slots=True)
class Addon:
    name: str
    hooks: object


@dataclass(frozen=True, slots=True)
class Refusal:
    status: int
    message: str


class Signs(NamedTuple):
    """What a request's bytes show without being parsed."""

    stand_in: bool = False  # it may hold the stand-in of a denied call
    held: bool = False  # the provider may hold history that it lacks
    workspace: tuple[bytes, ...] = ()  # the passages that may state the workspace


class Call:
    """A model call on its way to the upstream. Untouched, it leaves as the bytes that came."""

    def __init__(
        self,
        protocol: Protocol,
        endpoint: Endpoint,
        body: bytes,
        headers: CIMultiDict[str],
        label: str | None,
        upstream: str,
    ) -> None:
        self.protocol = protocol.name
        self.label = label
        self.upstream = upstream
        self.headers = headers
        self.refusal: Refusal | None = None
        self.edited_by: list[str] = []
        self.bytes = body  # as last committed
        self.signs = Signs()  # for the guard, which sets them
        self._wire = protocol
        self._endpoint = endpoint
        self._body: jsonio.Object | None = None
        self._request: Request | None = None
        self._dirty = False

    @property
    def body(self) -> jsonio.Object:
        """The provider's own JSON, parsed on first use. Call `changed()` after editing it."""
        if self._body is None:
            if jsonio.is_crowded(self.bytes):
                raise ValueError(f"the request cannot be read: {jsonio.CROWDED}")
            body = jsonio.loads(self.bytes)
            if not isinstance(body, dict):
                raise ValueError("the request body is not a JSON object")
            self._body = body
        return self._body

    @property
    def request(self) -> Request:
        """The neutral view, the same in every protocol."""
        if self._request is None:
            self._request = self._wire.read_request(self.body, self._endpoint)
        return self._request

    def changed(self) -> None:
        self._dirty, self._request = True, None

    def refuse(self, message: str, status: int = 403) -> None:
        """Answer with an error in the provider's shape; the upstream is not called."""
        if not 400 <= status <= 599:
            raise ValueError(f"a refusal needs a status from 400 to 599, not {status}")
        self.refusal = Refusal(status, str(message))

    def cap_output(self, tokens: int) -> None:
        request = self.request
        if request.operation == "generate" and (request.max_output is None or request.max_output > tokens):
            self._wire.cap_output(request, tokens)
            self.changed()

    def drop_tools(self, unwanted: Callable[[Block], bool]) -> None:
        if tools := [one for one in self.request.blocks if one.kind in ("tool", "deferred_tool") and unwanted(one)]:
            self._wire.drop_tools(self.request, tools)
            self.changed()

    def disable_thinking(self) -> None:
        if self.request.operation in ("generate", "warm_up"):
            self._wire.disable_thinking(self.request)
            self.changed()

    def commit(self, *authors: str) -> None:
        """For the pipeline: keep a hook's edits."""
        if self._dirty:
            self.bytes, self._dirty = jsonio.dumps(self.body), False
            self.edited_by += authors

    def roll_back(self, headers: CIMultiDict[str]) -> None:
        """For the pipeline: undo whatever a failed hook had begun."""
        self._body, self._request, self._dirty, self.refusal, self.headers = None, None, False, None, headers


def readable(call: Call | None) -> Request | None:
    try:
        return call.request if call else None
    except (ValueError, RecursionError):
        return None


class Hooks:
    def __init__(self, addons: Sequence[Addon], faults: Faults) -> None:
        self._faults = faults
        self._by_name = {
            hook: [(addon.name, function) for addon in addons if callable(function := getattr(addon.hooks, hook, None))]
            for hook in HOOKS
        }

    def has(self, hook: str) -> bool:
        return bool(self._by_name[hook])

    async def request(self, call: Call) -> None:
        for name, function in self._by_name["request"]:
            headers = call.headers.copy()
            try:
                if inspect.isawaitable(result := function(call)):
                    await result
                call.commit(name)
            except BaseException as error:  # sys.exit() in an addon must not end the gateway
                task = asyncio.current_task()
                if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                    raise
                call.roll_back(headers)
                self._report(name, "request", error)
            if call.refusal:
                return

    async def tool_call(self, call: Call, tool: ToolCall) -> Verdict | None:
        """The first objection. This hook guards, so one that fails denies."""
        for name, function in self._by_name["tool_call"]:
            try:
                result = function(call, tool)
                if reason := await result if inspect.isawaitable(result) else result:
                    return Verdict("deny", f"addon:{name}", str(reason))
            except (Exception, SystemExit) as error:
                self._report(name, "tool_call", error, "The tool call was denied.")
                return Verdict("deny", f"addon:{name}", "The addon that judges this call failed.")
        return None

    def recorded(self, record: dict[str, Any]) -> None:
        self._notify("recorded", record)

    def close(self) -> None:
        self._notify("close")

    def _notify(self, hook: str, *arguments: object) -> None:
        for name, function in self._by_name[hook]:
            try:
                if inspect.iscoroutine(result := function(*arguments)):
                    asyncio.run(result)
            except BaseException as error:
                self._report(name, hook, error)

    def _report(self, name: str, hook: str, error: BaseException, then: str = "The call went on without it.") -> None:
        frames = traceback.extract_tb(error.__traceback__)
        place = f" at {frames[1].filename}:{frames[1].lineno}" if len(frames) > 1 else ""
        self._faults.report("addon", f"Addon {name} failed in {hook}(){place}: {describe(error)}. {then}")
