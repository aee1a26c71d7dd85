"""Running hooks. The guard's own features and users' addons are alike: objects with some of these methods.

configure(options)     once, before any traffic; raise to refuse bad options
request(call)          before a model call is sent
tool_use(use)          before a tool runs, at every door; return a reason to deny it
tool_call(call, tool)  the same, for the calls in a model's reply only
tool_result(result)    when a tool's result passes, at every door
recorded(record)       after a model call is stored, off the event loop
close()                once, at shutdown, after the last `recorded`

The four in the middle may be async. An addon's fault is contained here. A built-in hook's is the gateway's own, and
is raised.
"""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.guard.call import Call
from gateway.guard.events import ToolResult, ToolUse
from gateway.policy.verdict import LEVELS, Verdict
from gateway.record.faults import Faults, describe
from gateway.store.rows import CallRecord

HOOKS = ("configure", "request", "tool_use", "tool_call", "tool_result", "recorded", "close")
_JUDGING = ("tool_use", "tool_call")


@dataclass(frozen=True, slots=True)
class Addon:
    name: str
    hooks: object
    is_built_in: bool = False


def built_in(hooks: object) -> Addon:
    return Addon(type(hooks).__name__, hooks, is_built_in=True)


@dataclass(frozen=True, slots=True)
class _Hook:
    addon: Addon
    name: str
    function: Callable[..., Any]

    async def __call__(self, *arguments: object) -> Any:
        result = self.function(*arguments)
        if inspect.isawaitable(result):
            return await result
        return result


class Hooks:
    def __init__(self, addons: Sequence[Addon], faults: Faults) -> None:
        self._faults = faults
        self._all = [
            _Hook(addon, name, function)
            for addon in addons
            for name in HOOKS
            if callable(function := getattr(addon.hooks, name, None))
        ]
        self._of_addons = {hook.name for hook in self._all if not hook.addon.is_built_in}

    def has_addon_for(self, name: str) -> bool:
        return name in self._of_addons

    async def request(self, call: Call) -> None:
        """Stops at the first refusal."""
        for hook in self._named("request"):
            if hook.addon.is_built_in:
                await hook(call)
            else:
                await self._addon_request(hook, call)
            if call.refusal:
                return

    async def tool_use(self, use: ToolUse) -> Verdict:
        """The strictest verdict, and of equals the first. Stops at a denial."""
        verdicts = []
        for hook in self._named(*_JUDGING):
            verdict = await hook(use) if hook.addon.is_built_in else await self._addon_verdict(hook, use)
            if verdict:
                verdicts.append(verdict)
                if verdict.level == "deny":
                    break
        return max(verdicts, key=lambda verdict: LEVELS.index(verdict.level), default=Verdict())

    async def tool_result(self, result: ToolResult) -> None:
        for hook in self._named("tool_result"):
            try:
                await hook(result)
            except BaseException as error:
                self._contain(hook, error)

    def recorded(self, record: CallRecord) -> None:
        self._notify("recorded", record)

    def close(self) -> None:
        self._notify("close")

    def _named(self, *names: str) -> list[_Hook]:
        return [hook for hook in self._all if hook.name in names]

    async def _addon_request(self, hook: _Hook, call: Call) -> None:
        call.commit()  # what a failure goes back to
        headers = call.headers.copy()
        try:
            await hook(call)
            call.commit(hook.addon.name)
        except BaseException as error:
            self._contain(hook, error, call.exchange.credentials())
            call.roll_back(headers)

    async def _addon_verdict(self, hook: _Hook, use: ToolUse) -> Verdict | None:
        """These hooks guard, so one that fails denies."""
        if hook.name == "tool_call" and use.call is None:
            return None
        arguments = (use.call, use.tool) if hook.name == "tool_call" else (use,)
        try:
            reason = await hook(*arguments)
        except BaseException as error:
            self._contain(hook, error, use.credentials())
            reason = "The addon that judges this call failed."
        return Verdict("deny", f"addon:{hook.addon.name}", str(reason)) if reason else None

    def _notify(self, name: str, *arguments: object) -> None:
        """Off the event loop."""
        for hook in self._named(name):
            try:
                result = hook.function(*arguments)
                if inspect.iscoroutine(result):
                    asyncio.run(result)
            except BaseException as error:
                self._report(hook, error)

    def _contain(self, hook: _Hook, error: BaseException, credentials: Sequence[str] = ()) -> None:
        """Even sys.exit() in an addon must not end the gateway. Only our own cancellation goes through."""
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise error
        self._report(hook, error, credentials)

    def _report(self, hook: _Hook, error: BaseException, credentials: Sequence[str] = ()) -> None:
        then = "The tool call was denied." if hook.name in _JUDGING else "The call went on without it."
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        place = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
        message = f"Addon {hook.addon.name} failed in {hook.name}(){place}: {describe(error)}. {then}"
        self._faults.report("addon", message, credentials)
