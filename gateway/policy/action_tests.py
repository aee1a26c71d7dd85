"""Whether one action meets one `shell`, `path`, `url` or `sql` table of a rule."""

from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from gateway.policy.actions import (
    Fetch,
    Query,
    Run,
    Touch,
)
from gateway.policy.egress import HostPattern, is_local, normal_host
from gateway.policy.format import GATEWAY, PathRule, Shell, SqlRule, UrlRule
from gateway.policy.globs import WordGlobs, beneath, is_all_of, word_matches
from gateway.policy.scene import PATH_VARIABLES, Scene
from gateway.policy.values import flag_values, meet_limits

_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443, "ftp": 21, "ssh": 22, "sftp": 22, "git": 9418}


class SqlTest:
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


class ShellTest:
    def __init__(self, shell: Shell) -> None:
        self.program = WordGlobs(shell.program, ignore_case=True)
        self.subcommands = [text.split() for text in shell.subcommand]
        self.first_words = WordGlobs(words[0] if words else "*" for words in self.subcommands)
        self.flags = [WordGlobs(spellings) for spellings in (shell.any_flag, *shell.all_flags) if spellings]
        self.no_flag = WordGlobs(shell.no_flag)
        self.any_argument = WordGlobs(shell.any_argument)
        self.no_argument = WordGlobs(shell.no_argument)
        self.fed_by = WordGlobs(shell.fed_by, ignore_case=True)
        self.code_from = WordGlobs(shell.code_from, ignore_case=True)
        self.pattern = shell.matches
        self.all_files = shell.all_files
        self.remote = shell.remote
        self.numbers = shell.numbers
        self.sql = [SqlTest(sql) for sql in shell.sql]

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


class PathTest:
    def __init__(self, path: PathRule) -> None:
        self.path = path
        self.glob = tuple(path.glob)
        self.not_glob = tuple(path.not_glob)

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


class UrlTest:
    def __init__(self, url: UrlRule) -> None:
        self.url = url
        self.host = _Hosts(url.host)
        self.not_host = _Hosts(url.not_host)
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
