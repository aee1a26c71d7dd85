"""The user's set-up of a harness as that harness would read it, and the templates that look into it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from gateway.base.errors import UserError
from gateway.base.userfiles import read_text
from gateway.harnesses import configfiles
from gateway.harnesses.command import flags, has_switch, lists
from gateway.harnesses.configfiles import Table
from gateway.harnesses.recipe import Conditional, Format, Layer, Recipe, Test, Value

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
# While a template is being filled, what came from the user must not read as a placeholder or a step of a path.
_HIDE, _SHOW = str.maketrans("{}.", "\x1c\x1d\x1e"), str.maketrans("\x1c\x1d\x1e", "{}.")
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}|\{env:(\w+)\}")


class Settings:
    def __init__(self, recipe: Recipe, command: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        self.command = command
        self.cwd = cwd
        self.home = env.get("HOME") or os.path.expanduser("~")
        self.variables = dict(env)  # with those that the harness loads from files
        self.pinned: dict[str, Path] = {}  # variables that a file sets whatever the environment says
        self.data: Table = {}
        self.files: list[Path] = []  # those that were looked for
        self.problems: list[str] = []
        self.values: dict[str, str] = {}
        for name, value in recipe.values.items():
            self.values[name] = self.fill(value)
        for layer in recipe.config:
            try:
                if self.holds(layer):
                    self.add(layer)
            except UserError as error:
                self.problems.append(f"{error} Any base URL in it was not followed.")

    def fill(self, value: Value, **local: str) -> str:
        """Empty if no alternative has all its values."""
        return self._fill(value, local).translate(_SHOW)

    def steps(self, value: Value, **local: str) -> list[str]:
        """A dotted path into the settings."""
        return [step.translate(_SHOW) for step in self._fill(value, local).split(".") if step]

    def holds(self, item: Conditional, **local: str) -> bool:
        def passes(test: Test) -> bool:
            found = self.fill(test.value, **local)
            return bool(found and (test.matches is None or re.search(test.matches, found)))

        return all(map(passes, item.when)) and not any(map(passes, item.unless))

    def path(self, text: str) -> Path:
        return self.cwd / (self.home + text[1:] if text == "~" or text.startswith("~/") else text)

    def load(self, source: str, format: Format, include: str = "") -> Table:
        """From a file, or from JSON given in its place."""
        if source.lstrip().startswith("{"):
            return configfiles.parse(source, format, "The text given as settings")
        if not source:
            return {}
        self.files.append(self.path(source))
        return configfiles.read(self.path(source), format, include)

    def expand(self, text: str, keep_unset: bool = False) -> str:
        """Resolve a setting's references to variables."""

        def value(reference: re.Match[str]) -> str:
            unset = reference[2]
            if unset is None:
                unset = reference[0] if keep_unset else ""
            return self.variables.get(reference[1] or reference[3], unset)

        return _REFERENCE.sub(value, text)

    def _fill(self, value: Value, local: Mapping[str, str]) -> str:
        for text in [value] if isinstance(value, str) else value:
            while found := _PLACEHOLDER.search(text):
                filling = self._look_up(found[1], local)
                text = text[: found.start()] + filling.translate(_HIDE) + text[found.end() :] if filling else ""
            if text:
                return text
        return ""

    def _look_up(self, placeholder: str, local: Mapping[str, str]) -> str:
        kind, _, name = placeholder.partition(":")
        if kind == "env":
            return self.variables.get(name.translate(_SHOW), "")
        if kind == "flag":
            return next((flag.value for flag in reversed(list(flags(self.command, name.split(","))))), "")
        if kind == "switch":
            return "yes" if has_switch(self.command, name.split(",")) else ""
        if kind == "listed" and name:
            *steps, item = self.steps(name)
            items = configfiles.get(self.data, steps)
            return "yes" if isinstance(items, list) and item in items else ""
        if kind == "repo" and kind not in self.values:
            return str(next((up for up in (self.cwd, *self.cwd.parents) if os.path.exists(up / ".git")), self.cwd))
        if kind == "config" and name:
            setting = configfiles.get(self.data, self.steps(name)) or ""
            return "table" if isinstance(setting, dict | list) else str(setting)
        if kind == "false" and name:
            return "yes" if configfiles.get(self.data, self.steps(name)) is False else ""
        if kind == "parent" and name:
            return str(self.path(name.translate(_SHOW)).parent)
        if kind == "file" and name:
            path = self.path(name.translate(_SHOW))
            return str(path) if os.path.isfile(path) else ""
        if kind == "slug":
            return re.sub(r"[^\w-]", "-", name, flags=re.ASCII)
        if kind == "upper":
            return re.sub(r"\W", "_", name).upper()
        if kind == "read":
            file = self._look_up(f"file:{name}", local)
            return read_text(Path(file)).strip() if file else ""
        return local.get(placeholder) or self.values.get(placeholder, "")

    def add(self, layer: Layer) -> None:
        for flag in flags(self.command, layer.assignments):
            key, _, text = flag.value.partition("=")
            try:
                value = configfiles.parse(f"value = {text}", "toml", key)["value"]
            except UserError:
                value = text.strip().strip("\"'")
            self.data = configfiles.merged(self.data, configfiles.changed({}, key.strip().split("."), value))
        if (steps := self.steps(layer.table)) and isinstance(table := configfiles.get(self.data, steps), dict):
            self.data = configfiles.merged(self.data, table)
        for source in self.sources(layer):
            data = self.load(source, layer.format, layer.include)
            if layer.format == "dotenv" and not layer.under:
                self.variables = self.variables | data if layer.override else data | self.variables
                self.pinned |= dict.fromkeys(data if layer.override else (), self.path(source))
                continue
            if isinstance(variables := data.get(layer.variables), dict):
                self.variables |= {name: str(value) for name, value in variables.items()}
            self.data = configfiles.merged(self.data, {layer.under: data} if layer.under else data)

    def sources(self, layer: Layer) -> list[str]:
        if layer.flag:
            return [flag.value for flag in lists(self.command, layer.flag)]
        if not layer.upward:
            return [self.fill(layer.file)]
        names = [self.fill(name) for name in ([layer.file] if isinstance(layer.file, str) else layer.file)]
        found: list[str] = []
        for folder in (self.cwd, *self.cwd.parents):
            found += [str(folder / name) for name in names if name and os.path.isfile(folder / name)]
            if layer.upward == "all" and os.path.exists(folder / ".git"):
                break
        return found[:1] if layer.upward == "nearest" else found[::-1]


def forwardable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    plain = "@" not in parts.netloc and not re.search(r"[\s\x00-\x1f{}]", url)
    return plain and parts.scheme in ("http", "https") and bool(parts.hostname)
