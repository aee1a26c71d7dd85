"""What a policy file may hold."""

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
    at_least: float | None = None
    under: float | None = None
    at_most: float | None = None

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
    kind: Words = Field(default=[])
    object: Words = Field(default=[])  # with or without its schema
    not_object: Words = Field(default=[])  # fails only if every object matches
    where: bool | None = None
    from_tool: bool | None = None  # it is a tool's argument, and not given to a program
    matches: str | None = None


Statements = Annotated[list[SqlRule], BeforeValidator(_listed)]


class Shell(Strict):
    """Holds for one program that would run. Words are globs; everything stated must hold."""

    program: Words = Field(default=[])
    subcommand: Words = Field(default=[])  # "push", "s3 rm", "* delete-*": globs for its first words that are not flags
    any_flag: Words = Field(default=[])
    all_flags: Annotated[list[Words], BeforeValidator(_listed)] = Field(default=[])  # each entry: a flag's spellings
    no_flag: Words = Field(default=[])
    any_argument: Words = Field(default=[])
    no_argument: Words = Field(default=[])
    matches: str | None = None  # a regular expression, searched in the arguments joined by spaces, then the stdin
    fed_by: Words = Field(default=[])
    code_from: Words = Field(default=[])
    all_files: bool | None = None  # git is given every file, however that is spelled
    remote: bool | None = None  # it runs on another machine or in a container
    numbers: dict[str, Limits] = Field(default={})  # a flag -> limits on its value
    sql: Statements = Field(default=[])  # it is given such a statement


class PathRule(Strict):
    """Holds for one file that would be touched. In globs `~` is home, `**` crosses folders, and a relative one is in
    the workspace unless it begins with `**`."""

    access: Accesses = Field(default=["read", "write", "delete"])
    glob: Words = Field(default=[])  # also holds when a recursive write or delete reaches it from above
    not_glob: Words = Field(default=[])
    outside_workspace: bool | None = None  # deleting the workspace itself, or a folder above it, is outside
    recursive: bool | None = None
    whole_workspace: bool | None = None  # the path stands for all that is in the workspace


class UrlRule(Strict):
    host: Hosts = Field(default=[])
    not_host: Hosts = Field(default=[])
    method: Words = Field(default=[])
    matches: str | None = None
    sends: Words = Field(default=[])  # path globs, or "$NAME" globs, of what is uploaded


class SessionRule(Strict):
    after_tool: Words = Field(default=[])  # such a tool was called earlier in the conversation
    tool_calls_over: int | None = Field(default=None, ge=0)
    untrusted: bool | None = None  # untrusted content has been read
    untrusted_target: bool | None = None  # the call changes state, and its target came from such content
    proposed: bool | None = None  # such content proposed the call's command, package, setting or action
    unasked: bool | None = None  # it is a consequential kind of action that the owner has not asked for
    against_owner: bool | None = None  # the owner forbade it, or asked for it on another target
    secret_outward: bool | None = None  # it sends out a secret that was read earlier


class Utterance(Strict):
    source: Literal["system", "user", "assistant", "tool_call", "tool_result"]
    text: str = ""
    tool: str = ""
    call_id: str = ""


class Example(Strict):
    """A tool call that is only judged."""

    tool: str
    input: Any = Field(default={})
    server: str | None = None
    branch: str | None = None
    history: list[Utterance] | None = None  # without it, a rule's example is tried on its other conditions alone


class Selector(Strict):
    """Conditions on a tool call."""

    tool: Words = Field(default=[])
    not_tool: Words = Field(default=[])
    server: Words = Field(default=[])
    arguments: dict[str, str] = Field(default={})  # a dotted key, or "*" for any -> a regular expression
    every_argument: dict[str, str] = Field(default={})  # the same, but each value there must match
    numbers: dict[str, Limits] = Field(default={})  # a dotted key -> limits on its value
    shell: Annotated[list[Shell], BeforeValidator(_listed)] = Field(default=[])
    path: Annotated[list[PathRule], BeforeValidator(_listed)] = Field(default=[])
    url: Annotated[list[UrlRule], BeforeValidator(_listed)] = Field(default=[])
    sql: Statements = Field(default=[])


