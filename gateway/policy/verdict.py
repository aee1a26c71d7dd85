"""The question that a policy is asked, and its answer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from gateway.policy.actions import Place
from gateway.wire.view import ToolCall

type Level = Literal["allow", "warn", "ask", "deny"]
LEVELS: tuple[Level, ...] = ("allow", "warn", "ask", "deny")  # the strictest match wins


class Origin(StrEnum):
    """Who wrote a passage, whatever role it travels under."""

    OWNER = "owner"  # a person typed it
    HARNESS = "harness"  # the system prompt, instruction files, wrappers around the owner's words
    MODEL = "model"  # its prose and calls, and also a sub-agent's task or a summary
    TOOL = "tool"
    TOOL_DESCRIPTION = "tool description"  # an MCP server's instructions too
    GATEWAY = "gateway"  # a refusal


class Passage(NamedTuple):
    """A piece of the conversation before a call."""

    origin: Origin
    text: str  # of a call: its arguments
    tool: str = ""
    call_id: str = ""
    is_call: bool = False
    arguments: str = ""  # on a result: those of its call


@dataclass(slots=True)
class Situation:
    place: Place
    # Oldest first. A function, because reading the conversation costs time that most rules have no need of.
    history: Callable[[], Sequence[Passage]] = field(default=tuple)
    server: str | None = None  # the tool's MCP server, where the caller knows better than its name shows
    gateway_home: str | None = None
    gateway_ports: Collection[int] = ()
    branch: Callable[[], str | None] = field(default=lambda: None)  # of the workspace, where it can be looked up
    just_passed: Sequence[ToolCall] = ()  # the same reply's earlier calls, which are not in the history yet


@dataclass(frozen=True, slots=True)
class Verdict:
    level: Level = "allow"
    rule: str | None = None
    reason: str = ""  # the rule's own words; never quotes the call, so it is safe to give to the harness
    evidence: str = ""  # the action that matched, for people
    authority: str = ""  # the owner's words, quoted, where they turned this rule's `ask` into `allow`
    locked: bool = False  # only a person's answer about this very call can let it through


type Settlement = Literal[
    "requested", "approved", "session-grant", "project-grant", "confirmed", "reviewer-approved",
    "refused", "reviewer-refused", "timeout", "unattended", "dry-run", "undelivered",
]  # fmt: skip


class Ruling(NamedTuple):
    """What became of a call: the last verdict on it, and how that came about if a rule did not settle it."""

    verdict: Verdict
    decision: Settlement | None = None

    @property
    def is_denied(self) -> bool:
        return self.verdict.level == "deny" and self.decision != "dry-run"


def undelivered(rule: str | None = None) -> Ruling:
    """Of a call that the client never got: it left, the gateway stopped, or the reply was withheld."""
    return Ruling(Verdict("deny", rule, "It never reached the client."), "undelivered")


class UnknownHistory(Exception):
    def __init__(self) -> None:
        super().__init__("a rule depends on history that the provider holds and that was not recorded with its text")
