"""Whether one rule's conditions hold. Each is compiled when it is first needed."""

import time
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from gateway.policy.actions import (
    CURRENT_BRANCH,
    GATEWAY_HOME_PATH,
    UNRESOLVED,
    Action,
    Fetch,
    Place,
    Query,
    Run,
    Touch,
)
from gateway.policy.egress import HostPattern, is_local, normal_host
from gateway.policy.format import GATEWAY, PathRule, Rule, Shell, SqlRule, UrlRule
from gateway.policy.globs import PathGlobs, TouchedPath, WordGlobs, beneath, is_all_of, is_wild, word_matches
from gateway.policy.intent.steps import is_named_only
from gateway.policy.session import Session, Traced
from gateway.policy.stated_branch import stated_branch
from gateway.policy.tools import Use
from gateway.policy.values import as_text, flag_values, given_at, meet_limits, values_at
from gateway.policy.verdict import Situation

if TYPE_CHECKING:
    import regex

SEARCH_SECONDS = 0.1  # for all the regular expressions of one call together
MAX_NAME = 256  # what is found out about a longer program's name is not kept
PATH_VARIABLES = ("$GATEWAY_HOME", "$POLICY", "$HOME")
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443, "ftp": 21, "ssh": 22, "sftp": 22, "git": 9418}


@lru_cache(maxsize=1024)
def expression(pattern: str) -> "regex.Pattern[str]":
    import regex

    return regex.compile(pattern)


@lru_cache(maxsize=2048)
def _path_globs(globs: tuple[str, ...], workspace: str, home: str, state: str | None, files: Any) -> PathGlobs:
    states = [GATEWAY_HOME_PATH, *([state] if state else [])]
    roots = {"~": [home], "$HOME": [home], "$GATEWAY_HOME": states, "$POLICY": files}
    return PathGlobs(globs, workspace, roots)


@lru_cache(maxsize=2048)
def _lower_globs(globs: tuple[str, ...], workspace: str, home: str, state: str | None, files: Any) -> PathGlobs:
    def lowered(glob: str) -> str:
        first, slash, rest = glob.partition("/")
        return first + slash + rest.lower() if first in PATH_VARIABLES else glob.lower()

    states = [GATEWAY_HOME_PATH.lower(), *([state.lower()] if state else [])]
    homes = [home.lower()]
    roots = {"~": homes, "$HOME": homes, "$GATEWAY_HOME": states, "$POLICY": [file.lower() for file in files]}
    return PathGlobs(map(lowered, globs), workspace.lower(), roots)


class Scene:
    """What all rules share while one call is judged."""

    def __init__(self, situation: Situation, policy_files: tuple[str, ...], needs_history: bool = True) -> None:
        self.situation = situation
        self.place = situation.place
        self.session = Session(situation, needs_history)
        self._roots = (self.place.workspace, self.place.home, situation.gateway_home, policy_files)
        self._targets: dict[str, TouchedPath] = {}
        self._lower_targets: dict[str, TouchedPath] = {}
        self._seconds = SEARCH_SECONDS

    def globs(self, globs: tuple[str, ...]) -> PathGlobs:
        return _path_globs(globs, *self._roots)

    def target(self, path: str) -> TouchedPath:
        if path not in self._targets:
            self._targets[path] = TouchedPath(path, self.place)
        return self._targets[path]

    def may_cover(self, globs: tuple[str, ...], path: str, from_above: bool) -> bool:
        """Case is ignored, as it is by the usual disks of macOS and Windows."""
        if path not in self._lower_targets:
            place = Place(self.place.workspace.lower(), self.place.home.lower(), self.place.cwd.lower())
            self._lower_targets[path] = TouchedPath(path.lower(), place)
        if _lower_globs(globs, *self._roots).may_cover(self._lower_targets[path], from_above):
            return True
        excludes_letters = "[!" in "".join(globs)  # `[!a-z]` matches less once a name is in lower case
        return excludes_letters and self.globs(globs).may_cover(self.target(path), from_above)

    @cached_property
    def branch(self) -> str:
        return self.situation.branch() or stated_branch(self.situation.history()) or UNRESOLVED

    def search(self, pattern: str, text: str) -> bool:
        """Raises TimeoutError. No search gets more than half of what is left, so a slow one does not blind the rest."""
        if self._seconds <= 0:
            raise TimeoutError
        compiled, start = expression(pattern), time.thread_time()
        try:
            return compiled.search(text, timeout=self._seconds / 2) is not None
        finally:
            self._seconds -= time.thread_time() - start


