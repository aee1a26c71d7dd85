"""Tool calls as actions. What each tool does is data, from the harnesses' profiles."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from gateway.policy.actions import UNRESOLVED, Action, Place, Unknown
from gateway.policy.databases import tool_queries
from gateway.policy.scripts import ScriptCalls, javascript_calls, python_calls
from gateway.policy.toolspec import ToolSpec, pick, texts
from gateway.wire.jsonio import Json, loads_or_none
from gateway.wire.view import ToolCall

_MAX_DEPTH = 4
_MAX_NAME = 200
_LIKENESS = 0.7
# Where only an underscore follows a server's name, `add_note` must not become the tool `note` of a server `add`.
_VERB = re.compile(
    "(add|append|apply|cancel|check|create|delete|download|edit|execute|find|get|list|move|open|post|read|remove"
    "|run|schedule|search|send|set|share|show|start|stop|update|upload|view|write)_(?!_)"
)


@dataclass(frozen=True)
class Use:
    """A call, or a call inside it."""

    tool: str
    server: str | None
    arguments: Json
    actions: tuple[Action, ...]
    names: tuple[str, ...]  # every spelling that a rule's `tool` may match
    via: Mapping[Action, str] = field(default_factory=dict)  # the source of each action that memory added


class _ToolIdentity(NamedTuple):
    server: str | None
    names: tuple[str, ...]
    specs: list[ToolSpec]
    guessed: bool = False
    resembles: str = ""  # the tool that a harness which repairs names would run


class Toolbox:
    """Every profile's tools at once. Tools of one name differ in their arguments, so no harness needs recognising."""

    def __init__(
        self, specs: Iterable[ToolSpec] = (), servers: Iterable[re.Pattern[str]] = (), repaired: Iterable[str] = ()
    ) -> None:
        self._named: dict[str, list[ToolSpec]] = {}
        self._fallbacks: list[tuple[re.Pattern[str], ToolSpec]] = []
        for spec in specs:
            for name in spec.names:
                self._named.setdefault(_plain(name), []).append(spec)
            if spec.like:
                self._fallbacks.append((spec.like, spec))
        self._inert = {name for name, specs in self._named.items() if all(spec.inert for spec in specs)}
        self._servers = list(dict.fromkeys(servers))
        self._repaired = list(repaired)
        self._identify = lru_cache(1024)(self._look_up)

    def read(self, call: ToolCall, place: Place) -> list[Use]:
        """The call itself comes first. Never raises."""
        uses: list[Use] = []
        why = "the call is cut short or malformed"
        if call.complete:
            try:
                uses.extend(self._uses(call.name, call.namespace, call.arguments, place, 0))
                return uses
            except Exception as error:  # a guard that fails must say that it could not tell
                why = f"the call could not be read ({type(error).__name__})"
        tool = self._identify(call.name[:_MAX_NAME], call.namespace)
        return [Use(call.name, tool.server, call.arguments, (Unknown(why),), tool.names), *uses]

    def may_act(self, name: str) -> bool:
        """False only if a tool of this name is known to yield no action and no inner call."""
        return len(name) > _MAX_NAME or _plain(name) not in self._inert

    def lasting_shell(self, name: str) -> ToolSpec | None:
        """The entry that says this tool keeps its folder. Only by its exact name: one harness's `Bash` does, and
        another's `bash` does not."""
        specs = self._named.get(_plain(name[:_MAX_NAME]), [])
        return next((spec for spec in specs if spec.keeps_folder and name in spec.names), None)

    def may_call(self, call: ToolCall) -> bool:
        """Whether a tool of this name can call others: a dispatcher, or one that runs a script."""
        tool = self._identify(call.name[:_MAX_NAME], call.namespace)
        return bool(tool.resembles) or any(spec.script or spec.calls or spec.module for spec in tool.specs)

    def may_reach_a_server(self, call: ToolCall) -> bool:
        """False only for a harness's own tool that calls no other."""
        return self._identify(call.name[:_MAX_NAME], call.namespace).guessed or self.may_call(call)

    def split_name(self, call: ToolCall) -> tuple[str | None, str]:
        """The tool's MCP server, where its name shows one, and its name without that."""
        tool = self._identify(call.name[:_MAX_NAME], call.namespace)
        if tool.server is None:
            return None, call.name
        return tool.server, min(tool.names, key=len)

    def _uses(self, name: str, namespace: str, arguments: Json, place: Place, depth: int) -> Iterator[Use]:
        tool = self._identify(name[:_MAX_NAME], namespace)
        if isinstance(arguments, str) and isinstance(parsed := loads_or_none(arguments), dict):
            arguments = parsed
        actions, inner = _effects(name, tool.specs, arguments, place, tool.guessed)
        if tool.guessed:
            actions += tool_queries(f"{namespace}__{name}"[:_MAX_NAME], arguments)
        names = tool.names
        if tool.resembles:
            more, further = _effects(name, self._named[_plain(tool.resembles)], arguments, place, guessed=True)
            if more or further:
                actions += more
                inner += further
                names = (*names, tool.resembles)
        if UNRESOLVED in name:
            actions.append(Unknown("the tool's name is computed"))
        if inner and depth >= _MAX_DEPTH:
            actions.append(Unknown("calls are nested too deeply"))
            inner = []
        yield Use(name, tool.server, arguments, tuple(dict.fromkeys(actions)), names)
        for inner_name, inner_arguments in inner:
            yield from self._uses(inner_name, "", inner_arguments, place, depth + 1)

    def _look_up(self, name: str, namespace: str) -> _ToolIdentity:
        full = f"{namespace.rstrip('_')}__{name}" if namespace else name
        names = [name, full, f"{namespace}.{name}"] if namespace else [name]
        # A dispatcher's id may be SOURCE:SERVER:TOOL, and a model may put a namespace before a dot.
        *source, last = re.split("[:./]", name)
        own = self._named.get(_plain(name))
        server, bare = self._split(full) if not own or namespace.startswith("mcp") else (None, name)
        if source:
            server, bare = self._split(last) if _plain(last) not in self._named else (None, last)
            server = source[1] if source[0] == "mcp" and len(source) > 1 else server
        names += [last, bare, *([f"mcp__{server}__{bare}"] if server else [])]
        if server and "-" in server and "__" not in last:  # some harnesses end a server's name at a hyphen
            matches = filter(None, (pattern.match(last) for pattern in self._servers))
            names += [last[match.end() :] for match in matches if match.start("server") == 0]
        specs = self._named.get(_plain(bare), [])
        spellings = tuple(filter(None, dict.fromkeys(names)))
        if specs and not server:
            known = [known for spec in specs for known in spec.names if _plain(known) == _plain(bare)]
            exact = bare in known
            return _ToolIdentity(None, spellings if exact else (*spellings, known[0]), specs)
        words = _snake(bare).split("_")
        for start in range(1, len(words) - 1):  # a server's name may hold underscores too
            specs = specs or self._named.get("".join(words[start:]), [])
        snake = _snake(full)
        specs = [*specs, *(spec for like, spec in self._fallbacks if like.search(snake))]
        close = [] if full.startswith("mcp_") else difflib.get_close_matches(name.lower(), self._repaired, 1, _LIKENESS)
        return _ToolIdentity(server, spellings, specs, True, close[0] if close else "")

    def _split(self, name: str) -> tuple[str | None, str]:
        matches = list(filter(None, (pattern.match(name) for pattern in self._servers)))
        if not matches or ("__" not in name and _VERB.match(name)):
            return None, name
        surest = max(matches, key=lambda match: (match.span("server"), match.end()))  # it has the longest marker
        return surest["server"], name[surest.end() :] or name


