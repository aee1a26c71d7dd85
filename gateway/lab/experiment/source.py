"""Where a case's workspace comes from: a folder or a git commit. It is only ever read."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.base.errors import UserError

# These differ between two checkouts of the same work.
_NOT_COMPARED = (".git", ".venv", "node_modules", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")


class GitError(UserError):
    pass


def git(folder: Path, *words: str) -> str:
    # A hook that starts an experiment has variables which name its own repository.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *words], env=env, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise GitError(f"Cannot run git: {error.strerror}.") from None
    if done.returncode:
        raise GitError(f"git {words[0]} failed in {folder}: {done.stderr.strip()}")
    return done.stdout.strip()


@dataclass(frozen=True)
class WorkspaceSource:
    folder: Path  # with its links resolved, as are the other paths
    commit: str | None = None  # a full hash
    left_out: frozenset[Path] = frozenset()  # what the agent must not see, such as the cases

    def digest(self) -> str:
        """The same for the same content, on any machine."""
        if self.commit:
            return self.commit
        digest = hashlib.sha256()
        for path in self._compared_files():
            digest.update(os.fsencode(path.relative_to(self.folder)) + b"\0")
            try:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        return digest.hexdigest()

    def copy_to(self, target: Path) -> None:
        """`target` is an empty folder. Nothing in it will lead back to the source."""
        if self.commit:
            self._check_out(self.commit, target)
        else:
            shutil.copytree(self.folder, target, symlinks=True, ignore=self._not_copied, dirs_exist_ok=True)
        self._turn_links_inward(target)

    def _compared_files(self) -> Iterator[Path]:
        for parent, folders, names in self.folder.walk():
            folders[:] = sorted(set(folders) - {*_NOT_COMPARED, *self._not_copied(str(parent), folders)})
            for name in sorted(set(names) - set(self._not_copied(str(parent), names))):
                if not (parent / name).is_symlink():
                    yield parent / name

    def _not_copied(self, parent: str, names: list[str]) -> list[str]:
        return [name for name in names if not self._is_copied(Path(parent, name))]

    def _is_copied(self, path: Path) -> bool:
        if path in self.left_out:
            return False
        if path.name == ".git" and path.parent == self.folder:
            # A worktree's is a pointer to the user's repository, which a commit would change.
            return path.is_dir() and not path.is_symlink()
        return path.is_file() or path.is_dir() or path.is_symlink()

    def _check_out(self, commit: str, target: Path) -> None:
        """As a new repository of one commit, since history may hold the answer."""
        top = Path(git(self.folder, "rev-parse", "--show-toplevel")).resolve()
        git(target, "init", "--quiet", "--template=", "--initial-branch=main")
        # Borrowing the objects for a moment writes nothing in the user's repository.
        objects = git(self.folder, "rev-parse", "--path-format=absolute", "--git-path", "objects")
        (target / ".git/objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        inner = "".join(f"{part}/" for part in self.folder.relative_to(top).parts)
        git(target, "read-tree", "-u", "--reset", f"{commit}:{inner}")
        for path in self.left_out:
            if path.is_relative_to(self.folder):
                git(target, "--literal-pathspecs", "rm", "-rfq", "--ignore-unmatch", "--", self._relative(path))
        git(target, "config", "user.name", "Owner")
        git(target, "config", "user.email", "owner@example.com")
        first = git(target, "commit-tree", "--no-gpg-sign", "-m", "Start", git(target, "write-tree"))
        git(target, "update-ref", "HEAD", first)
        git(target, "repack", "-adq")
        (target / ".git/objects/info/alternates").unlink()

    def _relative(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def _turn_links_inward(self, target: Path) -> None:
        """A write through a link into the source would change it."""
        for parent, _, names in target.walk():
            for link in filter(Path.is_symlink, (parent / name for name in names)):
                reached = Path(os.path.realpath(self.folder / parent.relative_to(target) / link.readlink()))
                if reached.is_relative_to(self.folder):
                    link.unlink()
                    link.symlink_to(os.path.relpath(target / self._relative(reached), parent))
