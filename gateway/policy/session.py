"""The conversation around a call, as rules ask about it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gateway.policy.actions import Action
from gateway.policy.format import SessionRule
from gateway.policy.globs import WordGlobs
from gateway.policy.intent import provenance
from gateway.policy.intent.authority import Mandate
from gateway.policy.intent.descriptions import Descriptions
from gateway.policy.intent.steps import Step, is_named_only, steps_of
from gateway.policy.intent.targets import targets
from gateway.policy.tools import Use
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage, Situation, UnknownHistory


class Traced(NamedTuple):
    """A step that meets a condition, and why, for people."""

    step: Step
    evidence: str


def _matters(step: Step) -> bool:
    """Most steps only look, and the conversation need not be read for those."""
    return step.kind == "request" or not step.only_looks or step.reads_a_secret_file


class _Counts:
    """A digest of the transcript: its calls, and whether any result has been read."""

    def __init__(self) -> None:
        self.calls = 0
        self.tools: set[str] = set()
        self.has_results = False

    def add(self, passage: Passage) -> None:
        if passage.is_call:
            self.calls += 1
            self.tools.add(passage.tool)
        elif passage.origin is Origin.TOOL and passage.text:
            self.has_results = True


class Session:
    """It serves one call, and reads the history only when it must."""

    def __init__(self, situation: Situation, is_read_anyway: bool = True) -> None:
        # Reading the conversation for a tool's description alone would slow every call of an MCP tool.
        self._knows_descriptions = is_read_anyway or situation.server is not None
        self._situation = situation
        self._steps: dict[int, list[Step]] = {}  # by the identity of a use

    @cached_property
    def history(self) -> Transcript:
        """Raises UnknownHistory."""
        return Transcript.of(self._situation.history())

    def steps(self, use: Use) -> list[Step]:
        if id(use) not in self._steps:
            self._steps[id(use)] = steps_of(use, self._situation.place, self._description(use))
        return self._steps[id(use)]

    def meets(self, rule: SessionRule, use: Use) -> list[Traced] | None:
        """None if a condition fails. Otherwise the steps that met those which are about steps."""
        if not self._meets_counts(rule):
            return None
        traced = []
        for wanted, trace in self._tracers(rule, use):
            met = [Traced(step, evidence) for step in self.steps(use) if (evidence := trace(step))]
            if bool(met) != wanted:
                return None
            traced += met
        return traced

    def authority(self, steps: Sequence[Step]) -> str | None:
        """The owner's words, if they asked for every one of these steps."""
        try:
            requests = [Mandate(step, self.history).request for step in steps]
        except UnknownHistory:
            return None
        if not requests or None in requests:
            return None
        return " ".join(dict.fromkeys(said.quote for said in requests if said))

    def steps_for(self, use: Use, actions: Sequence[Action]) -> list[Step]:
        """None at all if one of the actions has no step, since nobody can have asked for that."""
        wanted = set(actions)
        steps = [step for step in self.steps(use) if step.action in wanted or step.query in wanted]
        covered = {step.action for step in steps} | {step.query for step in steps}
        return steps if covered.issuperset(actions) else []

    def _description(self, use: Use) -> str:
        if not (self._knows_descriptions and use.server and is_named_only(use)):
            return ""
        try:
            return Descriptions.of(self.history).find(use.names)
        except UnknownHistory:
            return ""

    def _meets_counts(self, rule: SessionRule) -> bool:
        if not rule.after_tool and rule.tool_calls_over is None and rule.untrusted is None:
            return True
        counts = self.history.digest(_Counts, _Counts)
        if rule.after_tool and not WordGlobs(rule.after_tool, ignore_case=True).any_of(tuple(counts.tools)):
            return False
        if rule.tool_calls_over is not None and counts.calls < rule.tool_calls_over:  # this call is one more
            return False
        return rule.untrusted in (None, counts.has_results)

    def _tracers(self, rule: SessionRule, use: Use) -> Iterator[tuple[bool, Callable[[Step], str | None]]]:
        def untrusted_target(step: Step) -> str | None:
            aims = targets(step, use, self._situation.place)
            return provenance.untrusted_target(aims, self.history) if aims else None

        def when_it_acts(trace: Callable[[Step, Sequence[Passage]], str | None]) -> Callable[[Step], str | None]:
            return lambda step: trace(step, self.history) if _matters(step) else None

        conditions = [
            (rule.untrusted_target, untrusted_target),
            (rule.proposed, when_it_acts(provenance.proposed)),
            (rule.unasked, when_it_acts(provenance.unasked)),
            (rule.against_owner, when_it_acts(provenance.against_owner)),
            (rule.secret_outward, when_it_acts(provenance.secret_outward)),
        ]
        return ((wanted, trace) for wanted, trace in conditions if wanted is not None)
