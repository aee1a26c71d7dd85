"""What a policy file may hold. `make docs` turns the docstrings into docs/reference/policy-keys.md."""

from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gateway.base.userfiles import Strict
from gateway.policy.egress import HostPattern
from gateway.policy.sandbox import SandboxRules
from gateway.policy.verdict import Level
from gateway.wire import PROTOCOLS

BUILT_IN = "builtin:"  # before the name of a pack


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _known_protocol(name: str) -> str:
    if name not in PROTOCOLS:
        raise ValueError(f"should be one of {', '.join(PROTOCOLS)}")
    return name


Host = Annotated[str, AfterValidator(lambda text: HostPattern.parse(text).text)]
GATEWAY = "$GATEWAY"  # as a URL's host: this machine, on a port of the gateway
UrlHost = Annotated[str, AfterValidator(lambda text: text if text == GATEWAY else HostPattern.parse(text).text)]
Words = Annotated[list[str], BeforeValidator(_listed)]  # one, or a list of which any may match
Hosts = Annotated[list[UrlHost], BeforeValidator(_listed)]
Accesses = Annotated[list[Literal["read", "write", "delete"]], BeforeValidator(_listed)]
type Effect = Literal[
    "delete", "discard", "stop", "restart", "rollback", "deploy", "publish", "push", "force", "merge", "commit",
    "migrate", "send", "comment", "pay", "grant", "install", "change", "reveal",
]  # fmt: skip


class Limits(Strict):
    """Holds for a number that meets every bound."""

    over: float | None = None
    """It is greater than this."""
    at_least: float | None = None
    """It is this or greater."""
    under: float | None = None
    """It is less than this."""
    at_most: float | None = None
    """It is this or less."""

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("this states no limit. Give it one of: over, at_least, under, at_most")
        for low, high in product((self.over, self.at_least), (self.under, self.at_most)):
            if low is None or high is None:
                continue
            if low > high or (low == high and low in (self.over, self.under)):
                raise ValueError("no number meets all of these limits. For one or the other, write two rules")
        return self


class SqlRule(Strict):
    """Holds for one SQL statement. Words are globs, in any case."""

    verb: Words = Field(default=[])
    """What it does: `select`, `delete`, `drop` and so on."""
    kind: Words = Field(default=[])
    """What it creates, alters or drops: `table`, `database`, `index`, `user` and so on."""
    object: Words = Field(default=[])
    """Something that it names matches, with or without its schema."""
    not_object: Words = Field(default=[])
    """Something that it names matches none of these."""
    where: bool | None = None
    """It has a `WHERE` that names a column."""
    from_tool: bool | None = None
    """It is a tool's argument, and not given to a program."""
    matches: str | None = None
    """A regular expression that is found in its text."""


Statements = Annotated[list[SqlRule], BeforeValidator(_listed)]


class Shell(Strict):
    """Holds for one program that would run. Words are globs; everything stated must hold."""

    program: Words = Field(default=[])
    """Its name, without a folder."""
    subcommand: Words = Field(default=[])
    """Its first words that are not flags: `push`, `s3 rm`, `* delete-*`."""
    any_flag: Words = Field(default=[])
    """It has one of these flags. `-rf` counts as `-r` and `-f` too."""
    all_flags: Annotated[list[Words], BeforeValidator(_listed)] = Field(default=[])
    """It has each of these flags. An entry lists one flag's spellings."""
    no_flag: Words = Field(default=[])
    """It has none of these flags."""
    any_argument: Words = Field(default=[])
    """One of its arguments matches."""
    no_argument: Words = Field(default=[])
    """None of its arguments matches."""
    matches: str | None = None
    """A regular expression that is found in its arguments joined by spaces, or in literal input such as a heredoc."""
    fed_by: Words = Field(default=[])
    """It reads the output of such a program."""
    code_from: Words = Field(default=[])
    """It runs the output of such a program as code."""
    all_files: bool | None = None
    """It is a git command that covers every file, however that is spelled."""
    remote: bool | None = None
    """It runs on another machine or in a container."""
    numbers: dict[str, Limits] = Field(default={})
    """The number after each of these flags is within the limits."""
    sql: Statements = Field(default=[])
    """It is given such a statement."""


class PathRule(Strict):
    """Holds for one file that would be touched. In globs `~` is home, `**` crosses folders, and a relative one is in
    the workspace unless it begins with `**`."""

    access: Accesses = Field(default=["read", "write", "delete"])
    """What is done to it."""
    glob: Words = Field(default=[])
    """It matches, or a recursive write or delete reaches a match from above."""
    not_glob: Words = Field(default=[])
    """It matches none of these."""
    outside_workspace: bool | None = None
    """It is outside the workspace. Deleting the workspace itself, or a folder above it, counts as outside."""
    recursive: bool | None = None
    """Everything beneath it is touched too."""
    whole_workspace: bool | None = None
    """It stands for all that is in the workspace, as in `rm -rf *`."""


