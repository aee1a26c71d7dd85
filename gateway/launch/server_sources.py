"""Find the MCP servers that a harness's settings and plugins define."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gateway.base.errors import UserError
from gateway.harnesses import configfiles
from gateway.harnesses.configfiles import Table
from gateway.harnesses.recipe import ServerPlugins, ServerSource
from gateway.harnesses.settings import Settings


@dataclass(frozen=True)
class DefinedServer:
    key: str  # the harness's name for it
    entry: Table
    source: ServerSource
    plugin: dict[str, str] = field(default_factory=dict)  # the placeholders of the plugin that brings it

    @property
    def name(self) -> str:
        """The gateway's name for it. A plugin's server is spelled as in its tools' names."""
        return re.sub(r"[^\w-]", "_", self.key, flags=re.ASCII) if self.plugin else self.key


def defined_servers(source: ServerSource, settings: Settings, notes: list[str]) -> Iterator[DefinedServer]:
    """Raises UserError if a file of settings cannot be read. A plugin that cannot be is only added to `notes`."""
    if not settings.holds(source):
        return
    if source.plugins:
        for plugin in _plugins(source.plugins, settings):
            try:
                yield from list(_of_plugin(source, source.plugins, plugin, settings))
            except UserError as error:
                notes.append(f"{error} The MCP servers of the plugin {plugin['id']} were not routed.")
        return
    documents = [settings.data]
    if source.file or source.flag:
        documents = [settings.load(file, source.format) for file in settings.sources(source)]
    for document in documents:
        for key, entry in _entries(configfiles.get(document, settings.steps(source.table))):
            yield DefinedServer(key, entry, source)


def _entries(table: object) -> Iterator[tuple[str, Table]]:
    if isinstance(table, dict):
        yield from ((str(key), entry) for key, entry in table.items() if isinstance(entry, dict))


def _plugins(layout: ServerPlugins, settings: Settings) -> Iterator[dict[str, str]]:
    installed = configfiles.get(settings.data, settings.steps(layout.each))
    for id_ in installed if isinstance(installed, dict) else ():
        if folder := settings.fill(layout.folder, id=id_):
            yield {"id": id_, "folder": folder, "market": id_.partition("@")[2]}


def _of_plugin(
    source: ServerSource, layout: ServerPlugins, plugin: dict[str, str], settings: Settings
) -> Iterator[DefinedServer]:
    folder = settings.path(plugin["folder"])
    if any(settings.holds(off, **plugin) for off in source.off):
        return
    manifest = configfiles.read(folder / layout.manifest, source.format)
    plugin = plugin | {"plugin": str(manifest.get("name") or plugin["id"].partition("@")[0])}
    variables = {name: str(settings.path(settings.fill(value, **plugin))) for name, value in layout.variables.items()}
    servers_key = settings.fill(source.table)
    declared = manifest.get(servers_key)
    for part in [settings.fill(source.file), *(declared if isinstance(declared, list) else [declared])]:
        table = part
        if isinstance(part, str) and part.endswith(".json") and ".." not in part and not part.startswith("/"):
            document = configfiles.read(folder / part, source.format)
            table = document.get(servers_key, document)
        for key, entry in _entries(table):
            filled = _filled(entry, variables)
            if "command" in filled and isinstance(own := filled.get("env", {}), dict):
                filled["env"] = variables | own
            yield DefinedServer(settings.fill(layout.name, key=key, **plugin), filled, source, plugin)


def _filled(setting: Any, variables: dict[str, str]) -> Any:
    if isinstance(setting, dict):
        return {key: _filled(value, variables) for key, value in setting.items()}
    if isinstance(setting, list):
        return [_filled(value, variables) for value in setting]
    if isinstance(setting, str):
        return re.sub(r"\$\{(\w+)\}", lambda reference: variables.get(reference[1], reference[0]), setting)
    return setting
