"""Globs for words and paths. Matching never backtracks across stars, so no glob can stall the gateway."""

import posixpath
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import translate
from functools import lru_cache

from gateway.policy.actions import UNRESOLVED, Place

_WILD = re.compile(r"[*?]|\[[^\[\]]{1,64}\]")
_ANY_NAME = re.compile(r"\?{0,3}\*{1,3}|\*\.\*|\[[!^]\.\]\*|\[(?:a-z|A-Z|0-9){2,3}\]\*|\[a-z\]\*|!\(.*\)")
_fold: Callable[[str], str] = str.lower if sys.platform == "darwin" else str  # its disks usually ignore case


def is_wild(text: str) -> bool:
    return _WILD.search(text) is not None


@lru_cache(maxsize=4096)
def _matcher(glob: str) -> Callable[[str], object]:
    return re.compile(translate(glob)).match


def word_matches(glob: str, word: str) -> bool:
    return glob == word or (is_wild(glob) and bool(_matcher(glob)(word)))


class WordGlobs:
    """False when it has no globs."""

    def __init__(self, globs: Iterable[str], *, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        self.words = frozenset(glob.lower() if ignore_case else glob for glob in globs)
        self.wild = [glob for glob in self.words if is_wild(glob)]
        self._match: Callable[[str], object] | None = None

    def __bool__(self) -> bool:
        return bool(self.words)

    def any_of(self, words: Collection[str]) -> bool:
        if self._ignore_case:
            words = [word.lower() for word in words]
        if not self.words.isdisjoint(words):
            return True
        if not self.wild:
            return False
        if self._match is None:
            self._match = re.compile("|".join(map(translate, self.wild))).match
        return any(map(self._match, words))


def _steps(path: str) -> list[str]:
    return [step for step in path.split("/") if step]


def beneath(path: str, folder: str) -> bool:
    return _fold(path).startswith(_fold(folder).rstrip("/") + "/") and path != folder


def is_all_of(path: str, folder: str) -> bool:
    """Whether a path with wildcards stands for all, or all but a few, of what is in a folder."""
    if not beneath(path, folder):
        return False
    return all(_ANY_NAME.fullmatch(step) for step in _steps(path)[len(_steps(folder)) :])


class TouchedPath:
    """A path that would be touched, prepared once for all globs."""

    __slots__ = ("guesses", "steps", "text")

    def __init__(self, path: str, place: Place) -> None:
        self.text = _fold(path)
        self.steps = _steps(self.text)
        self.guesses: dict[int, str] = {}  # the steps that stand for several names, as globs
        if UNRESOLVED in path or is_wild(path):
            # A wholly unknown name there says nothing of the path, and would otherwise match every rule.
            blind = [_steps(_fold(folder)) for folder in ("/", place.workspace, place.cwd)]
            for index, step in enumerate(self.steps):
                if step.strip(UNRESOLVED) or index > max(map(len, blind)) or self.steps[:index] not in blind:
                    guess = step.replace(UNRESOLVED, "*")
                    if len(guess) < 1024 and is_wild(guess):  # no file has a longer name
                        self.guesses[index] = guess


def _could_be(guess: str, glob: str, anywhere: bool) -> bool:
    """Whether a name with wildcards plausibly covers one that `glob` means. Where a rule is about such a name in any
    folder, the name must also hint at it: `.e*` does at `.env`, and `*.json` does not at `credentials.json`."""
    if glob.startswith(".") and not guess.startswith("."):  # as in the shell
        return False
    mine, theirs = _WILD.split(guess), _WILD.split(glob)
    if len(theirs) == 1:
        hints = bool(mine[0]) or any(part and not part.startswith(".") and len(part) > 2 for part in mine)
        return (hints or not anywhere) and word_matches(guess, glob)
    if anywhere and not (mine[0] and theirs[0]) and not (mine[-1] and theirs[-1] and not theirs[0]):
        return False
    starts = mine[0].startswith(theirs[0]) or theirs[0].startswith(mine[0])
    return starts and (mine[-1].endswith(theirs[-1]) or theirs[-1].endswith(mine[-1]))


class _PathGlob:
    """A root that is taken literally, then a pattern."""

    def __init__(self, root: str, pattern: str) -> None:
        folder, rest = _steps(_fold(root)), _steps(_fold(posixpath.normpath(pattern or ".")))
        while rest and rest[0] in (".", ".."):
            folder = folder[:-1] if rest.pop(0) == ".." else folder
        rest += ["**"] if pattern.endswith("/") and rest else []
        self.steps = folder + rest
        self.wild = [False] * len(folder) + [is_wild(step) for step in rest]
        self.anywhere = self.steps[:1] == ["**"]
        fixed = self.wild.index(True) if True in self.wild else len(self.steps)
        pieces = [piece for step in rest[fixed - len(folder) :] for piece in _WILD.split(step) if "]" not in piece]
        # Text that every path it matches has in it: most globs are dismissed by this alone.
        self.needle = "/".join(self.steps[:fixed]) or max(pieces, key=len, default="")

    def matches(self, target: TouchedPath, guess: bool, from_above: bool) -> bool:
        steps, end = self.steps, len(self.steps)
        arrived = {0}  # how many of the glob's steps may have been used up
        named = False
        for index, name in enumerate(target.steps):
            maybe = target.guesses.get(index) if guess else None
            states, arrived, named = self._skipping(arrived), set(), False
            for state in states - {end}:
                step = steps[state]
                if step == "**":
                    arrived.add(state)
                elif (
                    step == name
                    or (self.wild[state] and _matcher(step)(name))
                    or (maybe and _could_be(maybe, step, state > 0 and steps[state - 1] == "**"))
                ):
                    arrived.add(state + 1)
                    named = True
            if not arrived:
                return False
        return end in self._skipping(arrived) or (from_above and (named or not self.anywhere))

    def _skipping(self, states: set[int]) -> set[int]:
        reached = set(states)
        for state in states:
            while state < len(self.steps) and self.steps[state] == "**":
                state += 1
                reached.add(state)
        return reached


class PathGlobs:
    def __init__(self, globs: Iterable[str], workspace: str, roots: Mapping[str, Sequence[str]]) -> None:
        """`roots` gives what a first step such as `~` stands for."""
        self._globs: list[_PathGlob] = []
        for glob in globs:
            first, _, rest = glob.partition("/")
            if first in roots:
                self._globs += [_PathGlob(root, rest) for root in roots[first]]
            else:
                self._globs.append(_PathGlob("/" if glob.startswith(("/", "**")) else workspace, glob))

    def covers(self, target: TouchedPath) -> bool:
        """Whether the path matches as it is written."""
        text = target.text
        return any(glob.matches(target, False, False) for glob in self._globs if glob.needle in text)

    def may_cover(self, target: TouchedPath, from_above: bool) -> bool:
        if target.guesses or from_above:
            return any(glob.matches(target, True, from_above) for glob in self._globs)
        return self.covers(target)
