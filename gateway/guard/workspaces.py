"""Where a call is made: the folder that its agent works in, and the rest that rules may ask about."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from gateway.base.projects import head_at
from gateway.config.options import Config
from gateway.guard.call import Call
from gateway.harnesses.opening import stated_workspace
from gateway.harnesses.profile import Profile
from gateway.policy.verdict import Passage, Situation
from gateway.policy.windows.paths import place_at
from gateway.record.sessions import Sessions


def situation_in(
    workspace: str, config: Config, history: Callable[[], Sequence[Passage]] = tuple, server: str | None = None
) -> Situation:
    place = place_at(workspace, config.agent_home)
    return Situation(
        place, history, server, str(config.home), config.own_ports or [config.port], partial(head_at, workspace)
    )


def default_workspace(config: Config) -> str:
    """For an agent that does not state one. All of the home folder is never taken as the agent's own."""
    if config.workspace:
        return str(config.workspace)
    here = Path.cwd()
    return "/workspace" if Path(config.agent_home).is_relative_to(here) else str(here)


class Workspaces:
    def __init__(self, config: Config, profiles: Mapping[str, Profile], sessions: Sessions) -> None:
        self._config = config
        self._sessions = sessions
        self._default = default_workspace(config)
        self._patterns = list(dict.fromkeys(pattern for profile in profiles.values() for pattern in profile.workspace))

    def of(self, call: Call) -> str:
        if not self._config.workspace:
            call.exchange.workspace = call.exchange.workspace or self._stated(call) or self._inherited(call)
        return call.exchange.workspace or self._default

    def _stated(self, call: Call) -> str | None:
        request = call.view_if_readable()
        return stated_workspace(request.blocks, self._patterns) if request else None

    def _inherited(self, call: Call) -> str | None:
        """From the call whose reply this one continues or fetches."""
        reply_id = call.exchange.fetched_id
        if call.signs.provider_history and (request := call.view_if_readable()):
            reply_id = request.previous_id
        antecedent = self._sessions.antecedent(reply_id)
        return antecedent.workspace if antecedent else None
