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


class Switch(Strict):
    """Settings that are dangerous when a table has all of them."""

    check: Literal["bypass", "broad"] = "bypass"
    within: list[str]
    when: dict[str, bool | str]
    unless: str = ""
    inherits: bool = False  # from the top of the file
    message: str
    fix: str


class RuleSyntax(Strict):
    """How the harness writes what it may do without asking."""

    allow: list[str] = Field(default=[])  # lists of Tool(argument)
    deny: list[str] = Field(default=[])
    tables: list[str] = Field(default=[])  # tool -> verdict, or tool -> argument -> verdict; the last match wins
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


class AuditLayout(Strict):
    format: Literal["json", "toml"] = "json"
    project: list[str] = Field(default=[])
    user: list[Value] = Field(default=[])  # templates, as in [launch]
    marks: list[str] = Field(default=[])  # keys that identify a file with an unusual name
    reference: str = "${NAME}"  # how to name a variable
    values: list[str] = Field(default=[])  # tables besides servers that may hold credentials
    endpoints: list[str] = Field(default=[])
    servers: ServerKeys = ServerKeys()
    switches: list[Switch] = Field(default=[])
    rules: RuleSyntax = RuleSyntax()
