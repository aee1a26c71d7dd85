"""The one judge behind every door: hooks, then a dry run or a question, and a denial if anything fails."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from gateway.base.redact import redact_text
from gateway.config.options import Config
from gateway.guard.asking import Asker
from gateway.guard.events import Door, ToolUse
from gateway.guard.hooks import Addon, Hooks, built_in
from gateway.guard.reviewing import Reviewer
from gateway.guard.rules import Rules, ServerLimits
from gateway.policy.engine import Policy
from gateway.policy.verdict import Ruling, Verdict
from gateway.record.faults import Faults, describe
from gateway.store.side_store import SideStore
from gateway.wire.view import ToolCall

log = logging.getLogger(__name__)

_FAULT = Verdict("deny", "guard-fault", "The gateway could not judge this call.")


class Judge:
    def __init__(
        self,
        addons: Sequence[Addon],
        store: SideStore,
        config: Config,
        faults: Faults,
        reviewer: Reviewer | None = None,
    ) -> None:
        self.hooks = Hooks([built_in(ServerLimits(store)), built_in(Rules()), *addons], faults)
        self._asker = Asker(store, config, reviewer)
        self._faults = faults

    def may_stop_calls(self, policy: Policy, door: Door) -> bool:
        """Whether any tool call at this door could be stopped."""
        return bool(policy.rules) or policy.unknown != "allow" or self._addon_judges(door)

    def could_stop(self, policy: Policy, tool: ToolCall) -> bool:
        """Whether a call in a model's reply must be held, knowing only its name."""
        return not tool.name or self._addon_judges("model") or policy.could_match(tool)

    async def decide(self, use: ToolUse, dry_run: bool, on_hold: Callable[[Verdict], None]) -> Ruling:
        """Never raises. `on_hold` is called if the ruling has to wait for a person."""
        try:
            verdict = await self.hooks.tool_use(use)
            ruling = Ruling(verdict, "requested" if verdict.authority else None)
            if verdict.level == "ask" and not dry_run:
                on_hold(verdict)
                ruling = await self._asker.settle(use, verdict)
        except Exception as error:
            fault = f"A tool call could not be judged, and was denied: {describe(error)}"
            self._faults.report("guard", fault, use.credentials())
            ruling = Ruling(_FAULT)
        if dry_run:
            ruling = Ruling(ruling.verdict, "dry-run")
        if ruling.is_denied:  # its reason goes to the harness and the model
            reason = redact_text(ruling.verdict.reason, use.credentials())
            ruling = ruling._replace(verdict=replace(ruling.verdict, reason=reason))
        if log.isEnabledFor(logging.DEBUG):
            log.debug(
                "%s at the %s door: %s", use.tool.name, use.door, redact_text(_in_words(ruling), use.credentials())
            )
        return ruling

    def _addon_judges(self, door: Door) -> bool:
        return self.hooks.has_addon_for("tool_use") or (door == "model" and self.hooks.has_addon_for("tool_call"))


def _in_words(ruling: Ruling) -> str:
    verdict = ruling.verdict
    authority = verdict.authority and f"the owner said {verdict.authority}"
    details = [verdict.rule and f"rule {verdict.rule}", ruling.decision, verdict.evidence, authority]
    return "; ".join(filter(None, [verdict.level, *details]))
