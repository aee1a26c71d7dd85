"""Where each harness keeps its settings, and under which keys. Keys are dotted, and each step is a glob."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from gateway.base.paths import expanded
from gateway.base.userfiles import Strict, TomlFile


class Servers(Strict):
    at: list[str]  # tables of servers by name
    urls: list[str] = Field(default=["url"])
    tables: list[str] = Field(default=["env", "headers"])
    tools: str = ""  # a server's allow-list, where the harness has one


class Switch(Strict):
    """Settings that are dangerous when a table has all of them."""

    check: str = "bypass"
    within: list[str]
    when: dict[str, bool | str]
    unless: str = ""
    inherits: bool = False  # from the top of the file
    message: str
    fix: str


class Rules(Strict):
    allow: list[str] = Field(default=[])  # lists of Tool(argument)
    deny: list[str] = Field(default=[])
    tables: list[str] = Field(default=[])  # tool -> verdict, or tool -> argument -> verdict; the last match wins
    shell: list[str] = Field(default=[])
    fetch: list[str] = Field(default=[])
    read: str = ""  # the tool that a rule can keep from .env
    deny_env: str = ""
    no_rules_in: list[str] = Field(default=[])  # files that cannot hold a deny rule
    prefixes: bool = False  # a command stands for every command that begins with it
    whole_server: str = "(?!)"
    mcp_name: str = "{tool}"
    covers: dict[str, list[str]] = Field(default={})  # the other tools that a rule's name stands for
    not_tools: list[str] = Field(default=[])


class Layout(Strict):
    format: Literal["json", "toml"] = "json"
    project: list[str]
    user: list[list[str]]  # of each list, the first whose variable is set
    marks: list[str]  # keys that identify a file with an unusual name
    reference: str  # how to name a variable
    values: list[str] = Field(default=[])  # tables besides servers that may hold credentials
    endpoints: list[str] = Field(default=[])
    servers: Servers
    switches: list[Switch] = Field(default=[])
    rules: Rules = Rules()

    def user_files(self, env: Mapping[str, str]) -> list[Path]:
        files = []
        for choices in self.user:
            for choice in choices:
                variable = re.match(r"\$(\w+)", choice)
                if not variable or env.get(variable[1]):
                    name = env[variable[1]] + choice[variable.end() :] if variable else choice
                    files.append(expanded(name))
                    break
        return files


def load_layouts() -> dict[str, Layout]:
    """By the name of the harness's profile."""
    files = sorted(Path(__file__).with_name("layouts").glob("*.toml"))
    return {path.stem: TomlFile.read(path).load(Layout) for path in files}
