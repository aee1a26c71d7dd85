"""Which paths a sandbox shows, and how. The rule for the longest path decides."""

import os
from enum import Enum, auto
from pathlib import Path

_MAX_LINKS = 40  # the kernel's limit


class Access(Enum):
    WRITE = auto()
    READ = auto()
    HIDDEN = auto()
    PRIVATE = auto()  # an empty, writable folder that ends with the sandbox
    COPY = auto()  # a writable copy of a file, likewise


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def links_on_the_way(path: Path) -> list[Path]:
    """Where each symbolic link lies that is followed to reach `path`."""
    links: list[Path] = []
    reached = "/"  # strings, as this runs for every rule and pathlib is slow
    steps = list(path.parts)
    while steps and len(links) < _MAX_LINKS:
        place = os.path.normpath(os.path.join(reached, steps.pop(0)))
        if os.path.islink(place):
            links.append(Path(place))
            steps[:0] = Path(os.readlink(place)).parts
        else:
            reached = place
    return links


class MountLayout:
    """Its paths are real ones, so no link leads round a rule."""

    def __init__(self) -> None:
        self.rules: dict[Path, Access] = {Path("/"): Access.READ}
        self.protected: set[Path] = set()  # in a writable folder, yet not to be changed; some do not exist
        self.contents: dict[Path, bytes] = {}  # what these files hold inside, in place of their own
        self._links: set[Path] = set()  # those that lead to a path with a rule

    def access(self, path: Path) -> Access:
        while path not in self.rules:
            path = path.parent
        return self.rules[path]

    def is_writable(self, path: Path) -> bool:
        return self.access(real(path)) is Access.WRITE

    def set(self, path: Path, access: Access) -> None:
        if os.path.exists(path):
            self.rules[real(path)] = access
            self._links.update(links_on_the_way(path))

    def show(self, path: Path) -> None:
        """Bring back, read-only, something that lies in a private folder."""
        self._links.update(links_on_the_way(path))
        if real(path) not in self.rules and self.access(real(path)) is Access.PRIVATE:
            self.set(path, Access.READ)

    def protect(self, path: Path, access: Access = Access.READ) -> None:
        links = links_on_the_way(path)
        self._links.update(links)
        is_writable = self.is_writable(path)
        if is_writable or any(self.access(link) is Access.WRITE for link in links):
            self.protected.add(path)
        if is_writable:
            self.set(path, access)

    def hide(self, path: Path) -> None:
        if os.path.exists(path) and self.access(real(path)) not in (Access.HIDDEN, Access.PRIVATE):
            self.set(path, Access.HIDDEN)

    def mask(self, path: Path, content: bytes) -> None:
        """Give a file other content, if it is in sight. It cannot then be edited, since edits would be lost."""
        access = self.access(real(path))
        if access in (Access.WRITE, Access.READ):
            self.set(path, Access.READ)
        self.contents[real(path)] = content

    def clear_below(self, path: Path) -> None:
        """Drop the rules that would show something inside `path`."""
        folder = real(path)
        self.rules = {place: access for place, access in self.rules.items() if folder not in place.parents}

    def links(self, *where: Access) -> list[Path]:
        return sorted(link for link in self._links if self.access(link) in where)

    def mounts(self) -> list[tuple[Path, Access]]:
        """Parents first. A mount cannot be renamed, so each writable folder above a rule becomes one too."""
        above = {folder for path in (*self.rules, *self.links(Access.WRITE)) for folder in path.parents}
        pinned = {folder: Access.WRITE for folder in above if self.access(folder) is Access.WRITE}
        return sorted((pinned | self.rules).items())
