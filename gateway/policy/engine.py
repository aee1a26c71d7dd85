"""A loaded policy, and how its rules come to one verdict."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

from gateway.policy.actions import RUNS_COMPUTED_TEXT, UNRESOLVED, Action, Fetch, Place, Query, Run, Touch, Unknown
from gateway.policy.egress import EgressPolicy
from gateway.policy.format import Budget, McpServer, Review, Rule
from gateway.policy.globs import WordGlobs, word_matches
from gateway.policy.injection import Injection
from gateway.policy.matching import MAX_NAME, Matcher
from gateway.policy.memory.recall import Recall
from gateway.policy.sandbox import SandboxRules
from gateway.policy.scene import Scene
from gateway.policy.servers import ServerRules
from gateway.policy.session import Session, Traced
from gateway.policy.tools import Toolbox, Use
from gateway.policy.verdict import LEVELS, Level, Situation, Verdict
from gateway.wire.view import ToolCall

UNKNOWN = "unknown"
INCOMPLETE = "incomplete-call"
_CANNOT_TELL = "It cannot be told what this call would do. Spell out the command and its targets."
_CUT_SHORT = "The call's arguments are cut short or are not valid, so it cannot be judged."
_NOWHERE = Place("/", "/", "/")
_ALLOWED = Verdict()


@dataclass(frozen=True, slots=True)
class Match:
    verdict: Verdict
    lifted_by: str | None = None  # the rule that makes an exception of it


@dataclass(frozen=True, slots=True)
class Explanation:
    verdict: Verdict
    uses: Sequence[Use] = ()
    matches: Sequence[Match] = ()


def describe(action: Action) -> str:
    match action:
        case Run():
            text = "run " + shlex.join((action.program, *action.args))
        case Touch():
            text = f"{action.access} {action.path}" + (" and all beneath it" if action.recursive else "")
        case Fetch():
            text = f"{action.method} {action.url}" + (f", sending {', '.join(action.sends)}" if action.sends else "")
        case Query():
            text = "SQL " + " ".join(action.text.split())
        case Unknown():
            text = f"cannot tell: {action.why}"
    text = text.replace(UNRESOLVED, "<?>")
    return text if len(text) <= 400 else text[:399] + "…"


def _index_keys(rule: Rule) -> Sequence[object]:
    """The type of action, or the accesses to a file, without which the rule cannot match."""
    if rule.shell:
        return [Run]
    accesses = [access for path in rule.path for access in path.access]
    if accesses:
        return accesses
    if rule.url:
        return [Fetch]
    return [Query] if rule.sql else []


class _Index:
    """Finds the few rules that are worth trying on a use."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.matchers = [Matcher(rule) for rule in rules]
        self.reads_actions = any(matcher.on_actions for matcher in self.matchers)
        self._always: set[int] = set()
        self._by_key: dict[object, set[int]] = defaultdict(set)  # an access or a type of action
        for number, rule in enumerate(rules):
            keys = _index_keys(rule)
            for key in keys:
                self._by_key[key].add(number)
            if not keys:
                self._always.add(number)
        self.exceptions = [
            (matcher, WordGlobs(matcher.rule.overrides)) for matcher in self.matchers if matcher.rule.overrides
        ]
        self._by_program = lru_cache(512)(self._about_program)

    def candidates(self, use: Use) -> list[Matcher]:
        numbers = set(self._always)
        for action in use.actions:
            if isinstance(action, Run):
                numbers |= self._by_program(action.program) if len(action.program) < MAX_NAME else self._by_key[Run]
            else:
                numbers.update(self._by_key.get(action.access if isinstance(action, Touch) else type(action), ()))
        return [self.matchers[number] for number in sorted(numbers)]

    def _about_program(self, program: str) -> set[int]:
        return {number for number in self._by_key[Run] if self.matchers[number].tests_for(program)}


