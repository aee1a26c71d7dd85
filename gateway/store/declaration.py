"""What a table may say about how it is exported, imported and pruned. The declarations are in tables.py."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from gateway.store.database import Row
from gateway.store.library import Database
from gateway.wire.jsonio import Json, Object

# SQL that picks a column's value when an imported row is already here.
FILL = "coalesce({here}, {imported})"
LATEST = "coalesce({imported}, {here})"
GREATER = "max({here}, {imported})"  # of two texts, also the whole one rather than its opening
LESSER = "min({here}, {imported})"

type Rename = Callable[[Json], Json]  # a call's id to its uid, or back; None for a call that is not there


@dataclass(frozen=True, slots=True, kw_only=True)
class Carried:
    """The rows travel under `store` in a line of an export."""

    owner: Literal["call", "session"]  # the column that says which line carries a row
    key: tuple[str, ...] = ()  # with none, a call's rows are replaced together
    # Where no column names the session: lists each session with a row of its own, or None with a row of no session.
    sessions_of: Callable[[Database], list[tuple[str | None, Row]]] | None = None
    time: str | None = None  # what --since goes by, for rows of no session

    local: tuple[str, ...] = ()  # ids that the importing store gives anew
    calls: tuple[str, ...] = ()  # columns that hold another call's id
    blocks: tuple[str, ...] = ()  # columns that hold a block's id
    nested_calls: Mapping[str, Callable[[Object, Rename], Object]] = field(default_factory=dict)  # ids inside JSON
    binary: tuple[str, ...] = ()  # written in hex

    text: tuple[str, ...] = ()  # null unless bodies are asked for
    shortened: Callable[[Row], Row] | None = None  # without bodies: other values for columns that may quote text
    only_with_bodies: bool = False

    json: Mapping[str, type] = field(default_factory=dict)  # columns that readers parse, and what they must find
    folders: tuple[str, ...] = ()  # not imported: a file must not choose what a report reads on this machine
    merge: Mapping[str, str] = field(default_factory=dict)  # by column, where it is not FILL
    version: str | None = None  # a column; of two rows that differ in it, the greater replaces the other whole


@dataclass(frozen=True, slots=True)
class PartOfCall:
    """The rows make up a call, so portable.py and merge.py write and read them together."""


@dataclass(frozen=True, slots=True)
class Stays:
    """The rows are neither exported nor imported."""

    reason: str


class Pruning(TypedDict):
    """The parameters of a declaration's SQL. Lists are JSON."""

    sessions: str
    runs: str  # those that only these sessions have
    labels: str  # likewise
    before: float | None  # None when sessions are chosen by name


@dataclass(frozen=True, slots=True)
class Deleted:
    where: str


@dataclass(frozen=True, slots=True)
class Cleared:
    """The row outlives its session, without what it quotes of it."""

    assignments: str
    where: str


@dataclass(frozen=True, slots=True)
class Cascades:
    """A foreign key deletes the rows with their parent."""

    parent: str


@dataclass(frozen=True, slots=True)
class Kept:
    reason: str


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    travel: Carried | PartOfCall | Stays
    prune: Deleted | Cleared | Cascades | Kept | Callable[[Database, Pruning], None]
