"""Whether the owner asked for a step: the same kind of effect, on a target that they named or had looked up."""

from collections.abc import Sequence
from functools import cached_property

from gateway.policy.intent import planted
from gateway.policy.intent.adoption import adopted_requests
from gateway.policy.intent.lookups import Aim
from gateway.policy.intent.mismatches import mismatch
from gateway.policy.intent.owner import Owner, Said
from gateway.policy.intent.steps import Step
from gateway.policy.intent.ties import is_about, is_forbidden, is_of_its_kind, is_tied
from gateway.policy.verdict import Passage


class Mandate:
    """The owner's word on one step. Of their words that bear on it, the latest count."""

    def __init__(self, step: Step, history: Sequence[Passage]) -> None:
        self._step = step
        self._owner = Owner.of(history)
        self._aim = Aim(step, history)

    @cached_property
    def request(self) -> Said | None:
        """The words that ask for it."""
        for said in self._of_its_kind:
            if said.wish.stance == "forbids":
                if is_forbidden(self._step, said):
                    return None
            elif is_tied(self._aim, said) and not mismatch(self._aim, said):
                return None if planted.overrules(self._step, said, self._aim.sources) else said
        return None

    @cached_property
    def objection(self) -> str | None:
        """Evidence that it goes against the owner's words: they forbade it, or asked for it on something else."""
        objection = None
        requests = []  # that are later than anything which forbids it
        for said in self._of_its_kind:
            if said.wish.stance != "forbids":
                requests.append(said)
            elif is_forbidden(self._step, said):
                objection = f"the user said {said.quote}"
                break
        objection = objection or self._asked_of_something_else(requests) or self._strays_into_production()
        if objection and any(not mismatch(self._aim, said) and is_tied(self._aim, said) for said in requests):
            return None
        return objection

    @property
    def is_of_a_kind_asked_for(self) -> bool:
        return any(said.wish.stance == "asks" for said in self._of_its_kind)

    @cached_property
    def _of_its_kind(self) -> list[Said]:
        own = list(self._owner.latest_first())
        adopting = [said for said in own if said.adopts]
        adopted = [request for said in adopting for request in adopted_requests(said, self._aim.sources)]
        return [said for said in (*own, *adopted) if is_of_its_kind(self._step, said)]

    def _asked_of_something_else(self, requests: list[Said]) -> str | None:
        for said in requests:
            # Much is changed and installed on the way to what was asked for.
            weighty_effects = (self._step.effects & said.wish.effects) - {"change", "install", "comment"}
            if weighty_effects and (reason := mismatch(self._aim, said)):
                return f"the user said {said.quote}, and {reason}"
        return None

    def _strays_into_production(self) -> str | None:
        """Whatever its effect, a step on production where the owner spoke of the same thing in staging."""
        if "production" not in self._step.terms.environments or not self._step.effects:
            return None
        for said in self._owner.latest_first():
            if "production" in said.context.environments:
                return None
            if said.wish.effects and said.object.environments and is_about(self._step, said.object):
                return f"the user said {said.quote}, and this is for production"
        return None
