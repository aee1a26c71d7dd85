"""Finding the files that the profiles name. A folder that cannot be listed is reported, which `Path.glob` omits."""

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from gateway.audit.document import Document, FileRole, Key
from gateway.audit.findings import Audit
from gateway.harnesses.audit import AuditLayout, FilePlaces
from gateway.harnesses.profile import Profile
from gateway.harnesses.recipe import Recipe
from gateway.harnesses.settings import Settings

_DEPENDENCIES = {"node_modules", "site-packages", "venv", "__pycache__"}
_SKILL = "SKILL.md"
_PROSE = (".md", ".mdc", ".markdown")


class AuditedFile(NamedTuple):
    path: Path
    harness: str  # empty where the path does not tell
    role: FileRole = "settings"
    plugin: Path | None = None  # the folder of the plugin that it belongs to


def _places(layout: AuditLayout) -> dict[FileRole, FilePlaces | AuditLayout]:
    return {"settings": layout, "skill": layout.skills, "instructions": layout.instructions, "program": layout.programs}


class FileFinder:
    def __init__(self, profiles: Mapping[str, Profile], audit: Audit) -> None:
        self._profiles = profiles
        self._layouts = {name: profile.audit for name, profile in profiles.items() if profile.audit}
        self._audit = audit
        self._listings: dict[Path, list[os.DirEntry[str]]] = {}

    def project_files(self, path: Path) -> list[AuditedFile]:
        if not os.path.isdir(path):
            return [self._single_file(path)]
        files = []
        own_name = Path(os.path.abspath(path)).name
        for harness, layout in self._layouts.items():
            for role, places in _places(layout).items():
                # The folder may itself be a project's .claude or the like.
                inner = [name.partition("/")[2] for name in places.project if _starts_in(name, own_name)]
                for pattern in places.project + inner:
                    files += [AuditedFile(file, harness, role) for file in self._glob(path, pattern)]
            if layout.plugins.manifest:
                for manifest in self._glob(path, f"**/{layout.plugins.manifest}"):
                    files += self._plugin_files(manifest.parent, harness)
        return files + self._beside_skills(files)

    def user_files(self, env: Mapping[str, str]) -> list[AuditedFile]:
        files = []
        for harness, layout in self._layouts.items():
            settings = Settings(Recipe(values=self._profiles[harness].launch.values), [], env, Path())
            for role, places in _places(layout).items():
                files += [AuditedFile(file, harness, role) for file in self._filled(settings, places.user)]
            for folder in self._filled(settings, layout.plugins.user):
                files += self._plugin_files(folder, harness)
        return files + self._beside_skills(files)

    def follow_pointers(self, document: Document, plugin: Path) -> list[AuditedFile]:
        """The files that a manifest names. Their paths are taken out of it, leaving what it says inline."""
        files = self._pointed_to(document, (), document.data, plugin)
        catalogue = document.layout.plugins.catalogue
        for key, entry in document.each([f"{catalogue}.[]"] if catalogue else [], dict):
            source = entry.get("source")
            if isinstance(source, str) and self._is_inside(document, (*key, "source"), plugin, source):
                files += self._plugin_files(plugin / source, document.harness)
                files += self._pointed_to(document, key, entry, plugin / source)
            for name in document.layout.plugins.pointers:
                if isinstance(entry.get(name), dict):
                    document.skip((*key, name), "is written inline in a catalogue")
        return files + self._beside_skills(files)

    def _pointed_to(self, document: Document, key: Key, manifest: dict[str, Any], plugin: Path) -> list[AuditedFile]:
        files = []
        for name, role in document.layout.plugins.pointers.items():
            if not isinstance(manifest.get(name), str | list):
                continue
            value = manifest.pop(name)
            paths = [((*key, name), value)] if isinstance(value, str) else document.texts((*key, name), value)
            for at, text in paths:
                if self._is_inside(document, at, plugin, text):
                    pages = self._skills_in(plugin / text) if os.path.isdir(plugin / text) else [plugin / text]
                    files += [AuditedFile(path, document.harness, role, plugin) for path in pages]
        return files

    def _is_inside(self, document: Document, key: Key, plugin: Path, text: str) -> bool:
        inside = Path(os.path.abspath(plugin / text)).is_relative_to(os.path.abspath(plugin))
        if inside and os.path.exists(plugin / text):
            return True
        document.skip(key, "names nothing in the plugin's folder")
        return False

    def _single_file(self, path: Path) -> AuditedFile:
        absolute = Path(os.path.abspath(path))
        for harness, layout in self._layouts.items():
            manifest = layout.plugins.manifest
            if manifest and manifest in (absolute.name, absolute.parent.name):
                folder = absolute.parent if manifest == absolute.name else absolute.parent.parent
                return AuditedFile(path, harness, "settings", folder)
            for role, places in _places(layout).items():
                spellings = [text for name in places.project for text in (name, name.replace("**/", ""))]
                if any(absolute.match(text) for text in spellings):
                    return AuditedFile(path, harness, role)
        if path.suffix.lower() in _PROSE:
            reader = next((name for name, layout in self._layouts.items() if layout.skills.inline), "")
            return AuditedFile(path, reader, "skill")
        return AuditedFile(path, "")

    def _plugin_files(self, folder: Path, harness: str) -> list[AuditedFile]:
        plugins = self._layouts[harness].plugins
        settings = [path for pattern in plugins.settings for path in self._glob(folder, pattern)]
        files = [AuditedFile(path, harness, "settings", folder) for path in settings]
        for name, role in plugins.pointers.items():
            if role == "skill":  # a folder of the same name is read without being named
                files += [AuditedFile(path, harness, role) for path in self._skills_in(folder / name)]
        return files

    def _skills_in(self, folder: Path) -> list[Path]:
        skills = [*self._glob(folder, _SKILL), *self._glob(folder, f"*/**/{_SKILL}")]
        return skills or [*self._glob(folder, "**/*.md"), *self._glob(folder, "**/*.toml")]

    def _beside_skills(self, files: list[AuditedFile]) -> list[AuditedFile]:
        """A skill sends the model to the other pages in its folder."""
        skills = [file for file in files if file.path.name == _SKILL]
        return [
            AuditedFile(page, skill.harness, "instructions")
            for skill in skills
            for page in self._glob(skill.path.parent, "**/*.md")
        ]

    def _filled(self, settings: Settings, templates: Sequence[str | list[str]]) -> Iterator[Path]:
        for text in filter(None, map(settings.fill, templates)):
            path = settings.path(text)
            # Brackets in the name of a folder that exists are not a pattern.
            start = next((folder for folder in path.parents if os.path.isdir(folder)), Path())
            yield from self._glob(start, str(path.relative_to(start)))

    def _glob(self, folder: Path, pattern: str) -> Iterator[Path]:
        """`**` enters neither hidden folders, dependencies nor links."""
        step, _, rest = pattern.partition("/")
        if step == "**":
            yield from self._glob(folder, rest)
            for entry in self._list(folder):
                if entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _DEPENDENCIES:
                    yield from self._glob(folder / entry.name, pattern)
            return
        if any(mark in step for mark in "*?["):
            paths = [folder / entry.name for entry in self._list(folder) if fnmatchcase(entry.name, step)]
        else:
            paths = [folder / step] if self._exists(folder / step) else []
        for path in paths:
            yield from self._glob(path, rest) if rest else [path]

    def _exists(self, path: Path) -> bool:
        try:
            path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            self._audit.skip_file(path.parent, f"Cannot read {path.parent}: {error.strerror}.")
            return False
        return True

    def _list(self, folder: Path) -> list[os.DirEntry[str]]:
        if folder not in self._listings:
            self._listings[folder] = []
            try:
                self._listings[folder] = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                self._audit.skip_file(folder, f"Cannot read {folder}: {error.strerror}.")
        return self._listings[folder]


def _starts_in(pattern: str, folder_name: str) -> bool:
    return pattern.startswith(".") and "/" in pattern and fnmatchcase(folder_name, pattern.partition("/")[0])
