"""The settings of a harness that lower its bill. Each is text for its settings file, with $names to fill in."""

from string import Template

from pydantic import Field

from gateway.base.userfiles import Strict
from gateway.wire.jsonio import compact

CHARACTERS_PER_TOKEN = 4  # as harnesses reckon, whether their limit is in tokens or in characters


class CompactionLever(Strict):
    setting: str = ""  # $tokens, $model
    margin: int = Field(default=0, ge=0)  # it compacts this far below $tokens
    least: int = Field(default=0, ge=0)  # the lowest $tokens that it accepts
    counts_pending: bool = True  # results that it has yet to send count towards the limit
    reads_cache: bool = True  # its summary call begins as the conversation does


class CapLever(Strict):
    tools: list[str] = Field(default=["*"])  # globs
    setting: str  # $tokens, $characters
    preview: int | None = Field(default=None, ge=0)  # characters that it keeps of a longer result, if not the limit
    notice: int = Field(default=0, ge=0)  # tokens in which it says that it cut one


class Repeated(Strict):
    """A setting with an entry for each of some names."""

    setting: str = "$entries"
    entry: str  # $name
    separator: str = ", "

    def text(self, names: list[str]) -> str:
        entries = self.separator.join(fill(self.entry, name=name) for name in names)
        return Template(self.setting).safe_substitute(entries=entries)


class Levers(Strict):
    file: str = ""  # where the settings go
    core_tools: list[str] = Field(default=[])  # never advised away, like those that run commands or touch files
    core_skills: list[str] = Field(default=[])  # likewise
    fresh: str = ""  # the command that starts a new conversation
    long_cache: str = ""
    short_cache: str = ""
    compaction: CompactionLever = CompactionLever()
    caps: list[CapLever] = Field(default=[])
    servers_off: Repeated | None = None
    tools_off: Repeated | None = None
    skills_off: Repeated | None = None


def fill(template: str, **values: str | int) -> str:
    """Texts are escaped for a quoted string of JSON or TOML."""
    escaped = {key: compact(value)[1:-1] if isinstance(value, str) else value for key, value in values.items()}
    return Template(template).safe_substitute(escaped)
