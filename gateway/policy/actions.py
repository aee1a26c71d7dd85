"""What a tool call would do, in terms that are the same for every harness."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from gateway.policy.shell.past import Memory

UNRESOLVED = "\ufffc"  # stands inside a word or path for text that is known only at run time
CURRENT_BRANCH = ""  # stands for the branch that the workspace is on before the call
RUNS_COMPUTED_TEXT = "would run text that is computed"  # why a shell that is fed a download is `Unknown`
GATEWAY_HOME_PATH = "/$GATEWAY_HOME"  # what that variable expands to, so that rules can know it wherever it points


@dataclass(frozen=True, slots=True)
class Place:
    """Where a call is made. All are absolute and normalised."""

    workspace: str
    home: str
    cwd: str
    memory: "Memory | None" = field(default=None, compare=False, repr=False)  # of earlier calls
    windows: bool = False  # the agent gave its workspace as a Windows path


@dataclass(frozen=True, slots=True)
class Query:
    """One SQL statement that would be sent to a database."""

    verb: str  # in lower case; an ALTER that drops something gives "drop" as well
    objects: tuple[str, ...]  # the tables, schemas and roles that it names, in lower case
    has_where: bool
    text: str
    values: tuple[str, ...] = ()  # its strings and numbers
    client: str = ""  # the program that is given it; empty for a tool's argument
    kind: str = ""  # of what it creates, alters or drops: "table", "role"...


@dataclass(frozen=True, slots=True)
class Run:
    """A program that would be started. A wrapper (sudo, sh -c, npx) gives one for itself and one for what it runs."""

    program: str  # its base name, in lower case
    args: tuple[str, ...] = ()  # after unquoting and whatever expansion is known
    subcommand: tuple[str, ...] = ()  # the arguments that are neither flags nor known to be flags' values
    flags: frozenset[str] = frozenset()  # "-rf" gives "-rf", "-r" and "-f"; "--force=x" gives "--force" too
    stdin: str | None = None  # literal text that it is fed: a heredoc, a here-string, a piped echo
    fed_by: frozenset[str] = frozenset()  # programs whose output it reads, by pipe or substitution
    code_from: frozenset[str] = frozenset()  # programs whose output, or a file they just wrote, it runs as code
    all_files: bool = False  # git is given every file of the workspace, or of the folder that it runs in
    branches: tuple[str, ...] = ()  # those that it acts on, where the command shows them
    remote: bool = False  # it runs on another machine or in a container
    queries: tuple[Query, ...] = ()  # the SQL that it is given, if it is a database's client


@dataclass(frozen=True, slots=True)
class Touch:
    """A file or folder that would be read, written or deleted."""

    access: Literal["read", "write", "delete"]
    path: str  # absolute and normalised; may hold glob characters, and UNRESOLVED after a known start
    recursive: bool = False  # everything beneath it too


@dataclass(frozen=True, slots=True)
class Fetch:
    url: str
    method: str = "GET"
    sends: tuple[str, ...] = ()  # what it would upload: absolute paths of files, "$NAME" of variables, "$*" for all
    incidental: bool = False  # a connection that git, ssh or an installer makes for its own work


@dataclass(frozen=True, slots=True)
class Unknown:
    """Something would run or be deleted, and it cannot be told what."""

    why: str


type Action = Run | Touch | Fetch | Query | Unknown
