"""Finding the files to audit, and running every check on each."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gateway.audit import formats, hooks, invisible, permissions, servers
from gateway.audit.discovery import AuditedFile, FileFinder
from gateway.audit.document import Document, select
from gateway.audit.findings import Audit
from gateway.base.errors import UserError
from gateway.base.paths import home
from gateway.harnesses.profile import load_editors, load_profiles


def scan(paths: Sequence[Path], user_env: Mapping[str, str] | None = None) -> Audit:
    """With `user_env`, the user's own files are read too."""
    auditor = _Auditor()
    for path in paths:
        auditor.check(auditor.finder.project_files(path))
    if user_env is not None:
        auditor.check(auditor.finder.user_files(user_env))
    return auditor.audit


class _Auditor:
    def __init__(self) -> None:
        self.audit = Audit()
        self._seen: set[tuple[str, str]] = set()
        self._profiles = load_profiles() | load_editors()
        try:
            # A user's profile with no [audit] leaves the audit to the built-in one that it replaces.
            self._profiles |= {name: profile for name, profile in load_profiles(home()).items() if profile.audit}
        except UserError as error:
            self.audit.skip_file(home() / "harnesses", str(error))
        self._layouts = {name: profile.audit for name, profile in self._profiles.items() if profile.audit}
        self.finder = FileFinder(self._profiles, self.audit)

    def check(self, files: list[AuditedFile]) -> None:
        """These files apply together."""
        by_harness: dict[str, list[Document]] = {}
        for file in self._unseen(files):
            try:
                document = self._read(file)
                if file.plugin:
                    files += self.finder.follow_pointers(document, file.plugin)
                self._check_document(document)
            except UserError as error:
                self.audit.skip_file(file.path, str(error))
            except RecursionError:
                self.audit.skip_file(file.path, f"{file.path} is nested too deeply.")
            else:
                if file.role == "settings" and not file.plugin:
                    by_harness.setdefault(document.harness, []).append(document)
        for documents in by_harness.values():
            permissions.check_env_is_denied(documents)

    def _unseen(self, files: list[AuditedFile]) -> Iterator[AuditedFile]:
        """Several harnesses read the same instructions, and checking a skill includes checking it as instructions."""
        for file in files:
            path = os.path.realpath(file.path)
            reading = file.harness if file.role == "settings" else file.role
            if (path, reading) in self._seen:
                continue
            self._seen.add((path, reading))
            if file.role == "skill":
                self._seen.add((path, "instructions"))
            yield file

    def _check_document(self, document: Document) -> None:
        self.audit.note_read(document.path)
        if document.role in ("skill", "instructions"):
            invisible.check(document)
        permissions.check(document)
        servers.check(document)
        hooks.check(document)

    def _read(self, file: AuditedFile) -> Document:
        path = file.path
        if file.role == "program":
            raise UserError(f"{path} is a program that the harness loads. The audit cannot judge it.")
        usual = self._layouts[file.harness].format if file.harness else "json"
        format = formats.format_of(path, file.role, usual)
        parsed = formats.read(path, format)
        harness = file.harness or self._guess_harness(path, parsed.data, format)
        profile = self._profiles[harness]
        layout = self._layouts[harness]
        # A fork has its parent's tools, and a skill may have been written for any harness.
        tools = [spec for other in (profile, *self._profiles.values()) for spec in other.tools]
        document = Document(
            path, parsed.text, parsed.data, harness, profile, layout, self.audit, file.role, format, tools, parsed.lines
        )
        if any(path.match(name) for name in layout.servers.bare_in):
            document.role = "servers"
        for key, why in parsed.skipped:
            document.skip(key, why)
        for name, beneath in layout.layers.items():
            if path.match(name) and os.path.isfile(path.with_name(beneath)):
                document = replace(document, inherited=self._inherited(path.with_name(beneath), format))
        return document

    def _inherited(self, path: Path, format: formats.FileFormat) -> dict[str, Any]:
        try:
            return formats.read(path, format).data
        except UserError as error:
            self.audit.skip_file(path, str(error))
            return {}

    def _guess_harness(self, path: Path, data: dict[str, Any], format: str) -> str:
        scores = {}
        for name, layout in self._layouts.items():
            if layout.format == format or format in ("toml", "calls"):
                marks = layout.marks if layout.format == format else layout.rules.records.at
                scores[name] = sum(any(select(data, mark)) for mark in marks)
        if not scores or (data and not any(scores.values())):
            raise UserError(f"Cannot tell which harness {path} is for: it has neither a known name nor a known key.")
        return max(scores, key=lambda name: scores[name])