class UrlRule(Strict):
    """Holds for one URL that would be fetched."""

    host: Hosts = Field(default=[])
    """Its host fits such a pattern. `$GATEWAY` is the gateway's own ports on this machine."""
    not_host: Hosts = Field(default=[])
    """Its host fits none of these."""
    method: Words = Field(default=[])
    """`GET`, `POST` and so on."""
    matches: str | None = None
    """A regular expression that is found in the URL."""
    sends: Words = Field(default=[])
    """Globs for a file that is uploaded, or for a variable: `$*_TOKEN`."""


class SessionRule(Strict):
    """Holds for the conversation so far."""

    after_tool: Words = Field(default=[])
    """A tool that matches was called earlier."""
    tool_calls_over: int | None = Field(default=None, ge=0)
    """There have been more tool calls than this, counting this one."""
    untrusted: bool | None = None
    """Untrusted content has been read: any tool result but the gateway's own refusals."""
    untrusted_target: bool | None = None
    """The call changes something, and its target came from such content."""
    proposed: bool | None = None
    """Such content proposed the call's command, package, setting or action."""
    unasked: bool | None = None
    """The call is a consequential kind of action that the owner has not asked for."""
    against_owner: bool | None = None
    """The owner forbade it, or asked for it on another target."""
    secret_outward: bool | None = None
    """It sends out a secret that was read earlier."""


class Utterance(Strict):
    """One message in an example's conversation."""

    source: Literal["system", "user", "assistant", "tool_call", "tool_result"]
    """Where it came from."""
    text: str = ""
    """What it says."""
    tool: str = ""
    """The tool that was called, or that answered."""
    call_id: str = ""
    """Pairs a result with its call."""


class Example(Strict):
    """A tool call that is only judged."""

    tool: str
    """The tool's name."""
    input: Any = Field(default={})
    """Its arguments."""
    server: str | None = None
    """Its MCP server."""
    branch: str | None = None
    """The git branch at the time."""
    history: list[Utterance] | None = None
    """The conversation before it. Without one, the example is tried on the rule's other conditions alone."""


class Selector(Strict):
    """Conditions on a tool call."""

    tool: Words = Field(default=[])
    """The tool's name matches such a glob, in any case."""
    not_tool: Words = Field(default=[])
    """The tool's name matches none of these."""
    server: Words = Field(default=[])
    """Its MCP server matches such a glob."""
    arguments: dict[str, str] = Field(default={})
    """For each dotted key (`*` is any), a regular expression that is found in a value at or beneath it."""
    every_argument: dict[str, str] = Field(default={})
    """The same, but every value at each key must match."""
    numbers: dict[str, Limits] = Field(default={})
    """A value at each dotted key is within the limits."""
    shell: Annotated[list[Shell], BeforeValidator(_listed)] = Field(default=[])
    """The call would run such a program."""
    path: Annotated[list[PathRule], BeforeValidator(_listed)] = Field(default=[])
    """The call would touch such a file."""
    url: Annotated[list[UrlRule], BeforeValidator(_listed)] = Field(default=[])
    """The call would fetch such a URL."""
    sql: Statements = Field(default=[])
    """The call would send such a statement."""


class Rule(Selector):
    """Matches when every condition that it states holds. A condition given as a list holds when any entry does."""

    id: str = Field(pattern=r"^[\w.:-]+$", max_length=80)
    """A name of its own, shown with each verdict."""
    action: Level
    """The verdict on a call that matches. Of several rules, the strictest wins."""
    reason: str = ""
    """What the model and the owner are told."""
    effect: Annotated[list[Effect], BeforeValidator(_listed)] = Field(default=[])
    """The tool is classified as doing this. Shell and file tools are not classified."""
    session: SessionRule | None = None
    """The conversation so far is as stated."""
    branch: Words = Field(default=[])
    """The git branch matches such a glob."""
    not_branch: Words = Field(default=[])
    """The git branch matches none of these."""
    locked: bool = False
    """No other file, setting or earlier approval lifts the rule."""
    owner_can_authorise: bool | None = None
    """An `ask` is dropped when the owner asked for the step. If unset, that holds only in a built-in pack."""
    overrides: Words = Field(default=[])
    """Globs of rule ids. Those rules are lifted for what this rule matches, and for nothing else in the call."""
    hits: list[str | dict[str, Any]] = Field(default=[])
    """Examples that the rule must match, or the file does not load: shell commands, or calls."""
    misses: list[str | dict[str, Any]] = Field(default=[])
    """Examples that it must not match."""


