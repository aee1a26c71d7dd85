"""The profile format, and loading the built-in profiles with the user's."""

from pathlib import Path

from pydantic import Field

from gateway.base.userfiles import Strict, TomlFile
from gateway.harnesses.recipe import Recipe
from gateway.meter.dialect import Dialect, Pattern

GENERIC = "generic"  # for clients that no profile recognises


class Condition(Strict):
    """Holds when everything that it states holds."""

    headers: dict[str, Pattern] = Field(default={})
    system: Pattern | None = None  # searched in the start of each system block
    user: Pattern | None = None  # searched in the start of the first user block
    last_user: Pattern | None = None  # likewise, the last
    tools: list[str] = Field(default=[])  # all are offered
    no_tools: bool = False
    max_output: int | None = None


class SideCall(Condition):
    purpose: str
    leads: bool = False  # it comes before the first call of its task


class Ids(Strict):
    """Places to look, in order: `header:NAME`, or `body:A.B.C`, which also looks inside JSON held in a string."""

    session: list[str] = Field(default=[])
    thread: list[str] = Field(default=[])
    parent: list[str] = Field(default=[])
    subagent: list[str] = Field(default=[])  # any value here marks a sub-agent's call


class Profile(Strict):
    title: str
    setup: str = ""  # the line to paste; {url} is the base URL
    ignores: list[str] = Field(default=[])  # base-URL variables that people expect it to honour
    recognise: list[Condition] = Field(default=[])  # any one suffices
    ids: Ids = Ids()
    side_calls: list[SideCall] = Field(default=[])
    prompt: Dialect = Dialect()
    launch: Recipe = Recipe()


def load_profiles(home: Path | None = None) -> dict[str, Profile]:
    """By name. A file in HOME/harnesses adds a harness, or replaces the built-in one of the same name."""
    folders = [*([home / "harnesses"] if home else []), Path(__file__).with_name("profiles")]
    profiles: dict[str, Profile] = {}
    for path in (path for folder in folders for path in sorted(folder.glob("*.toml"))):
        if path.stem not in profiles:
            profiles[path.stem] = TomlFile.read(path).load(Profile)
    return profiles