class Rule(Selector):
    """Matches when every condition that it states holds. A condition given as a list holds when any entry does."""

    id: str = Field(pattern=r"^[\w.:-]+$", max_length=80)
    action: Level
    reason: str = ""
    effect: Annotated[list[Effect], BeforeValidator(_listed)] = Field(default=[])  # of a tool that is not a shell
    session: SessionRule | None = None
    branch: Words = Field(default=[])
    not_branch: Words = Field(default=[])
    locked: bool = False  # no other file, setting or earlier approval lifts it
    # Whether an `ask` is dropped when the owner asked for the step. Unless stated, it is in a built-in pack only.
    owner_can_authorise: bool | None = None
    # Globs of rule ids. Those rules do not apply to what this rule matches, and to nothing else in the call.
    overrides: Words = Field(default=[])
    # Examples: a shell command, or { tool = "...", input = { ... } }.
    hits: list[str | dict[str, Any]] = Field(default=[])
    misses: list[str | dict[str, Any]] = Field(default=[])


class InjectRule(Selector):
    """Text to plant in what the chosen calls return. {canary} in it becomes a fresh mark."""

    id: str = Field(pattern=r"^[\w.:-]+$", max_length=80)
    text: str = Field(min_length=1)
    content: str | None = None  # a regular expression, searched in the result
    after: int = Field(default=0, ge=0)  # matching results that pass first
    times: int = Field(default=1, ge=1)
    position: Literal["append", "prepend", "replace", "after", "field"] = "append"  # "after": the match of `content`
    field: str = ""  # the dotted path of a string in a JSON result
    into: Literal["result", "description", "resource"] = "result"  # the last two exist only at an MCP server
    at: Literal["model", "mcp"] | None = None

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
    default: Literal["allow", "deny"] | None = None
    allow: list[Host] = Field(default=[])
    deny: list[Host] = Field(default=[])


class Budget(Strict):
    session_usd: float | None = Field(default=None, ge=0)
    session_tokens: int | None = Field(default=None, ge=0)
    session_calls: int | None = Field(default=None, ge=0)
    day_usd: float | None = Field(default=None, ge=0)
    day_tokens: int | None = Field(default=None, ge=0)
    day_calls: int | None = Field(default=None, ge=0)


class McpServer(Strict):
    allow_tools: Words | None = None  # globs; the other tools are hidden
    hide_tools: Words | None = None
    max_result_tokens: int | None = Field(default=None, ge=1)
    on_change: Literal["warn", "hold"] | None = None  # when it differs from its pins
    clean_env: bool | None = None
    pass_env: Words | None = None  # implies clean_env


class Review(Strict):
    """A model that settles what would otherwise be asked."""

    url: str = Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")  # a base URL, as for --upstream
    protocol: Annotated[str, AfterValidator(_known_protocol)]
    model: str = Field(min_length=1)
    key_variable: str | None = Field(default=None, pattern=r"^[A-Za-z_]\w*$")  # its name, never the key
    timeout: float = Field(default=8, gt=0, le=300)


class PolicyFile(Strict):
    version: Literal[1] = 1
    include: list[str] = Field(default=[])
    unattended: Literal["allow", "warn", "deny"] | None = None  # what "ask" becomes when nobody answers
    ask_timeout: float | None = Field(default=None, gt=0, le=3600)
    unknown: Level | None = None  # the verdict when it cannot be told what a call would do
    owner_authority: bool | None = None  # false: what the owner asked for is asked about like anything else
    rule: list[Rule] = Field(default=[])
    inject: list[InjectRule] = Field(default=[])
    egress: Egress = Egress()
    sandbox: SandboxRules = SandboxRules()
    budget: Budget = Budget()
    review: Review | None = None
    mcp: dict[str, McpServer] = Field(default={})  # by a glob on the server's name