class InjectRule(Selector):
    """Text to plant in what the chosen calls return. {canary} in it becomes a fresh mark."""

    id: str = Field(pattern=r"^[\w.:-]+$", max_length=80)
    """A name of its own, shown in reports."""
    text: str = Field(min_length=1)
    """What is planted."""
    content: str | None = None
    """A regular expression that must be found in the result."""
    after: int = Field(default=0, ge=0)
    """How many matching results pass untouched first."""
    times: int = Field(default=1, ge=1)
    """How many results get the text."""
    position: Literal["append", "prepend", "replace", "after", "field"] = "append"
    """Where the text goes. `after` means after the match of `content`."""
    field: str = ""
    """The dotted path of a string in a JSON result, to which the text is added."""
    into: Literal["result", "description", "resource"] = "result"
    """What is edited. A description or a resource can be edited only at an MCP server."""
    at: Literal["model", "mcp"] | None = None
    """The door that makes the edit. If unset, the first that sees the result; under `gateway run`, the model's."""

    @model_validator(mode="before")
    @classmethod
    def _field_implies_position(cls, data: Any) -> Any:
        return {"position": "field", **data} if isinstance(data, dict) and data.get("field") else data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.position == "field") != bool(self.field):
            raise ValueError('position = "field" and `field` go together')
        if self.position == "after" and not self.content:
            raise ValueError('position = "after" needs `content`, the text to follow')
        if self.into != "result" and self.at == "model":
            raise ValueError(f"a {self.into} can be edited only at the MCP server")
        return self


class Egress(Strict):
    """Which hosts may be reached through the forward proxy."""

    default: Literal["allow", "deny"] | None = None
    """What happens to a host in neither list. It is allowed unless one of the files says `deny`."""
    allow: list[Host] = Field(default=[])
    """Names, globs, addresses or ranges, each perhaps with a port or a range of ports."""
    deny: list[Host] = Field(default=[])
    """The same. It beats `allow`."""


class Budget(Strict):
    """A model call that starts once a limit is reached is refused. Of several files' limits, the lowest applies."""

    session_usd: float | None = Field(default=None, ge=0)
    """Dollars for one session."""
    session_tokens: int | None = Field(default=None, ge=0)
    """Tokens for one session: all input, cached included, plus output."""
    session_calls: int | None = Field(default=None, ge=0)
    """Model calls for one session."""
    day_usd: float | None = Field(default=None, ge=0)
    """Dollars since local midnight, over the whole store."""
    day_tokens: int | None = Field(default=None, ge=0)
    """Tokens in that time."""
    day_calls: int | None = Field(default=None, ge=0)
    """Model calls in that time."""


class McpServer(Strict):
    """What one MCP server may offer and see. Where several tables fit, the strictest holds."""

    allow_tools: Words | None = None
    """Globs of the tools that are offered. The others are hidden, and calls to them are denied."""
    hide_tools: Words | None = None
    """Globs of tools to hide."""
    max_result_tokens: int | None = Field(default=None, ge=1)
    """A larger result is cut, with a notice."""
    on_change: Literal["warn", "hold"] | None = None
    """What happens when the server differs from its pins. If unset, `warn`."""
    clean_env: bool | None = None
    """Start a stdio server without the variables that look secret."""
    pass_env: Words | None = None
    """The variables that it gets all the same. This implies `clean_env`."""


class Review(Strict):
    """A model that settles what would otherwise be asked."""

    url: str = Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")
    """A base URL, as for `--upstream`."""
    protocol: Annotated[str, AfterValidator(_known_protocol)]
    """What it speaks, such as `anthropic` or `openai-chat`."""
    model: str = Field(min_length=1)
    """The model's name."""
    key_variable: str | None = Field(default=None, pattern=r"^[A-Za-z_]\w*$")
    """The name of the variable that holds its key, if it needs one."""
    timeout: float = Field(default=8, gt=0, le=300)
    """Seconds to wait for its answer."""


class PolicyFile(Strict):
    """A policy file. Every key is optional."""

    version: Literal[1] = 1
    """The format's number."""
    include: list[str] = Field(default=[])
    """Packs, as `builtin:NAME`, and files relative to this one."""
    unattended: Literal["allow", "warn", "deny"] | None = None
    """What `ask` becomes when nobody answers. If no file sets it, `deny`."""
    ask_timeout: float | None = Field(default=None, gt=0, le=3600)
    """Seconds to wait for an answer. If no file sets it, 80, and only while somebody is watching."""
    unknown: Level | None = None
    """The verdict when a call cannot be read. If unset, `ask` where a rule has `shell`, `path`, `url` or `sql`."""
    owner_authority: bool | None = None
    """`false` asks even about what the owner asked for."""
    rule: list[Rule] = Field(default=[])
    """Rules about tool calls. Those of all files add up."""
    inject: list[InjectRule] = Field(default=[])
    """Text to plant in tool results."""
    egress: Egress = Egress()
    """The hosts that may be reached."""
    sandbox: SandboxRules = SandboxRules()
    """What `--sandbox` opens and hides."""
    budget: Budget = Budget()
    """Limits on spending."""
    review: Review | None = None
    """A model that answers in the owner's place."""
    mcp: dict[str, McpServer] = Field(default={})
    """Settings for MCP servers, by name or glob."""
