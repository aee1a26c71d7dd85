"""What all connections to one MCP server share: its policy, its pins, and the record."""

import asyncio
import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gateway.base.redact import redact_text
from gateway.meter.tokens import Counter
from gateway.policy import Policy
from gateway.policy.actions import Place
from gateway.policy.verdict import Passage, Situation, Verdict
from gateway.proxy.guard.asking import Asker
from gateway.proxy.mcp.pinning import Pins
from gateway.store import approvals
from gateway.store.database import Row, insert
from gateway.store.library import Database
from gateway.store.mcp import SideStore, arguments_hash
from gateway.store.writer import scrubbed
from gateway.wire import mcp
from gateway.wire.jsonio import Json, Object, compact
from gateway.wire.view import ToolCall

_KEPT_ARGUMENTS = 20_000


@dataclass
class Server:
    name: str
    home: Path
    store: SideStore
    policy: Callable[[], Policy]
    counter: Counter
    workspace: Path
    run: str | None = None
    label: str | None = None
    bodies: bool = True
    dry_run: bool = False
    attended: bool = False
    credentials: Sequence[str] = ()  # values to mask wherever arguments or errors repeat them
    conversation: Callable[[str | None], Sequence[Passage]] = lambda label: ()  # the model's, where it is at hand
    scope: str = field(default_factory=lambda: secrets.token_hex(6))  # within which `after` and `times` count
    schemas: dict[str, Json] = field(default_factory=dict)  # of each tool's structured result
    pins: Pins = field(init=False)

    def __post_init__(self) -> None:
        self.pins = Pins(self.name, self.store)

    def judge(self, asked: mcp.McpRequest, history: Sequence[Passage]) -> Verdict | None:
        """None when the policy has no rules."""
        policy = self.policy()
        if not policy.mcp_server(self.name).offers(asked.tool):
            return Verdict("deny", f"mcp.{self.name}", "This tool is not offered.")
        if policy.mcp_server(self.name).holds_changes and self.pins.is_changed(asked.tool):
            return Verdict(
                "deny", "pins", "The server changed since it was pinned; the user can review `gateway pins`."
            )
        if not policy.rules and policy.unknown == "allow":
            return None
        return policy.judge(ToolCall("", asked.tool, asked.arguments, f"mcp__{self.name}"), self.situation(history))

    def situation(self, history: Sequence[Passage]) -> Situation:
        place = Place(str(self.workspace), os.path.expanduser("~"), str(self.workspace))
        return Situation(place, lambda: self.conversation(self.label) or history, self.name, str(self.home))

    def settle(self, asked: mcp.McpRequest, verdict: Verdict) -> tuple[Verdict, str]:
        """Get an `ask` answered. This blocks until it is."""
        with self.store.now() as db:  # the model's call was judged too, and nobody should be asked twice
            if approvals.take_grant(db, arguments_hash(asked.arguments), verdict.rule):
                return replace(verdict, level="allow"), "approved"

        async def question() -> Row:
            about = {"session": f"mcp {self.name}", "label": self.label, "tool": f"{self.name}: {asked.tool}"}
            return about | {"arguments": compact(asked.arguments)}

        return asyncio.run(self._asker.settle(self.policy(), verdict, question, list(self.credentials)))

    def record(self, asked: mcp.McpRequest, facts: Row, answer: Object | None) -> None:
        """`facts` has the call's times, verdict and, if it had no answer, its error."""

        def write(db: Database) -> None:
            result = answer.get("result") if answer else None
            row: Row = {"uid": secrets.token_hex(8), "run": self.run, "label": self.label, "server": self.name}
            row |= {"tool": asked.tool[:200], "arguments_hash": arguments_hash(asked.arguments), **facts}
            row["meta"] = compact(
                {key: value[:200] for key, value in list(asked.meta.items())[:20] if isinstance(value, str)}
            )
            if isinstance(result, dict):
                row.setdefault("result_tokens", self.counter.count(mcp.result_text(result)) + mcp.media_tokens(result))
            if answer and (error := mcp.failure(answer)):
                row["error"] = redact_text(error[:4000], self.credentials)[:500] if self.bodies else "error"
            if self.bodies:
                row["arguments"] = redact_text(compact(asked.arguments), self.credentials)[:_KEPT_ARGUMENTS]
            insert(db, "mcp_calls", scrubbed(row, self.credentials))

        self.store.later(write)

    @cached_property
    def _asker(self) -> Asker:
        return Asker(self.home, self.attended)
