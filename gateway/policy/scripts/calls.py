"""What reading a script yields."""

from dataclasses import dataclass, field

from gateway.wire.jsonio import Json

MAX_CALLS = 500
MAX_TEXT = 2_000_000  # a script can double a string on every line


@dataclass
class ScriptCalls:
    """The tool calls in a script, and the reasons why there may be others."""

    made: dict[str, tuple[str, Json]] = field(default_factory=dict)  # UNRESOLVED stands for what is computed
    doubts: dict[str, None] = field(default_factory=dict)

    def add(self, tool: str, arguments: Json) -> None:
        if len(self.made) < MAX_CALLS:
            self.made[repr((tool, arguments))] = tool, arguments
        else:
            self.doubt("the script makes too many calls to follow")

    def doubt(self, why: str) -> None:
        self.doubts[why] = None