class _SqlTest:
    def __init__(self, sql: SqlRule) -> None:
        self.sql = sql
        self.verb = WordGlobs(sql.verb, ignore_case=True)
        self.kind = WordGlobs(sql.kind, ignore_case=True)
        self.object = WordGlobs(sql.object, ignore_case=True)
        self.not_object = WordGlobs(sql.not_object, ignore_case=True)

    def holds(self, query: Query, scene: Scene, sure: bool) -> bool:
        """With `sure`, as for an exception, every object must match."""
        spellings = [(name, name.rpartition(".")[2]) for name in query.objects] or [("", "")]
        enough = all if sure else any
        return (
            (not self.verb or self.verb.any_of((query.verb,)))
            and (not self.kind or self.kind.any_of((query.kind,)))
            and (not self.object or enough(map(self.object.any_of, spellings)))
            and not all(map(self.not_object.any_of, spellings))
            and self.sql.where in (None, query.has_where)
            and self.sql.from_tool in (None, not query.client)
            and (self.sql.matches is None or scene.search(self.sql.matches, query.text))
        )


class _ShellTest:
    def __init__(self, shell: Shell) -> None:
        self.program = WordGlobs(shell.program, ignore_case=True)
        self.subcommands = [text.split() for text in shell.subcommand]
        self.first_words = WordGlobs(words[0] if words else "*" for words in self.subcommands)
        self.flags = [WordGlobs(spellings) for spellings in (shell.any_flag, *shell.all_flags) if spellings]
        self.no_flag = WordGlobs(shell.no_flag)
        self.any_argument, self.no_argument = WordGlobs(shell.any_argument), WordGlobs(shell.no_argument)
        self.fed_by = WordGlobs(shell.fed_by, ignore_case=True)
        self.code_from = WordGlobs(shell.code_from, ignore_case=True)
        self.pattern = shell.matches
        self.all_files = shell.all_files
        self.remote = shell.remote
        self.numbers = shell.numbers
        self.sql = [_SqlTest(sql) for sql in shell.sql]

    def holds(self, run: Run, scene: Scene, sure: bool) -> bool:
        """The program is not looked at: `Matcher` tries only the tests that it fits."""
        words = run.subcommand
        if self.subcommands and words and not self.first_words.any_of(words[:1]):
            return False
        if self.subcommands and not any(
            len(globs) <= len(words) and all(map(word_matches, globs, words)) for globs in self.subcommands
        ):
            return False
        if self.all_files not in (None, run.all_files) or self.remote not in (None, run.remote):
            return False
        for flag, limits in self.numbers.items():
            if not meet_limits(list(flag_values(run.args, flag)), limits, sure):
                return False
        for spellings in self.flags:
            if not spellings.any_of(run.flags):
                return False
        return (
            not self.no_flag.any_of(run.flags)
            and (not self.any_argument or self.any_argument.any_of(run.args))
            and not (self.no_argument and self.no_argument.any_of(run.args))
            and (not self.fed_by or self.fed_by.any_of(run.fed_by))
            and (not self.sql or any(test.holds(query, scene, sure) for test in self.sql for query in run.queries))
            and (not self.code_from or self.code_from.any_of(run.code_from))
            and (
                self.pattern is None
                or scene.search(self.pattern, " ".join(run.args))
                or (run.stdin is not None and scene.search(self.pattern, run.stdin))
            )
        )


class _PathTest:
    def __init__(self, path: PathRule) -> None:
        self.path, self.glob, self.not_glob = path, tuple(path.glob), tuple(path.not_glob)

    def holds(self, touch: Touch, scene: Scene, sure: bool) -> bool:
        if touch.access not in self.path.access or self.path.recursive not in (None, touch.recursive):
            return False
        if self.path.outside_workspace is not None:
            workspace = scene.place.workspace
            inside = touch.access != "delete" if touch.path == workspace else beneath(touch.path, workspace)
            if inside == self.path.outside_workspace:
                return False
        whole = self.path.whole_workspace
        if whole is not None and whole != is_all_of(touch.path, scene.place.workspace):
            return False
        from_above = touch.recursive and touch.access != "read"
        if self.glob and not _covers(self.glob, touch.path, scene, sure, from_above):
            return False
        return not (self.not_glob and scene.globs(self.not_glob).covers(scene.target(touch.path)))


