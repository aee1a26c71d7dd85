"""The `[launch]` table of a profile: where a harness keeps its base URLs, and how to lay others over them."""

from typing import Any, Literal

from pydantic import Field

from gateway.base.userfiles import Strict
from gateway.meter.dialect import Pattern

# A template, or several, of which the first whose placeholders all have values counts.
type Value = str | list[str]
type Format = Literal["json", "toml", "yaml", "dotenv"]


class Test(Strict):
    value: Value
    matches: Pattern | None = None  # without it, any value will do


class Conditional(Strict):
    when: list[Test] = Field(default=[])  # all hold
    unless: list[Test] = Field(default=[])  # none holds


class Layer(Conditional):
    """One source of the user's settings. Later layers win."""

    file: Value = ""  # or JSON text
    upward: Literal["nearest", "all", "top"] | None = None  # also look above the working folder; "all" stops at .git
    flag: list[str] = Field(default=[])  # a flag that takes any number of files
    assignments: list[str] = Field(default=[])  # flags that take KEY=VALUE
    table: Value = ""  # a part of the settings so far, to lay over the rest
    format: Format = "json"
    include: str = ""  # the key by which a file takes in others
    under: str = ""  # keep it apart, under this key
    variables: str = ""  # the key of a table that overrides the environment
    override: bool = False  # this dotenv file beats the environment


class AwsRoute(Strict):
    """A route whose requests the harness signs with SigV4. Its `default` may use {region}."""

    profile: Value = ""  # the harness's own settings, which beat AWS's variables
    region: Value = ""
    default_region: str = ""
    unsigned: Value = ""  # a bearer key, or another sign that it signs nothing


class BaseUrlRoute(Conditional):
    """One base URL: where the user's is, and where to put the gateway's."""

    name: Value = "{key}"  # the upstream's
    each: str = ""  # a table or list in the settings; the route is made for each {key} in it
    outer: str = ""  # another, around that one; all of this is done for each {outer} in it
    defaults: dict[str, str] = Field(default={})  # {key} -> the URL that the harness uses when told none
    upstream: Value = ""
    default: Value = ""  # as `defaults`, for a URL that depends on the settings
    root: bool = False  # the harness also calls paths beside the URL's closing /v1
    aws: AwsRoute | None = None
    doubtful: Value = ""  # a URL that the harness may or may not load; the default must not get its key
    fallback: str | None = None  # with no URL known, use this path on the gateway, which then finds the vendor
    env: list[str] = Field(default=[])
    setting: Value = ""
    keys: list[Value] = Field(default=["{env:{upper:{key}}_API_KEY}"])  # the API keys that the harness may send there


class LaunchRule(Conditional):
    env: dict[str, str] = Field(default={})  # set unless the user has, or built on their value
    settings: dict[str, str | list[str]] = Field(default={})
    note: str = ""


class Overlay(Strict):
    """How changed settings reach the harness. It is made only if there are any."""

    start: Value = ""  # the user's file, or JSON text, that the overlay replaces and so has to repeat
    format: Format = "json"
    extra: dict[str, Any] = Field(default={})  # further settings; one whose template has no value is left out
    mirror: Value = ""  # the overlay is put among links to everything in this folder
    file: str = "settings.json"
    secrets: Pattern | None = None  # values under such keys become ${VARIABLE}, and so stay off the disk
    references: Pattern | None = None  # but not values like this, which the harness resolves only in the file
    env: dict[str, Value] = Field(default={})  # may use {file}, {folder}, or {text} alone for no file
    flag: list[str] = Field(default=[])  # the spellings of a flag that takes the file
    adds: bool = False  # the flag takes any number of files, and the last wins
    assignments: list[str] = Field(default=[])  # or of one that takes KEY=VALUE
    after: list[str] = Field(default=[])  # the flag belongs to these subcommands


class Reason(Conditional):
    because: str
    by_proxy: bool = False  # an HTTP server can still be routed at its own URL, as that changes no setting


class ServerPlugins(Strict):
    """Plugins that bring servers. Templates, the source's too, may use {id}, {plugin}, {market} and {folder}."""

    each: str  # the table in the settings whose keys are the installed plugins' ids, PLUGIN@MARKET
    folder: Value
    manifest: str  # in the folder. Its table of servers may be a file's name, or a list of tables and names
    name: str  # what the harness calls the server {key}
    variables: dict[str, Value] = Field(default={})  # paths that the harness fills in and gives to a server
    unknown: Pattern  # a reference in a server's settings that only the harness can fill in


class ServerSource(Layer):
    """A `table` of MCP servers, in a file or else in the settings. A later source's server replaces an earlier's."""

    off: list[Conditional] = Field(default=[])  # the server {key} is turned off
    leave: list[Reason] = Field(default=[])  # it cannot be routed
    plugins: ServerPlugins | None = None  # then `file` is in each plugin's folder


class McpRecipe(Strict):
    """Where a harness keeps its MCP servers, and how to lay others over them."""

    config: list[Layer] = Field(default=[])  # further settings, needed only for this
    sources: list[ServerSource] = Field(default=[])
    off: list[Conditional] = Field(default=[])  # as in a source, but for all
    leave: list[Reason] = Field(default=[])
    table: str = ""  # where the changes go, if not to the source's table
    overlay: Overlay | None = None  # if not the recipe's
    repeat: list[str] = Field(default=[])  # keys that a changed server has to state again; "*" is all
    includes: Value = ""  # the user's file, where the overlay takes it in with `$include`, which joins lists
    proxied: bool = False  # its MCP client obeys the proxy and certificate variables, so a server can keep its URL
    arguments: str = "args"  # empty where `command` is the whole list
    urls: list[str] = Field(default=["url"])
    oauth: list[str] = Field(default=["oauth"])  # keys that show that the server has a login
    logins: list[str] = Field(default=[])  # the file of stored logins: the first that exists
    keychain: bool = False  # logins may be in the system's keychain instead
    linux_keyring: bool = False  # on a Linux desktop too
    credentials: list[str] = Field(default=["headers"])  # keys that show that it needs no login


class SandboxPaths(Strict):
    """A harness's files under `--sandbox`. Each is a glob; a relative one is in the workspace."""

    state: list[Value] = Field(default=[])  # folders that it writes to
    copies: list[Value] = Field(default=[])  # files that mix state and settings: it changes a copy, which is not kept
    read_only: list[Value] = Field(default=[])  # its settings, server lists and hooks, whichever harness runs
    logins: list[Value] = Field(default=[])  # hidden from the other harnesses


class Recipe(Strict):
    programs: list[str] = Field(default=[])  # names of commands, packages and modules
    values: dict[str, Value] = Field(default={})  # the profile's own placeholders
    config: list[Layer] = Field(default=[])
    routes: list[BaseUrlRoute] = Field(default=[])
    leave: list[Reason] = Field(default=[])  # no base URL can be routed
    rules: list[LaunchRule] = Field(default=[])
    overlay: Overlay = Overlay()
    mcp: McpRecipe = McpRecipe()
    sandbox: SandboxPaths = SandboxPaths()
    hints: list[str] = Field(default=[])
