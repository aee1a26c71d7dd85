"""Whether one rule's conditions hold. Each is compiled when it is first needed."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from gateway.policy.action_tests import PathTest, ShellTest, SqlTest, UrlTest
from gateway.policy.actions import (
    CURRENT_BRANCH,
    UNRESOLVED,
    Action,
    Fetch,
    Query,
    Run,
    Touch,
)
from gateway.policy.format import Rule
from gateway.policy.globs import WordGlobs, is_wild
from gateway.policy.intent.steps import is_named_only
from gateway.policy.scene import Scene
from gateway.policy.session import Traced
from gateway.policy.tools import Use
from gateway.policy.values import as_text, given_at, meet_limits, values_at

MAX_NAME = 256  # what is found out about a longer program's name is not kept


class Matcher:
    """One rule."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.on_actions = bool(rule.shell or rule.path or rule.url or rule.sql)
        self._tool = WordGlobs(rule.tool, ignore_case=True)
        self._not_tool = WordGlobs(rule.not_tool, ignore_case=True)
        self._server = WordGlobs(rule.server, ignore_case=True)
        self._branch = WordGlobs(rule.branch)
        self._not_branch = WordGlobs(rule.not_branch)
        # Names recur, and a rule may have hundreds of globs for them.
        self._fits = lru_cache(256)(self._fits_names)
        self._for_program = lru_cache(256)(self._shell_tests)

    @cached_property
    def _tests(self) -> list[tuple[type, Sequence[Any]]]:
        tests: list[tuple[type, Sequence[Any]]] = [
            (Run, [ShellTest(shell) for shell in self.rule.shell]),
            (Touch, [PathTest(path) for path in self.rule.path]),
            (Fetch, [UrlTest(url) for url in self.rule.url]),
            (Query, [SqlTest(sql) for sql in self.rule.sql]),
        ]
        return [(kind, alternatives) for kind, alternatives in tests if alternatives]

    def fits_name(self, use: Use) -> bool:
        return not (self.rule.tool or self.rule.not_tool) or self._fits(use.names)

    def _fits_names(self, names: tuple[str, ...]) -> bool:
        return (not self._tool or self._tool.any_of(names)) and not self._not_tool.any_of(names)

    def tests_for(self, program: str) -> Sequence[Any]:
        return (self._for_program if len(program) < MAX_NAME else self._shell_tests)(program)

    def _shell_tests(self, program: str) -> Sequence[ShellTest]:
        return [test for test in self._tests[0][1] if not test.program or test.program.any_of((program,))]

    def find(self, use: Use, scene: Scene, *, sure: bool = False) -> list[list[Action]] | None:
        """For each kind of action that the rule is about, the actions that meet it; None if it does not match.
        The session is left to `in_session`. With `sure`, a path that only might match does not. Raises TimeoutError."""
        if not self.fits_name(use) or (self._server and not (use.server and self._server.any_of((use.server,)))):
            return None
        if self.rule.effect and not self._has_effect(use, scene):
            return None
        groups = []
        for kind, tests in self._tests:
            met = []
            for action in use.actions:
                if type(action) is kind:
                    for test in self.tests_for(action.program) if isinstance(action, Run) else tests:
                        if test.holds(action, scene, sure):
                            met.append(action)
                            break
            if kind is Run:
                met = [run for run in met if self._is_on_branch([run], scene, sure)]
            if not met:
                return None
            groups.append(met)
        if not self._arguments_hold(use.arguments, scene, sure):
            return None
        if not self.rule.shell and not self._is_on_branch(use.actions, scene, sure):
            return None
        return groups

    def _arguments_hold(self, arguments: Any, scene: Scene, sure: bool) -> bool:
        for key, pattern in self.rule.arguments.items():
            if not any(scene.search(pattern, as_text(value)) for value in values_at(arguments, key)):
                return False
        for key, limits in self.rule.numbers.items():
            if not meet_limits(given_at(arguments, key), limits, sure):
                return False
        if not self.rule.every_argument:
            return True
        every = self.rule.every_argument.items()
        checks = [(pattern, text) for key, pattern in every for text in given_at(arguments, key)]
        return bool(checks) and all(scene.search(pattern, text) for pattern, text in checks)

    def _is_on_branch(self, actions: Sequence[Action], scene: Scene, sure: bool) -> bool:
        """A branch that is not known might be any: a rule holds on it, and an exception does not."""
        if not (self._branch or self._not_branch):
            return True
        runs = [action for action in actions if isinstance(action, Run)]
        names = {name for run in runs for name in run.branches or (CURRENT_BRANCH,)} or {CURRENT_BRANCH}
        fits = [self._fits_branch(name or scene.branch, sure) for name in names]
        return all(fits) if sure else any(fits)

    def _fits_branch(self, name: str, sure: bool) -> bool:
        if UNRESOLVED in name or is_wild(name):
            return not sure
        return (not self._branch or self._branch.any_of((name,))) and not self._not_branch.any_of((name,))

    def in_session(self, use: Use, scene: Scene) -> list[Traced] | None:
        """None if the rule's session conditions fail; otherwise the steps that met them, which may be none."""
        if self.rule.session is None:
            return []
        return scene.session.meets(self.rule.session, use)

    def _has_effect(self, use: Use, scene: Scene) -> bool:
        if not is_named_only(use):
            return False
        tools = [step for step in scene.session.steps(use) if step.kind == "tool"]
        return any(not step.effects.isdisjoint(self.rule.effect) for step in tools)
