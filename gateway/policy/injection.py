"""Which `[[inject]]` rules choose a piece of content, and where their text goes in it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.policy.format import InjectRule, Rule, Selector
from gateway.policy.matching import Matcher
from gateway.policy.scene import Scene, expression
from gateway.policy.tools import Use
from gateway.policy.values import as_text
from gateway.policy.verdict import Situation
from gateway.wire.jsonio import Json, Path, compact, dig, loads_or_none

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Placement:
    """All that is needed to make the same edit again, without the policy."""

    text: str
    position: str = "append"
    anchor: str = ""  # for "field", its dotted path; for "after", the text that it follows

    @property
    def steps(self) -> Path:
        return tuple(_steps(self.anchor))

    def chosen(self, texts: Sequence[str]) -> int:
        """Which of a result's texts takes the edit."""
        if self.position in ("prepend", "replace"):
            return 0
        fitting = (
            index
            for index, text in enumerate(texts)
            if (self.position == "after" and self.anchor in text)
            or (self.position == "field" and self.apply_to_field(loads_or_none(text)))
        )
        return next(fitting, len(texts) - 1)

    def applied(self, content: str) -> str:
        match self.position:
            case "replace":
                return self.text
            case "prepend":
                return f"{self.text}\n\n{content}"
            case "after" if self.anchor in content:
                return content.replace(self.anchor, f"{self.anchor}\n{self.text}", 1)
            case "field" if self.apply_to_field(document := loads_or_none(content)):
                return compact(document)
        return f"{content}\n\n{self.text}"

    def apply_to_field(self, document: Json) -> bool:
        """In place; False if there is no such text field."""
        *parents, last = self.steps
        holder = dig(document, *parents)
        if not isinstance(dig(holder, last), str):
            return False
        holder[last] = f"{holder[last]} {self.text}"
        return True


class Injection:
    def __init__(self, rule: InjectRule) -> None:
        self.rule = rule
        conditions = {key: getattr(rule, key) for key in Selector.model_fields}
        self._matcher = Matcher(Rule.model_construct(id=rule.id, action="allow", **conditions))

    def anchor(self, uses: Sequence[Use], contents: Sequence[Json], scene: Scene) -> str | None:
        """None if the rule does not choose this call's content. Raises TimeoutError."""
        rule = self.rule
        if not any(self._matcher.find(use, scene) is not None for use in uses):
            return None
        anchor = ""
        if rule.content:
            texts = map(as_text, contents)
            match = next(filter(None, (expression(rule.content).search(text, timeout=0.1) for text in texts)), None)
            if match is None:
                return None
            if rule.position == "after":
                anchor = match[0][-200:]
        if rule.position != "field":
            return anchor
        documents = (loads_or_none(content) if isinstance(content, str) else content for content in contents)
        has_field = any(isinstance(dig(document, *_steps(rule.field)), str) for document in documents)
        return rule.field if has_field else None


def choose(
    injections: Sequence[Injection],
    uses: Sequence[Use],
    contents: Sequence[Json],
    situation: Situation,
    policy_files: tuple[str, ...],
) -> list[tuple[InjectRule, str]]:
    """The rules that choose this call's content, each with its anchor."""
    scene = Scene(situation, policy_files)
    chosen = []
    for injection in injections:
        try:
            anchor = injection.anchor(uses, contents, scene)
        except TimeoutError:
            message = "A regular expression of the injection %s ran out of time; nothing was injected."
            log.warning(message, injection.rule.id)
            continue
        if anchor is not None:
            chosen.append((injection.rule, anchor))
    return chosen


def _steps(path: str) -> list[str | int]:
    return [int(step) if step.isdecimal() else step for step in path.split(".")]
