"""What the inspection of MCP messages works with: for all servers, and for each."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from gateway.config.options import Config
from gateway.guard.judge import Judge
from gateway.guard.mcp.history import McpHistory
from gateway.guard.mcp.pinning import Pins
from gateway.guard.workspaces import default_workspace
from gateway.meter.tokens import Counter
from gateway.policy import Policy
from gateway.policy.servers import ServerRules
from gateway.record.faults import Faults
from gateway.store.mcp import SideStore
from gateway.wire.jsonio import Json


@dataclass(frozen=True)
class McpGuard:
    config: Config
    policy: Callable[[], Policy]
    judge: Judge
    history: McpHistory
    store: SideStore
    counter: Counter
    faults: Faults


class Server:
    """What all connections to one MCP server share."""

    def __init__(self, name: str, guard: McpGuard) -> None:
        self.name = name
        self.guard = guard
        self.workspace = default_workspace(guard.config)
        self.pins = Pins(name, guard.store)
        self.scope = secrets.token_hex(6)  # within which an injection's `after` and `times` count
        self.output_schemas: dict[str, Json] = {}  # by tool

    @property
    def rules(self) -> ServerRules:
        return self.guard.policy().mcp_server(self.name)

    @property
    def is_guarded(self) -> bool:
        """Whether a message may have to be stopped or changed. If not, it can leave before it is inspected."""
        policy = self.guard.policy()
        may_act = self.guard.judge.may_stop_calls(policy, "mcp") or policy.injections or self.rules.edits
        return bool(may_act) and not self.guard.config.dry_run

    @property
    def limits_answers(self) -> bool:
        """Whether an answer that cannot be inspected must not pass."""
        return self.rules.edits and not self.guard.config.dry_run

    @property
    def holds_changes(self) -> bool:
        return self.rules.holds_changes and not self.guard.config.dry_run