def _covers(globs: tuple[str, ...], path: str, scene: Scene, sure: bool, from_above: bool = False) -> bool:
    if sure:
        return scene.globs(globs).covers(scene.target(path))
    return scene.may_cover(globs, path, from_above)


def host_and_port(url: str) -> tuple[str, int]:
    """An empty host, or port 0, where it cannot be told."""
    try:
        parts = urlsplit((url if "://" in url else f"http://{url}").replace("\\", "/"))
    except ValueError:
        return "", 0
    try:
        port = parts.port or _PORTS.get(parts.scheme, 0)
    except ValueError:
        port = 0
    return normal_host(unquote(parts.hostname or "")), port


class _Hosts:
    def __init__(self, texts: Sequence[str]) -> None:
        self.gateway = GATEWAY in texts
        self.patterns = [HostPattern.parse(text) for text in texts if text != GATEWAY]

    def match(self, url: str, scene: Scene) -> bool:
        host, port = host_and_port(url)
        if self.gateway and port in scene.situation.gateway_ports and is_local(host):
            return True
        return any(pattern.matches(host, port) for pattern in self.patterns)


class _UrlTest:
    def __init__(self, url: UrlRule) -> None:
        self.url, self.host, self.not_host = url, _Hosts(url.host), _Hosts(url.not_host)
        self.method = WordGlobs(url.method, ignore_case=True)
        names = [text for text in url.sends if text.startswith("$") and text.partition("/")[0] not in PATH_VARIABLES]
        self.variables = WordGlobs(names, ignore_case=True)
        self.files = tuple(text for text in url.sends if text not in names)

    def holds(self, fetch: Fetch, scene: Scene, sure: bool) -> bool:
        url = self.url
        return (
            (not self.method or self.method.any_of((fetch.method,)))
            and (not url.sends or any(self._sends(sent, scene, sure) for sent in fetch.sends))
            and (not url.host or self.host.match(fetch.url, scene))
            and not (url.not_host and self.not_host.match(fetch.url, scene))
            and (url.matches is None or scene.search(url.matches, fetch.url))
        )

    def _sends(self, sent: str, scene: Scene, sure: bool) -> bool:
        if sent.startswith("$"):
            return self.variables.any_of((sent,)) or (sent == "$*" and bool(self.variables) and not sure)
        return _covers(self.files, sent, scene, sure)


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
            (Run, [_ShellTest(one) for one in self.rule.shell]),
            (Touch, [_PathTest(one) for one in self.rule.path]),
            (Fetch, [_UrlTest(one) for one in self.rule.url]),
            (Query, [_SqlTest(one) for one in self.rule.sql]),
        ]
        return [(kind, alternatives) for kind, alternatives in tests if alternatives]

    def fits_name(self, use: Use) -> bool:
        return not (self.rule.tool or self.rule.not_tool) or self._fits(use.names)

    def _fits_names(self, names: tuple[str, ...]) -> bool:
        return (not self._tool or self._tool.any_of(names)) and not self._not_tool.any_of(names)

    def tests_for(self, program: str) -> Sequence[Any]:
        return (self._for_program if len(program) < MAX_NAME else self._shell_tests)(program)

    def _shell_tests(self, program: str) -> Sequence[_ShellTest]:
        return [test for test in self._tests[0][1] if not test.program or test.program.any_of((program,))]

    def find(self, use: Use, scene: Scene, *, sure: bool = False) -> list[list[Action]] | None:
        """For each of shell, path and url that the rule states, the actions that meet it; None if it does not match.
        The session is left to `in_session`. With `sure`, a path that only might match does not. Raises TimeoutError."""
        if not self.fits_name(use) or (self._server and not (use.server and self._server.any_of((use.server,)))):
            return None
        if self.rule.effect and not self._has_effect(use, scene):
            return None
        found = []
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
            found.append(met)
        if not self._arguments_hold(use.arguments, scene, sure):
            return None
        if not self.rule.shell and not self._is_on_branch(use.actions, scene, sure):
            return None
        return found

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