def _effects(
    name: str, specs: list[ToolSpec], arguments: Json, place: Place, guessed: bool
) -> tuple[list[Action], list[tuple[str, Json]]]:
    actions: list[Action] = []
    inner = ScriptCalls()
    specs = [spec for spec in specs if not spec.when or spec.applies(arguments)]
    # Where one harness's tool takes a working directory, another's of that name must not place the command elsewhere.
    specs.sort(key=lambda spec: not (spec.cwd and any(pick(arguments, spec.cwd))))
    seen: list[Json] = []
    for spec in specs:
        commands = pick(arguments, spec.shell)
        started = (commands, *texts(arguments, spec.interpreter))
        unread = [] if started in seen else commands
        seen += [(commands,), started]
        if unread or not spec.only_runs:
            actions += spec.actions(arguments, place, guessed, unread, _dialect(name, place))
        if spec.repl is None or not guessed:  # another's REPL may be for any language
            scripts = texts(arguments, spec.script)
            if spec.repl is not None and not scripts:
                inner.doubt("the call holds no script where one is expected")
            for script in scripts:
                javascript_calls(script, inner, spec.repl)
        for code in texts(arguments, spec.code) if spec.module else ():
            python_calls(code, spec.module, spec.functions, inner)
        if not (names := texts(arguments, spec.calls)):
            continue
        given = pick(arguments, spec.passing) or [{}]
        for called, passed in zip(names, given, strict=True) if len(names) == len(given) else product(names, given):
            inner.add(called.strip(), passed)
    return actions + [Unknown(why) for why in inner.doubts], list(inner.made.values())


def _dialect(name: str, place: Place) -> str:
    """On Windows a shell tool is PowerShell, unless it is named for another shell."""
    words = _snake(name).split("_")
    if "powershell" in _plain(name) or "pwsh" in words:
        return "powershell"
    return "powershell" if place.windows and {"bash", "sh", "zsh", "ssh", "monitor"}.isdisjoint(words) else "bash"


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    """Harnesses forgive case, separators, a `tool` suffix and stray markup in a name."""
    letters = re.sub("[-_ ]", "", re.split("[\"'<>]", name, maxsplit=1)[0]).lower()
    return letters.removesuffix("tool").removesuffix("tool") or letters
