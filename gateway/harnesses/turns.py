"""The `[turns]` table of a profile: how to give a harness several turns of one conversation, unattended."""

from collections.abc import Mapping, Sequence
from string import Template

from pydantic import Field

from gateway.base.userfiles import Strict


class Setup(Strict):
    """Texts may use $turn, $session (a fresh UUID), $home, $work, $bin and, if scripted, $url and $key."""

    arguments: list[str] = Field(default=[])  # after the user's command, on every turn
    env: dict[str, str] = Field(default={})
    files: dict[str, str] = Field(default={})  # under the trial's home


class ScriptTool(Strict):
    name: str
    arguments: dict[str, str]


class ScriptTools(Strict):
    """The harness's own tools, for a scripted model. What is not named here is done in the shell."""

    read: ScriptTool | None = None  # with $path
    write: ScriptTool | None = None  # with $path and $text
    fetch: ScriptTool | None = None  # with $url; only one that reaches the simulated web
    mcp: str = ""  # the name of service $name's $tool
    load: ScriptTool | None = None  # loads the schema of a deferred $tool
    reads_first: bool = False  # it writes over no file that it has not read


class Turns(Setup):
    before: list[str] = Field(default=[])  # right after the program, such as a subcommand, unless the user gave it
    first: list[str] = Field(default=["$turn"])
    next: list[str] = Field(default=["$turn"])
    # For a harness that cannot resume but asks for more: one process, given this on stdin for each later turn.
    typed: str | None = None
    typed_last: str = ""
    closing: str = ""  # the command that ends a turn, where the prompt spells it out and a plain answer will not do
    variables: list[str] = Field(default=[])  # globs of the user's variables that reach its real model
    scripted: Setup = Setup()  # added when the model is scripted
    mcp: Setup = Setup()  # added to offer the services over MCP; $servers is every `mcp_entry`, joined by commas
    mcp_entry: str = ""  # with $name and $address
    mcp_arguments: list[str] = Field(default=[])  # the same, repeated for each service
    mcp_stdio_entry: str = ""  # in place of `mcp_entry` for a server over stdio, with $name and $command
    tools: ScriptTools = ScriptTools()

    def offer(self, addresses: Mapping[str, str], commands: Mapping[str, str]) -> tuple[Setup, str]:
        """What gives the harness these MCP servers, and the value of $servers. Those in `commands` run over stdio."""
        servers = [{"name": name, "address": address} for name, address in addresses.items()]
        arguments = [*self.mcp.arguments, *(fill(word, server) for server in servers for word in self.mcp_arguments)]
        entries = {server["name"]: fill(self.mcp_entry, server) for server in servers}
        for name, command in commands.items():
            if self.mcp_stdio_entry and name in entries:
                entries[name] = fill(self.mcp_stdio_entry, {"name": name, "command": command})
        return self.mcp.model_copy(update={"arguments": arguments}), ",".join(entries.values())

    def commands(
        self, command: Sequence[str], setups: Sequence[Setup], turns: Sequence[str], values: Mapping[str, str]
    ) -> list[tuple[list[str], str]]:
        """Each process to run, with its stdin."""
        before = [] if self.before and self.before[0] in command[1:] else self.before
        # Some parsers refuse a switch that is given twice.
        given = {word for word in command[1:] if word.startswith("--")}
        shared = [word for setup in setups for word in setup.arguments if word not in given]

        def words(own: list[str], turn: str) -> list[str]:
            filled = [fill(word, {**values, "turn": turn}) for word in (*shared, *own)]
            return [command[0], *before, *command[1:], *filled]

        if self.typed is None:
            return [(words(self.next if index else self.first, turn), "") for index, turn in enumerate(turns)]
        typed = "".join(fill(self.typed, {"turn": " ".join(turn.split())}) for turn in turns[1:])
        return [(words(self.first, turns[0]), typed + self.typed_last)]


def fill(text: str, values: Mapping[str, str]) -> str:
    return Template(text).safe_substitute(values)
