"""Finding the files to audit, and running every check on each."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gateway.audit import permissions, servers
from gateway.audit.document import Document, select
from gateway.audit.findings import Audit
from gateway.base.errors import UserError
from gateway.base.paths import home
from gateway.base.userfiles import read_text
from gateway.harnesses import configfiles
from gateway.harnesses.profile import load_profiles
from gateway.harnesses.recipe import Format, Recipe
from gateway.harnesses.settings import Settings


class _SettingsFile(NamedTuple):
    path: Path
    harness: str  # empty where the path does not tell


def scan(paths: Sequence[Path], user_env: Mapping[str, str] | None = None) -> Audit:
    """With `user_env`, the user's own files are read too."""
    auditor = _Auditor()
    for path in paths:
        auditor.check(auditor.project_files(path))
    if user_env is not None:
        auditor.check(auditor.user_files(user_env))
    return auditor.audit


class _Auditor:
    def __init__(self) -> None:
        self.audit = Audit()
        self._seen: set[tuple[str, str]] = set()
        self._profiles = load_profiles()
        try:
            # A user's profile with no [audit] leaves the audit to the built-in one that it replaces.
            self._profiles |= {name: profile for name, profile in load_profiles(home()).items() if profile.audit}
        except UserError as error:
            self.audit.problems.append(str(error))
        self._layouts = {name: profile.audit for name, profile in self._profiles.items() if profile.audit}

    def project_files(self, path: Path) -> list[_SettingsFile]:
        usual = [_SettingsFile(Path(file), name) for name, layout in self._layouts.items() for file in layout.project]
        absolute = Path(os.path.abspath(path))
        if not os.path.isdir(path):
            return [_SettingsFile(path, next((name for file, name in usual if absolute.match(str(file))), ""))]
        files = [_SettingsFile(path / file, name) for file, name in usual]
        # The folder may itself be a project's .claude or the like.
        files += [_SettingsFile(path / file.name, name) for file, name in usual if file.parent.name == absolute.name]
        return [file for file in files if self._exists(file.path)]

    def user_files(self, env: Mapping[str, str]) -> list[_SettingsFile]:
        files = []
        for name, layout in self._layouts.items():
            settings = Settings(Recipe(values=self._profiles[name].launch.values), [], env, Path())
            files += [_SettingsFile(settings.path(text), name) for text in map(settings.fill, layout.user) if text]
        return [file for file in files if self._exists(file.path)]

    def check(self, files: list[_SettingsFile]) -> None:
        """These files apply together."""
        by_harness: dict[str, list[Document]] = {}
        for path, harness in files:
            identity = (os.path.realpath(path), harness)
            if identity in self._seen:
                continue
            self._seen.add(identity)
            try:
                document = self._read(path, harness)
                self.audit.files.append(str(path))
                permissions.check(document)
                servers.check(document)
                by_harness.setdefault(document.harness, []).append(document)
            except UserError as error:
                self.audit.problems.append(str(error))
            except RecursionError:
                self.audit.problems.append(f"{path} is nested too deeply.")
        for documents in by_harness.values():
            permissions.check_env_is_denied(documents)

    def _exists(self, path: Path) -> bool:
        try:
            path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            self.audit.problems.append(f"Cannot read {path}: {error.strerror}.")
            return False
        return True

    def _read(self, path: Path, harness: str) -> Document:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device might never end
            raise UserError(f"Cannot read {path}: it is not a regular file.")
        text = read_text(path)
        format: Format = "toml" if ".toml" in path.name.lower() else "json"
        if harness:
            format = self._layouts[harness].format
        data = configfiles.parse(text, format, str(path))
        harness = harness or self._guess_harness(path, data, format)
        return Document(path, text, data, harness, self._profiles[harness], self._layouts[harness], self.audit)

    def _guess_harness(self, path: Path, data: dict[str, Any], format: Format) -> str:
        scores = {}
        for name, layout in self._layouts.items():
            if layout.format == format:
                scores[name] = sum(any(select(data, mark)) for mark in layout.marks)
        if not scores or (data and not any(scores.values())):
            raise UserError(f"Cannot tell which harness {path} is for: it has neither a known name nor a known key.")
        return max(scores, key=lambda name: scores[name])
