"""What all rules share while one call is judged: prepared paths, the conversation, and time for searching."""

import time
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from gateway.policy.actions import (
    GATEWAY_HOME_PATH,
    UNRESOLVED,
    Place,
)
from gateway.policy.globs import PathGlobs, TouchedPath
from gateway.policy.session import Session
from gateway.policy.stated_branch import stated_branch
from gateway.policy.verdict import Situation

if TYPE_CHECKING:
    import regex

SEARCH_SECONDS = 0.1  # for all the regular expressions of one call together
_LONG_TEXT = 2000  # for a shorter one, letting other threads run costs more than the search
PATH_VARIABLES = ("$GATEWAY_HOME", "$POLICY", "$HOME")


@lru_cache(maxsize=1024)
def expression(pattern: str) -> "regex.Pattern[str]":
    import regex

    return regex.compile(pattern)


class _Roots(NamedTuple):
    """What the first step of a glob can stand for."""

    workspace: str
    home: str
    gateway_home: str | None
    policy_files: tuple[str, ...]


@lru_cache(maxsize=4096)
def _path_globs(globs: tuple[str, ...], roots: _Roots, ignore_case: bool) -> PathGlobs:
    fold: Callable[[str], str] = str.lower if ignore_case else str
    folders = {
        "~": [fold(roots.home)],
        "$HOME": [fold(roots.home)],
        "$GATEWAY_HOME": [fold(path) for path in (GATEWAY_HOME_PATH, roots.gateway_home) if path],
        "$POLICY": [fold(path) for path in roots.policy_files],
    }
    return PathGlobs(map(_lowered, globs) if ignore_case else globs, fold(roots.workspace), folders)


def _lowered(glob: str) -> str:
    first, slash, rest = glob.partition("/")
    return first + slash + rest.lower() if first in PATH_VARIABLES else glob.lower()


class Scene:
    def __init__(self, situation: Situation, policy_files: tuple[str, ...], needs_history: bool = True) -> None:
        self.situation = situation
        self.place = situation.place
        self.session = Session(situation, needs_history)
        self._roots = _Roots(self.place.workspace, self.place.home, situation.gateway_home, policy_files)
        self._targets: dict[str, TouchedPath] = {}
        self._lower_targets: dict[str, TouchedPath] = {}
        self._seconds = SEARCH_SECONDS

    def globs(self, globs: tuple[str, ...]) -> PathGlobs:
        return _path_globs(globs, self._roots, False)

    def target(self, path: str) -> TouchedPath:
        if path not in self._targets:
            self._targets[path] = TouchedPath(path, self.place)
        return self._targets[path]

    def may_cover(self, globs: tuple[str, ...], path: str, from_above: bool) -> bool:
        """Case is ignored, as it is by the usual disks of macOS and Windows."""
        if path not in self._lower_targets:
            place = Place(self.place.workspace.lower(), self.place.home.lower(), self.place.cwd.lower())
            self._lower_targets[path] = TouchedPath(path.lower(), place)
        if _path_globs(globs, self._roots, True).may_cover(self._lower_targets[path], from_above):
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
        compiled = expression(pattern)
        start = time.thread_time()
        try:
            return compiled.search(text, timeout=self._seconds / 2, concurrent=len(text) > _LONG_TEXT) is not None
        finally:
            self._seconds -= time.thread_time() - start
