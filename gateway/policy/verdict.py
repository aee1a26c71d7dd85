"""The question that a policy is asked, and its answer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gateway.policy.actions import Place

type Level = Literal["allow", "warn", "ask", "deny"]
LEVELS: tuple[Level, ...] = ("allow", "warn", "ask", "deny")  # the strictest match wins


class Passage(NamedTuple):
    """A piece of the conversation before a call, oldest first."""

    source: Literal["system", "user", "assistant", "tool_call", "tool_result"]
    text: str  # of a call: its arguments
    tool: str = ""
    call_id: str = ""


@dataclass(slots=True)
class Situation:
    place: Place
    # A function, because reading the conversation costs time that most rules have no need of.
    history: Callable[[], Sequence[Passage]] = field(default=tuple)
    server: str | None = None  # the tool's MCP server, where the caller knows better than its name shows
    gateway_home: str | None = None
    gateway_ports: Collection[int] = ()


@dataclass(frozen=True, slots=True)
class Verdict:
    level: Level = "allow"
    rule: str | None = None
    reason: str = ""  # the rule's own words; never quotes the call, so it is safe to give to the harness
    evidence: str = ""  # the action that matched, for people
