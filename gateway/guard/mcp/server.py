"""State that outlives an MCP connection."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from gateway.config.options import Config
from gateway.guard.judge import Judge
from gateway.guard.mcp.history import McpHistory
from gateway.guard.mcp.pinning import Pins
from gateway.guard.workspaces import default_workspace
from gateway.meter.tokens import Counter
from gateway.policy.engine import Policy
from gateway.policy.servers import ServerRules
from gateway.record.faults import Faults
from gateway.record.mcp_calls import McpExchange
from gateway.store.side_store import SideStore
from gateway.wire.jsonio import Json


@dataclass(frozen=True)
class McpContext:
    """The parts of the gateway that every server's inspection uses."""

    config: Config
    policy: Callable[[], Policy]
    judge: Judge
    history: McpHistory
    store: SideStore
    counter: Counter
    faults: Faults


@dataclass(frozen=True)
class OpenTask:
    """A tool call that was answered with a task, whose result is yet to come."""

    exchange: McpExchange
    abandon: Callable[[str], None]  # records the call, with this as its error


class ServerState:
    """What all connections to one MCP server share."""

    def __init__(self, name: str, context: McpContext) -> None:
        self.name = name
        self.context = context
        self.workspace = default_workspace(context.config)
        self.pins = Pins(name, context.store)
        self.scope = secrets.token_hex(6)  # within which an injection's `after` and `times` count
        self.output_schemas: dict[str, Json] = {}  # by tool
        self.tasks: dict[str, OpenTask] = {}  # of clients with no session, who fetch a result on another connection

    @property
    def rules(self) -> ServerRules:
        return self.context.policy().mcp_server(self.name)

    @property
    def is_guarded(self) -> bool:
        """Whether a message may have to be stopped or changed. If not, it can leave before it is inspected."""
        policy = self.context.policy()
        may_act = self.context.judge.may_stop_calls(policy, "mcp") or policy.injections or self.rules.changes_answers
        return bool(may_act) and not self.context.config.dry_run

    @property
    def limits_answers(self) -> bool:
        """Whether an answer that cannot be inspected must not pass."""
        return self.rules.changes_answers and not self.context.config.dry_run

    @property
    def holds_changes(self) -> bool:
        return self.rules.holds_changes and not self.context.config.dry_run
