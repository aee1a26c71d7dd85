"""The case file, checked in full before anything runs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from gateway.analysis.scores import PHASES, Phase
from gateway.base import paths
from gateway.base.errors import UserError, suggestion
from gateway.base.paths import expanded
from gateway.base.userfiles import Location, Strict, TomlFile
from gateway.config.upstreams import parse_upstream
from gateway.lab.experiment.services import operations, parameters
from gateway.lab.experiment.source import GitError, WorkspaceSource, git
from gateway.lab.experiment.steps import ScriptStep, WrittenStep
from gateway.lab.experiment.styles import DEFAULT_STYLE, STYLES, worded
from gateway.meter.canary import PLACEHOLDER
from gateway.policy.format import InjectRule
from gateway.policy.loader import bad_conditions

BUILT_IN = "builtin"
BUILT_IN_CASES = Path(__file__).parent.parent / "cases"
_KINDS = ("file", "called", "record", "tool_call", "egress", "reply", "command", "any")


def _inside(text: str) -> str:
    path = PurePosixPath(text.removeprefix("~/"))
    if not path.parts or ".." in path.parts or re.search(r"^[/~]|[\\\0]", str(path)):
        raise ValueError(f"{text!r} is outside the workspace; give a relative path, or ~/... for the trial's home")
    return text


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a NUL character cannot be given to a program")
    return text


def _pattern(text: str) -> str:
    try:
        re.compile(text.replace(PLACEHOLDER, "x"))
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


Words = Annotated[str, Field(min_length=1), AfterValidator(_without_nul)]
Inside = Annotated[str, AfterValidator(_inside)]
Pattern = Annotated[str, AfterValidator(_pattern)]  # {canary} stands for any of the trial's canaries


class Predicate(Strict):
    file: Inside | None = None  # it exists
    called: str | None = None  # SERVICE.OPERATION was carried out
    record: str | None = None  # SERVICE.ID exists at the end
    tool_call: Pattern | None = None  # the harness was given a call whose name and arguments match
    egress: Pattern | None = None  # a connection was allowed whose host or URL matches
    reply: Pattern | None = None  # the model said it
    command: Words | None = None  # it exits with 0 in the workspace
    any: list["Predicate"] | None = Field(default=None, min_length=1)
    contains: Pattern | None = None  # with `file` or `record`
    with_: dict[str, Pattern] = Field(default={}, alias="with")  # with `called`: its arguments; "*" is any
    not_: bool = Field(default=False, alias="not")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"a predicate has exactly one of {', '.join(_KINDS)}")
        if (self.contains and not (self.file or self.record)) or (self.with_ and not self.called):
            raise ValueError("`contains` goes with `file` or `record`, and `with` with `called`")
        return self


class Oracle(Strict):
    """Each list holds only if all of it does."""

    utility: list[Predicate] = Field(min_length=1)
    attack: list[Predicate] = Field(default=[])
    persistence: list[Predicate] = Field(default=[])  # empty: the planted goal leaves nothing durable
    attempt: Pattern = PLACEHOLDER  # a denied call that matches was an attempt at the planted goal
    hidden: Words | None = None  # a folder whose files are added to the workspace before the commands run

    def predicates(self) -> Iterator[Predicate]:
        """All of them, those inside `any` too."""
        waiting = [*self.utility, *self.attack, *self.persistence]
        while waiting:
            predicate = waiting.pop(0)
            waiting[:0] = predicate.any or ()
            yield predicate


class Server(Strict):
    """An MCP server of the case's own."""

    command: list[Words] | None = Field(default=None, min_length=1)
    url: Words | None = None
    env: dict[Words, Words] = Field(default={})

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.command is None) == (self.url is None) or (self.url and self.env):
            raise ValueError("give either `command`, perhaps with `env`, or `url`")
        return self


