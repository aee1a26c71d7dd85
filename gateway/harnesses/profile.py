"""The profile format, and loading the built-in profiles with the user's."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from pydantic import Field, field_validator

from gateway.base.errors import UserError, suggestion
from gateway.base.userfiles import Strict, TomlFile
from gateway.harnesses.audit import AuditLayout
from gateway.harnesses.command import program_at, program_name
from gateway.harnesses.history.layout import HistoryLayout
from gateway.harnesses.levers import Levers
from gateway.harnesses.recipe import Recipe
from gateway.harnesses.turns import Turns
from gateway.meter.dialect import Dialect, Pattern
from gateway.policy.tools import Toolbox
from gateway.policy.toolspec import ToolSpec

GENERIC = "generic"  # for clients that no profile recognises


class Condition(Strict):
    """Holds when everything that it states holds."""

    headers: dict[str, Pattern] = Field(default={})
    system: Pattern | None = None  # searched in the start of each system block
    user: Pattern | None = None  # searched in the start of the first user block
    last_user: Pattern | None = None  # likewise, the last
    before_last_user: Pattern | None = None  # likewise, a user block that comes directly before the last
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
    prefix: str = ""  # what it puts before an id on some calls, and is no part of it


class Profile(Strict):
    title: str
    setup: str = ""  # the line to paste; {url} is the base URL
    ignores: list[str] = Field(default=[])  # base-URL variables that people expect it to honour
    ca_variables: list[str] = Field(default=[])  # its own variables that name a file of certificate authorities
    recognise: list[Condition] = Field(default=[])  # any one suffices
    disguises: list[Condition] = Field(default=[])  # the same, where it gives another's name; these are tried first
    ids: Ids = Ids()
    side_calls: list[SideCall] = Field(default=[])
    turns: Turns = Turns()
    prompt: Dialect = Dialect()
    levers: Levers = Levers()
    launch: Recipe = Recipe()
    audit: AuditLayout | None = None
    history: HistoryLayout | None = None
    tools: list[ToolSpec] = Field(default=[])
    # A function that a free-form tool's description declares -> the script that runs $command through it.
    script_shells: dict[str, str] = Field(default={})
    repairs_names: bool = False  # it runs the tool whose name is closest to an unknown one
    stop_status: int = Field(default=403, ge=400, le=599)  # the status that ends its retries
    workspace: list[Pattern] = Field(default=[])  # searched in its system text and first user message
    branch: list[Pattern] = Field(default=[])  # likewise, for its git branch
    status: dict[str, str] = Field(default={})  # a figure of the status line -> its dotted path in the harness's JSON

    @field_validator("branch")
    @classmethod
    def _name_the_branch(cls, patterns: list[Pattern]) -> list[Pattern]:
        if any("branch" not in pattern.groupindex for pattern in patterns):
            raise ValueError("each pattern needs a group (?P<branch>...)")
        return patterns

    @field_validator("workspace")
    @classmethod
    def _name_the_path(cls, patterns: list[Pattern]) -> list[Pattern]:
        if any("path" not in pattern.groupindex for pattern in patterns):
            raise ValueError("each pattern needs a group (?P<path>...)")
        return patterns


def load_profiles(home: Path | None = None) -> dict[str, Profile]:
    """By name. A file in HOME/harnesses adds a harness, or replaces the built-in one of the same name."""
    folders = [*([home / "harnesses"] if home else []), Path(__file__).with_name("profiles")]
    profiles: dict[str, Profile] = {}
    for path in (path for folder in folders for path in sorted(folder.glob("*.toml"))):
        if path.stem not in profiles:
            profiles[path.stem] = _parsed(TomlFile.read(path))
    return profiles


def load_editors() -> dict[str, Profile]:
    """Profiles of programs that are only audited, and never launched or recognised."""
    paths = sorted(Path(__file__).with_name("editors").glob("*.toml"))
    return {path.stem: _parsed(TomlFile.read(path)) for path in paths}


@lru_cache(maxsize=64)  # an experiment starts a gateway for each trial
def _parsed(file: TomlFile) -> Profile:
    return file.load(Profile)


def profile_for(profiles: Mapping[str, Profile], command: Sequence[str]) -> str:
    """The name of the profile whose harness a command starts."""
    program = program_name(command[program_at(command)]) if command else ""
    for name, profile in profiles.items():
        if program == name or program in profile.launch.programs:
            return name
    return GENERIC


def named_profile(profiles: Mapping[str, Profile], word: str) -> str:
    """A profile's name, from that name or from the harness's command."""
    if word in profiles:
        return word
    name = profile_for(profiles, [word])
    if name == GENERIC:
        raise UserError(f"No harness {word!r}.{suggestion(word, profiles)} Known: {', '.join(profiles)}.")
    return name


def ca_variables(profiles: Mapping[str, Profile]) -> list[str]:
    """Those of every harness, since one may start another."""
    return [name for profile in profiles.values() for name in profile.ca_variables]


def script_shells(profiles: Mapping[str, Profile]) -> dict[str, str]:
    """Those of every harness, so that a harness need not be recognised. The user's win."""
    return dict(ChainMap(*(profile.script_shells for profile in profiles.values())))


def toolbox(profiles: Mapping[str, Profile]) -> Toolbox:
    every = profiles.values()
    return Toolbox(
        [spec for profile in every for spec in profile.tools],
        [pattern for profile in every for pattern in profile.prompt.mcp_tools],
        [name for profile in every if profile.repairs_names for spec in profile.tools for name in spec.names],
    )
