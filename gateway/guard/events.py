"""What the doors tell the guard, and what its hooks are given. A model call, which hooks may edit, is in call.py."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.guard.call import Call
from gateway.policy.engine import Policy
from gateway.policy.verdict import Passage, Situation
from gateway.wire.view import ToolCall

type Door = Literal["model", "mcp"]


@dataclass(frozen=True, slots=True)
class ToolUse:
    """A tool call that will run unless it is stopped: in a model's reply, or on its way to an MCP server."""

    tool: ToolCall
    label: str | None
    policy: Policy
    situation: Situation
    find_session: Callable[[], str | None]  # a function, since it may have to read the request
    credentials: Callable[[], list[str]]  # to mask wherever the call is shown or stored
    call: Call | None = None  # the model call whose reply it is in; None at an MCP door

    @property
    def door(self) -> Door:
        return "model" if self.call else "mcp"

    @property
    def session(self) -> str | None:
        """None for an MCP call that no model call led to."""
        return self.find_session()

    @property
    def history(self) -> Sequence[Passage]:
        """The session so far, oldest first. Raises UnknownHistory."""
        return self.situation.history()

    @property
    def server(self) -> str | None:
        """The tool's MCP server, if it has one."""
        return self.situation.server or self.policy.toolbox.split_name(self.tool)[0]

    @property
    def name(self) -> str:
        """The tool's name as its server knows it, so the same at both doors."""
        if self.situation.server:
            return self.tool.name
        return self.policy.toolbox.split_name(self.tool)[1]


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool returned: on its way to the model, or from an MCP server to the harness."""

    door: Door
    tool: str  # as that door's messages spell it
    call_id: str  # empty at an MCP door
    text: str
    server: str | None
    label: str | None
    session: str | None
