"""The `[audit]` table of a profile: which settings to check. Keys are dotted, and each step is a glob."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from gateway.base.userfiles import Strict
from gateway.harnesses.recipe import Value
from gateway.meter.dialect import Pattern


class ServerKeys(Strict):
    at: list[str] = Field(default=[])  # tables of MCP servers by name
    tables: list[str] = Field(default=["env", "headers"])  # a server's keys that must be tables
    tools: str = ""  # a server's allow-list, where the harness has one
    not_mcp: str | None = None  # a key that marks a server of another protocol
    bare_in: list[str] = Field(default=[])  # files that hold only servers, perhaps at their top level


class Switch(Strict):
    """Settings that are dangerous when a table has all of them."""

    check: Literal["bypass", "broad"] = "bypass"
    within: list[str]
    when: dict[str, bool | str]
    unless: str = ""
    inherits: bool = False  # from the top of the file
    message: str
    fix: str


class RuleRecords(Strict):
    """Rules that are written as a list of tables, and what each key of such a table is called."""

    at: list[str] = Field(default=[])
    verdict: str = "decision"
    tool: str = ""
    server: str = ""
    prefix: str = ""  # the start of a command
    words: str = ""  # the same as a list, in which a list gives alternatives
    regex: str = ""  # matched at the start of a command
    arguments: str = ""  # searched in the arguments as JSON
    priority: str = ""
    conditions: list[str] = Field(default=[])  # with one of these, a rule covers only some calls
    defaults: dict[str, str] = Field(default={})
    ignored_with: dict[str, list[str]] = Field(default={})


class RuleSyntax(Strict):
    """How the harness writes what it may do without asking."""

    allow: list[str] = Field(default=[])  # lists of Tool(argument)
    deny: list[str] = Field(default=[])
    tables: list[str] = Field(default=[])  # tool -> verdict, or tool -> argument -> verdict; the last match wins
    records: RuleRecords = RuleRecords()
    approved: list[str] = Field(default=[])  # tables of a command's start, or /regex/, -> whether it may run
    read: str = ""  # the tool that a rule can keep from .env
    deny_env: str = ""  # how to write that rule
    no_rules_in: list[str] = Field(default=[])  # files that cannot hold a deny rule
    prefixes: bool = False  # a command stands for every command that begins with it
    whole_server: Pattern | None = None  # a name that stands for every tool of a server
    mcp_name: str = "{tool}"  # what it calls a server's tool
    covers: dict[str, list[str]] = Field(default={})  # the other tools that a rule's name stands for
    not_tools: list[str] = Field(default=[])

    @model_validator(mode="after")
    def _check_usable(self) -> Self:
        if self.read and not (self.deny or self.tables):
            raise ValueError("`read` needs `deny` or `tables`, where a rule about it would stand")
        if re.search("[{}]", self.mcp_name.replace("{server}", "").replace("{tool}", "")):
            raise ValueError("`mcp_name` may use only {server} and {tool}")
        return self

    def is_whole_server(self, name: str) -> bool:
        return self.whole_server is not None and self.whole_server.fullmatch(name) is not None


class FilePlaces(Strict):
    project: list[str] = Field(default=[])
    user: list[Value] = Field(default=[])


class SkillPlaces(FilePlaces):
    """Skills, commands and sub-agents: instructions that have settings of their own."""

    tools: list[str] = Field(default=["allowed-tools"])
    inline: list[Pattern] = Field(default=[])  # the first group is a command that runs when the skill is loaded


class PluginLayout(Strict):
    manifest: str = ""  # the file or folder that makes its parent a plugin
    user: list[Value] = Field(default=[])  # the folders of installed plugins
    settings: list[str] = Field(default=[])
    pointers: dict[str, Literal["servers", "settings", "skill", "instructions"]] = Field(default={})  # keys of paths
    catalogue: str = ""  # a list of further manifests, each with its folder in `source`


class HookKeys(Strict):
    at: list[str] = Field(default=[])  # tables of hooks by event
    not_events: list[str] = Field(default=[])
    commands: list[str] = Field(default=[])  # other keys that hold a command
    programs: list[str] = Field(default=[])  # keys that name code for the harness to load
    folders: list[str] = Field(default=[])  # variables that name the project's or the plugin's folder


class AuditLayout(Strict):
    format: Literal["json", "toml", "yaml"] = "json"
    project: list[str] = Field(default=[])
    user: list[Value] = Field(default=[])  # templates, as in [launch]
    marks: list[str] = Field(default=[])  # keys that identify a file with an unusual name
    reference: str = "${NAME}"  # how to name a variable
    values: list[str] = Field(default=[])  # tables besides servers that may hold credentials
    endpoints: list[str] = Field(default=[])
    servers: ServerKeys = ServerKeys()
    switches: list[Switch] = Field(default=[])
    rules: RuleSyntax = RuleSyntax()
    layers: dict[str, str] = Field(default={})  # a file's name -> the file beside it whose settings it inherits
    hooks: HookKeys = HookKeys()
    plugins: PluginLayout = PluginLayout()
    skills: SkillPlaces = SkillPlaces()
    instructions: FilePlaces = FilePlaces()
    programs: FilePlaces = FilePlaces()  # code that the harness loads, and that the audit cannot judge
