"""What a policy says of one MCP server. Where several tables name it, the strictest holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.policy.format import McpServer
from gateway.policy.globs import word_matches


@dataclass(frozen=True)
class ServerRules:
    tables: Sequence[McpServer]

    def offers(self, tool: str) -> bool:
        def among(globs: list[str]) -> bool:
            return any(word_matches(glob.lower(), tool.lower()) for glob in globs)

        return all(
            (table.allow_tools is None or among(table.allow_tools)) and not among(table.hide_tools or [])
            for table in self.tables
        )

    @property
    def max_result_tokens(self) -> int | None:
        return min((table.max_result_tokens for table in self.tables if table.max_result_tokens), default=None)

    @property
    def holds_changes(self) -> bool:
        return any(table.on_change == "hold" for table in self.tables)

    @property
    def cleans_env(self) -> bool:
        return any(table.clean_env or table.pass_env is not None for table in self.tables)

    @property
    def pass_env(self) -> list[str]:
        return [glob for table in self.tables for glob in table.pass_env or ()]

    @property
    def changes_answers(self) -> bool:
        """Whether these rules hide tools, hold back changed ones or cut results."""
        hides = any(table.allow_tools is not None or table.hide_tools for table in self.tables)
        return hides or self.holds_changes or self.max_result_tokens is not None
