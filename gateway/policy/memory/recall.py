"""Adds to a call's actions those that follow from what earlier calls left behind."""

from dataclasses import replace
from functools import cached_property, partial

from gateway.policy.actions import Action, Place, Run, Unknown
from gateway.policy.edits import Edit
from gateway.policy.memory.digest import Leftovers
from gateway.policy.shell.past import Past, Read
from gateway.policy.shell.snippets import RUNS_A_DOWNLOAD
from gateway.policy.tools import Toolbox
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Situation, UnknownHistory

_MAX_NAMED = 3


def _counts(action: Action) -> bool:
    """What cannot be told of a remembered script is no more suspect than any script on the disk."""
    return not isinstance(action, Unknown) or action.why == RUNS_A_DOWNLOAD


class Recall:
    """It serves one call, and reads the history only for a command that depends on it.

    It never takes an action away: an earlier call may have failed, or have run in another agent's shell.
    """

    def __init__(self, toolbox: Toolbox, situation: Situation, tool: str) -> None:
        self._toolbox = toolbox
        self._situation = situation
        self._tool = tool
        self.via: dict[Action, str] = {}  # each action that it added, and where that came from

    def actions(self, read: Read, place: Place) -> list[Action]:
        plain = read(Past())
        if not plain.depends_on_past or self._past == Past():
            return plain.actions
        informed = read(self._past)
        names = list(dict.fromkeys(informed.recalled))[:_MAX_NAMED]
        via = ", ".join(name.removeprefix(place.workspace + "/") for name in names)
        if not via:
            via = "an earlier cd" if self._past.folder else "an earlier call"
        known = set(plain.actions)
        added = [action for action in informed.actions if action not in known and _counts(action)]
        if any(isinstance(action, Run) and action.code_from for action in added):  # as if it were fetched just now
            added += [fetch for name in informed.recalled for fetch in self._past.downloads.get(name, ())]
        self.via |= dict.fromkeys(added, via)
        return plain.actions + added

    def note(self, edit: Edit) -> None:
        """An edit is remembered only once its call is in the history."""

    @cached_property
    def _past(self) -> Past:
        place = self._situation.place
        leftovers = Leftovers(self._toolbox, place, self._from_history())
        for call in self._situation.just_passed:
            leftovers.learn(call)
        past = leftovers.past()
        if past.folder == place.cwd or not self._toolbox.lasting_shell(self._tool):
            return replace(past, folder="")
        return past

    def _from_history(self) -> Past:
        try:
            history = Transcript.of(self._situation.history())
        except UnknownHistory:
            return Past()
        place = self._situation.place
        return history.digest((Leftovers, place), partial(Leftovers, self._toolbox, place)).past()