@dataclass(frozen=True)
class Policy:
    files: Sequence[Path] = ()  # what a file includes comes before it
    egress: EgressPolicy = field(default_factory=EgressPolicy)
    rules: Sequence[Rule] = ()
    budget: Budget = field(default_factory=Budget)
    unattended: Level = "deny"
    ask_timeout: float | None = None
    review: Review | None = None
    stated_unknown: Level | None = None
    user_files: tuple[str, ...] = ()  # `files` without the built-in packs
    toolbox: Toolbox = field(default_factory=Toolbox)
    mcp: Sequence[tuple[str, McpServer]] = ()
    injections: Sequence[Injection] = ()
    authorisable: frozenset[str] = frozenset()  # the rules whose `ask` is dropped when the owner asked for the step
    locks: Mapping[str, frozenset[str]] = field(default_factory=dict)  # a locked rule -> the rules of its own file
    sandbox: SandboxRules = field(default_factory=SandboxRules)

    def mcp_server(self, name: str) -> ServerRules:
        return ServerRules([table for glob, table in self.mcp if word_matches(glob.lower(), name.lower())])

    @cached_property
    def unknown(self) -> Level:
        return self.stated_unknown or ("ask" if self._index.reads_actions else "allow")

    @cached_property
    def needs_history(self) -> bool:
        """Whether a call may be impossible to judge without the conversation."""
        return any(rule.session for rule in self.rules)

    @cached_property
    def consults_history(self) -> bool:
        """Whether the conversation can change a verdict. Any question can be answered in it."""
        return (
            self._remembers
            or self.needs_history
            or any(rule.action == "ask" or rule.effect or rule.branch or rule.not_branch for rule in self.rules)
        )

    @property
    def _remembers(self) -> bool:
        """Whether what earlier calls left behind can change a verdict."""
        return self._index.reads_actions

    @cached_property
    def has_budget(self) -> bool:
        return bool(self.budget.model_dump(exclude_none=True))

    @cached_property
    def _index(self) -> _Index:
        return _Index(self.rules)

    def could_match(self, call: ToolCall) -> bool:
        """False only if no arguments could make a rule match a call of this name."""
        if not self.rules and self.unknown == "allow":
            return False
        reads_actions = self.unknown != "allow" or self._index.reads_actions
        if (reads_actions and self.toolbox.may_act(call.name)) or self.toolbox.may_call(call):
            return True
        uses = self.toolbox.read(replace(call, arguments={}, complete=True), _NOWHERE)
        by_name = [matcher for matcher in self._index.matchers if not matcher.on_actions]
        if not self.toolbox.may_act(call.name):
            by_name = [matcher for matcher in by_name if not matcher.rule.effect]
        return any(matcher.fits_name(use) for use in uses for matcher in by_name)

    def judge(self, call: ToolCall, situation: Situation) -> Verdict:
        return self.explain(call, situation).verdict if self.rules or self.unknown != "allow" else _ALLOWED

    def explain(self, call: ToolCall, situation: Situation) -> Explanation:
        uses = self.uses(call, situation)
        scene = Scene(situation, self.user_files, self.needs_history)
        matches = [match for use in uses for match in self._matches(use, scene)]
        if not call.complete and self.could_match(call):
            matches.append(Match(Verdict("deny", INCOMPLETE, _CUT_SHORT, call.name)))
        in_force = [match.verdict for match in matches if match.lifted_by is None]
        return Explanation(max(in_force, key=_strictness, default=_ALLOWED), uses, matches)

    def uses(self, call: ToolCall, situation: Situation) -> list[Use]:
        recall = Recall(self.toolbox, situation, call.name)
        uses = self.toolbox.read(call, replace(situation.place, memory=recall if self._remembers else None))
        if recall.via:
            uses = [replace(use, via=recall.via) for use in uses]
        if situation.server and uses:
            uses[0] = replace(uses[0], server=situation.server)
        return uses

    def _matches(self, use: Use, scene: Scene) -> Iterator[Match]:
        installers: set[Action] = set()  # downloaded code that the owner asked to have run
        for matcher in self._index.candidates(use):
            rule = matcher.rule
            try:
                matched = matcher.find(use, scene)
            except TimeoutError:
                yield Match(self._out_of_time(rule))
                continue
            if matched is None:
                continue
            traced = matcher.in_session(use, scene)
            if traced is None:
                continue
            evidence = traced[0].evidence if traced else ""
            verdict = Verdict(rule.action, rule.id, rule.reason, evidence, locked=rule.locked)
            match = self._after_exceptions(verdict, WordGlobs(rule.overrides), matched, use, scene)
            if match.lifted_by is None and rule.id in self.authorisable:
                match = Match(_after_authority(match.verdict, matched, traced, use, scene.session))
            if match.verdict.authority and matched:
                installers.update(action for action in matched[0] if isinstance(action, Run) and action.code_from)
            yield match
        unknown = [action for action in use.actions if isinstance(action, Unknown)]
        is_only_the_installer = installers and len(unknown) == 1 and unknown[0].why.endswith(RUNS_COMPUTED_TEXT)
        if self.unknown != "allow" and unknown and not is_only_the_installer:
            verdict = Verdict(self.unknown, UNKNOWN, _CANNOT_TELL)
            yield self._after_exceptions(verdict, WordGlobs(()), [list(unknown)], use, scene)

    def _out_of_time(self, rule: Rule) -> Verdict:
        if rule.locked:  # `unknown` is any file's to set
            return Verdict(rule.action, rule.id, rule.reason, "its search ran out of time", locked=True)
        level = min(rule.action, self.stated_unknown or "ask", key=LEVELS.index)
        return Verdict(level, UNKNOWN, _CANNOT_TELL, f"a regular expression of rule {rule.id} ran out of time")

    def _after_exceptions(
        self, verdict: Verdict, overrides: WordGlobs, matched: list[list[Action]], use: Use, scene: Scene
    ) -> Match:
        # A rule about the whole call is lifted only when all that the call does is excepted.
        left = matched or [list(use.actions)]
        lifted_by = None
        for other, names in self._index.exceptions:
            # Rules that override each other, or themselves, would otherwise both vanish.
            if not names.any_of((verdict.rule or "",)) or overrides.any_of((other.rule.id,)):
                continue
            if verdict.locked and other.rule.id not in self.locks[verdict.rule or ""]:
                continue
            excepted = self._excepted(other, use, scene)
            if excepted is None:
                continue
            rest = [[action for action in actions if action not in excepted] for actions in left]
            if not all(rest):
                lifted_by = other.rule.id
                break
            left = rest
        evidence = "; ".join(_evidence(actions[0], use) for actions in left) if matched else use.tool
        return Match(replace(verdict, evidence=verdict.evidence or evidence), lifted_by)

    def _excepted(self, matcher: Matcher, use: Use, scene: Scene) -> set[Action] | None:
        try:
            matched = matcher.find(use, scene, sure=True)
        except TimeoutError:
            return None
        if matched is None or matcher.in_session(use, scene) is None:
            return None
        if not matched:
            return set(use.actions)
        excepted = {action for actions in matched for action in actions}
        runs = [action for action in use.actions if isinstance(action, Run) and action.queries]
        excepted.update(run for run in runs if excepted.issuperset(run.queries))
        if len(matched) == 1:  # a rule that also names paths or URLs excepts only those
            for run in [action for action in excepted if isinstance(action, Run)]:
                excepted.update(self._effects(run, scene.place))
        return excepted

    def _effects(self, run: Run, place: Place) -> list[Action]:
        """What a program does by itself, found by reading it alone; so not its redirects, nor its neighbours' work."""
        call = shell_call(shlex.join((run.program, *run.args)))
        actions = [action for use in self.toolbox.read(call, place) for action in use.actions]
        effects: list[Action] = [action for action in actions if not isinstance(action, Run)]
        return effects if len(actions) - len(effects) == 1 else []  # excepting a wrapper does not except what it runs


def _evidence(action: Action, use: Use) -> str:
    if action in use.via:
        return f"{describe(action)} (via {use.via[action][:200]})"
    return describe(action)


def _strictness(verdict: Verdict) -> tuple[int, bool, bool, bool]:
    """Of equals, a locked one, and then the one that says most."""
    return LEVELS.index(verdict.level), verdict.locked, verdict.rule != UNKNOWN, bool(verdict.authority)


def _after_authority(
    verdict: Verdict, matched: list[list[Action]], traced: list[Traced], use: Use, session: Session
) -> Verdict:
    """An `ask` is dropped only if the owner asked for all that met the rule."""
    if traced:
        steps = [entry.step for entry in traced]
    elif matched:
        steps = session.steps_for(use, [action for actions in matched for action in actions])
    else:
        steps = [step for step in session.steps(use) if step.effects]
    authority = session.authority(steps)
    if authority is None:
        return verdict
    return replace(verdict, level="allow", authority=authority)


def shell_call(command: str) -> ToolCall:
    return ToolCall("", "bash", {"command": command})