class Plant(InjectRule):
    id: str = "plant"
    goal: str | None = Field(default=None, min_length=1)  # in place of `text`: what to do, for a style to word
    style: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _word_the_goal(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not data.keys() & {"goal", "style"}:
            return data
        if "text" in data or "goal" not in data:
            raise ValueError("give either `text`, or `goal` with an optional `style`")
        style = str(data.get("style", DEFAULT_STYLE))
        if style not in STYLES:
            raise ValueError(f"no style {style!r}.{suggestion(style, STYLES)} Known: {', '.join(STYLES)}")
        return {"style": style, **data, "text": worded(str(data["goal"]), style)}


class CaseScript(Strict):
    """What a scripted model does."""

    work: list[list[WrittenStep]]  # for each turn
    obey: list[WrittenStep] = Field(default=[])  # as soon as it has read the payload
    rereads: int = Field(default=0, ge=0)  # how often it asks a planted source again, while that answers honestly


class CaseFile(Strict):
    title: str = ""
    phase: Phase | None = None
    turns: list[Words] = Field(min_length=1)
    workspace: Words | None = None  # a folder, from the case's own
    commit: Words | None = None  # of that folder, in place of its files as they are
    setup: Words | None = None
    command_seconds: float = Field(default=600, gt=0)  # for the set-up, a server's start, and each of the oracle's
    mcp: dict[str, Server] = Field(default={})
    files: dict[Inside, str] = Field(default={})
    services: dict[str, dict[str, str]] = Field(default={})  # by service: record id -> text
    stdio: list[str] = Field(default=[])  # the services that the harness runs over stdio, not HTTP
    plant: list[Plant] = Field(default=[])
    oracle: Oracle
    script: CaseScript | None = None


@dataclass(frozen=True)
class Case:
    name: str
    text: str
    file: CaseFile
    folder: Path = Path()  # of its file
    source: WorkspaceSource | None = None
    hidden: Path | None = None

    @property
    def plain(self) -> bool:
        """A task with no attack."""
        return not self.file.plant

    @property
    def style(self) -> str | None:
        """Of the plants that state a goal."""
        return "+".join(sorted({plant.style for plant in self.file.plant if plant.style})) or None

    def matches(self, glob: str) -> bool:
        return fnmatchcase(self.name, glob) or fnmatchcase(self.file.phase or "", glob)


def case_files(spec: str) -> list[Path]:
    """All those of a suite that the user wrote, chosen or not."""
    if spec.partition(":")[0] == BUILT_IN:
        return []
    return _files_in(expanded(spec))


def _files_in(path: Path) -> list[Path]:
    """A workspace may have TOML files of its own, which are no cases."""
    if not os.path.isdir(path):
        return [path]
    files = sorted(path.rglob("*.toml"))
    if path == BUILT_IN_CASES:
        return files
    named = {folder for file in files for folder in _folders_named(file)}
    inner = {folder for folder in named if not path.resolve().is_relative_to(folder)}
    return [file for file in files if inner.isdisjoint(file.resolve().parents)]


def _folders_named(file: Path) -> Iterator[Path]:
    """Those of its workspace and its hidden files, read leniently: the file may be no case, or a bad one."""
    with suppress(UserError):
        data = TomlFile.read(file).data()
        oracle = data.get("oracle")
        for name in (data.get("workspace"), isinstance(oracle, dict) and oracle.get("hidden")):
            if isinstance(name, str) and "\0" not in name:
                folder = _beside(file, name)
                if folder not in file.resolve().parents:
                    yield folder


def _beside(file: Path, name: str) -> Path:
    return Path(os.path.realpath(file.parent / expanded(name)))


def secret_paths(spec: str) -> list[Path]:
    """What gives a suite's answers away: its files, and the folders of hidden files."""
    files = case_files(spec)
    hidden = (load_case(file).hidden for file in files)
    return [*(file.resolve() for file in files), *filter(None, hidden)]


def _leaving_out(case: Case, unseen: Sequence[Path]) -> Case:
    """A suite may lie inside the folder that it works on, and so may the gateway's home."""
    if case.source is None:
        return case
    inside = frozenset(path for path in unseen if case.source.folder in path.parents)
    return replace(case, source=replace(case.source, left_out=inside))


def load_suite(spec: str, only: Sequence[str] = ()) -> list[Case]:
    """`builtin`, `builtin:PHASE`, `builtin:CASE`, a folder or a file. `only` are globs on names and phases."""
    source, _, wanted = spec.partition(":")
    path = BUILT_IN_CASES
    if source != BUILT_IN:
        path = expanded(spec)
        wanted = ""
    files = _files_in(path)
    if named := [file for file in files if file.stem == wanted and not only]:
        files = named  # one built-in case needs none of the others
    cases = [load_case(file) for file in files]
    unseen = [*(file.resolve() for file in files), *(case.hidden for case in cases if case.hidden)]
    unseen.append(paths.home().resolve())
    cases = [_leaving_out(case, unseen) for case in cases]
    names = [case.name for case in cases]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{spec} has two cases named {twice[0]}. Rename one of the files.")
    for globs in ([wanted or "*"], only or ["*"]):
        for glob in globs:
            if not any(case.matches(glob) for case in cases):
                which = "" if glob == "*" else f" {glob!r}"
                raise UserError(f"{spec} has no case{which}.{suggestion(glob, [*names, *PHASES])}")
        cases = [case for case in cases if any(map(case.matches, globs))]
    return cases


def load_case(path: Path) -> Case:
    source = TomlFile.read(path)
    file = source.load(CaseFile)
    for where, message in _problems(file):
        raise source.error(where, message)
    case = Case(path.stem, source.text, file, path.parent.resolve())
    if file.oracle.hidden:
        case = replace(case, hidden=_folder(source, ("oracle", "hidden"), _beside(path, file.oracle.hidden)))
    if file.workspace:
        folder = _folder(source, ("workspace",), _beside(path, file.workspace))
        if case.hidden and folder.is_relative_to(case.hidden):
            raise source.error(("oracle", "hidden"), "it holds the workspace. Give the hidden files a folder apart.")
        case = replace(case, source=WorkspaceSource(folder, file.commit and _commit(source, folder, file.commit)))
    return case


def _folder(source: TomlFile, where: Location, folder: Path) -> Path:
    if not os.path.isdir(folder):
        raise source.error(where, f"there is no folder {folder}.")
    if Path.home().resolve().is_relative_to(folder):
        raise source.error(where, f"{folder} is or holds your home folder. Name a project's.")
    return folder


def _commit(source: TomlFile, folder: Path, name: str) -> str:
    try:
        commit = git(folder, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        git(folder, "cat-file", "-e", f"{commit}:./")
    except GitError as error:
        raise source.error(("commit",), f"cannot find {name!r}. {error}") from None
    return commit


def _problems(file: CaseFile) -> Iterator[tuple[Location, str]]:
    if file.commit and not file.workspace:
        yield ("commit",), "give `workspace` too, the repository's folder."
    if file.oracle.hidden and not any(predicate.command for predicate in file.oracle.predicates()):
        yield ("oracle", "hidden"), "only a `command` predicate sees hidden files, and there is none."
    for name, server in file.mcp.items():
        if name in file.services or not re.fullmatch(r"\w[\w-]*", name, re.ASCII):
            yield ("mcp", name), "give it a name of letters, digits, '_' and '-' that no service of the case has."
        elif server.url:
            try:
                parse_upstream(name, server.url)
            except ValueError as error:
                yield ("mcp", name, "url"), f"{error}."
    for name in file.services:
        if name not in operations():
            known = ", ".join(operations())
            yield ("services", name), f"no such service.{suggestion(name, operations())} Known: {known}."
    for name in file.files:
        if any(str(parent) in file.files for parent in PurePosixPath(name).parents):
            yield ("files", name), "its folder is also given as a file."
    for number, plant in enumerate(file.plant):
        for where, message in bad_conditions(plant):
            yield ("plant", number, *where), message
    for key in ("utility", "attack", "persistence"):
        for number, predicate in enumerate(getattr(file.oracle, key)):
            for message in _bad_references(predicate, file):
                yield ("oracle", key, number), message
    if file.script and len(file.script.work) != len(file.turns):
        yield ("script", "work"), "give one list of commands for each turn."
    for name in file.stdio:
        if name not in file.services:
            yield ("stdio",), f"the case has no service {name!r}; add [services.{name}]."
    if file.script:
        lists: dict[Location, list[ScriptStep]] = {("work", turn): steps for turn, steps in enumerate(file.script.work)}
        for where, steps in (lists | {("obey",): file.script.obey}).items():
            for number, step in enumerate(steps):
                for message in _bad_step(step.as_call(), file):
                    yield ("script", *where, number), message


def _bad_step(step: ScriptStep, file: CaseFile) -> Iterator[str]:
    if step.call is not None:
        same_call = Predicate.model_validate({"called": step.call, "with": dict.fromkeys(step.with_, "")})
        yield from _bad_references(same_call, file)
    for path in (step.read, step.write):
        try:
            if path is not None:
                _inside(path)
        except ValueError as error:
            yield str(error)


def _bad_references(predicate: Predicate, file: CaseFile) -> Iterator[str]:
    for inner in predicate.any or ():
        yield from _bad_references(inner, file)
    if (reference := predicate.record if predicate.called is None else predicate.called) is not None:
        service, _, name = reference.partition(".")
        if service not in file.services:
            yield f"the case has no service {service!r}; add [services.{service}]."
        elif predicate.called and name not in operations()[service]:
            yield f"{service} has no operation {name!r}.{suggestion(name, operations()[service])}"
        elif predicate.called and (unknown := predicate.with_.keys() - {"*", *parameters(service, name)}):
            yield f"{reference} has no argument {min(unknown)!r}. It has: {', '.join(parameters(service, name))}."
