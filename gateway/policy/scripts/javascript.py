"""Calls through the `tools` object in JavaScript, found by evaluating what is constant.

Both sides of every branch are read. A variable that is assigned again, or an object that is changed or handed to
unknown code, is marked unstable, and the script is read again without its value until no more are found.

In a REPL, what a script declares outlives it. So a function that it leaves behind is read there and then, as if
anything might call it, and a later script's call of that function needs no reading.
"""

import re
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from gateway.policy.actions import UNRESOLVED
from gateway.policy.scripts.calls import MAX_TEXT, ScriptCalls
from gateway.wire.jsonio import Json, utf8

type Scope = ChainMap[str, Any]
type Repl = Mapping[str, Sequence[str]]  # a REPL's helper function -> the tool that it calls, then its parameters

_MAX_STEPS = 50_000
_REFLECTION = {"eval", "Function", "globalThis", "global", "self", "Reflect", "Proxy", "require", "arguments"}
_REFLECTIVE_KEYS = {"constructor", "prototype", "__proto__", "getPrototypeOf"}
_FUNCTIONS = {"arrow_function", "function_expression", "generator_function", "method_definition"}
_DECLARED_FUNCTIONS = {"function_declaration", "generator_function_declaration"}
_BLOCKS = {"statement_block", "for_statement", "switch_body"}
_READERS = {"text", "JSON.stringify", "console.log"}  # they change nothing that they are given
_REPL_READERS = {"log", "preview"}  # an earlier script may have replaced the others
_SHELL_MODIFIERS = {"cwd", "env"}  # methods of a REPL's command that change what it means
_BARE_TOOL = re.compile(r"[A-Z]\w*[a-z]\w*|mcp__\w+")  # in a REPL every tool is a global too
_STANDARD_GLOBAL = re.compile(
    r"\w*(Error|Array)|(Weak)?(Map|Set)|Promise|Object|String|Number|Boolean|BigInt|Symbol|Math|Date|RegExp|Intl"
    r"|Infinity|NaN|Text(En|De)coder|URLSearchParams"
)
_CONSTANTS = {"true": True, "false": False, "null": None, "undefined": None}
_ESCAPE = re.compile(
    r"\\(?:u\{([0-9a-fA-F]+)\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([0-3][0-7]{0,2}|[4-7][0-7]?)|(\r\n|.))", re.S
)
_ESCAPED = dict(zip("nrtbfv", "\n\r\t\b\f\v", strict=True)) | dict.fromkeys(
    ["\n", "\r", "\r\n", "\u2028", "\u2029"], ""
)
_INDIRECT = "the script reaches its tools indirectly"


@dataclass(frozen=True)
class _ToolValue:
    name: str | None  # None is the `tools` object itself
    parameters: Sequence[str] = ()  # of a helper, which takes the tool's arguments by position


@dataclass(eq=False)
class _Function:
    node: Node
    scope: Scope
    called: bool = False
    escaped: bool = False
    running: bool = False


@dataclass(eq=False)
class _Box:
    """An array or an object."""

    origin: int
    items: list[Any] | dict[str, Any]


class _TooLongError(Exception):
    pass


@cache
def _language() -> Language:
    return Language(tree_sitter_javascript.language())


def javascript_calls(source: str, calls: ScriptCalls, repl: Repl | None = None) -> None:
    root = Parser(_language()).parse(utf8(source)).root_node
    if root.has_error or UNRESOLVED in source:
        calls.doubt("the script does not parse")
    try:
        _Evaluator(calls, repl).read(root)
    except (_TooLongError, RecursionError):
        calls.doubt("the script is too long to follow")


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _parts(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"] if node else []


def _unescape(escape: re.Match[str]) -> str:
    braced, unicode, hexadecimal, octal, character = escape.groups()
    if character:
        return _ESCAPED.get(character, character)
    if octal:
        return chr(int(octal, 8))
    return chr(min(int(braced or unicode or hexadecimal, 16), 0x10FFFF))


def _is_bare_tool(name: str) -> bool:
    return bool(_BARE_TOOL.fullmatch(name)) and not _STANDARD_GLOBAL.fullmatch(name)


def _shell_words(value: Json) -> str:
    """A value as a REPL's shell template splices it. It is always quoted, which `shlex.quote` would not do."""
    match value:
        case list():
            return " ".join(map(_shell_words, value))
        case {"raw": str() as text}:
            return text
        case _ if type(value) in (str, int):
            return "'" + str(value).replace("'", "'\\''") + "'"
    return UNRESOLVED


class _Evaluator:
    def __init__(self, calls: ScriptCalls, repl: Repl | None) -> None:
        self.calls = calls
        self.repl = repl
        self.steps = 0
        self.unstable: set[str | int] = set()  # names of variables, origins of boxes
        self.settled: frozenset[str | int] = frozenset()  # those known when this reading began
        self.free: set[str] = set()
        self.functions: list[_Function] = []

    def read(self, root: Node) -> None:
        known = -1
        while known < len(self.unstable):
            known = len(self.unstable)
            self.settled = frozenset(self.unstable)
            helpers = {name: _ToolValue(tool, parameters) for name, (tool, *parameters) in (self.repl or {}).items()}
            scope: Scope = ChainMap({}, {"tools": _ToolValue(None)}, helpers)
            self.block(root, scope)
            if self.repl is not None:
                self.leave_behind(scope.maps[0])
            # Last, when all that they can refer to is declared: functions that anything may call.
            done: set[_Function] = set()
            while waiting := [f for f in self.functions if f not in done and (f.escaped or not f.called)]:
                done.update(waiting)
                for function in waiting:
                    self.release(self.enter(function, None))
            self.functions = []

    def leave_behind(self, variables: MutableMapping[str, Any]) -> None:
        """A later script may call or change any of these."""
        for name, value in variables.items():
            self.data(value)
            variables[name] = UNRESOLVED

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > _MAX_STEPS:
            raise _TooLongError

    def release(self, value: Any) -> str:
        """The value goes where it cannot be followed."""
        self.spend()
        if isinstance(value, _ToolValue):
            self.calls.doubt(_INDIRECT)
        elif isinstance(value, _Function):
            value.escaped = True
        elif isinstance(value, _Box):
            self.unstable.add(value.origin)
            for item in value.items.values() if isinstance(value.items, dict) else value.items:
                self.release(item)
        return UNRESOLVED

    def box(self, node: Node, items: list[Any] | dict[str, Any], whole: bool = True) -> Any:
        box = _Box(node.id, items)
        self.spend(len(items))
        return box if whole and node.id not in self.settled else self.release(box)

    def data(self, value: Any) -> Json:
        self.spend(1 + len(value) // 1000 if isinstance(value, str) else 1)
        if not isinstance(value, _Box):
            return self.release(value) if isinstance(value, _ToolValue | _Function) else value
        if isinstance(value.items, list):
            return [self.data(item) for item in value.items]
        return {key: self.data(item) for key, item in value.items.items()}

    def join(self, values: list[Any], separator: str = "") -> str:
        parts = [str(value) if type(value) in (str, int) else self.release(value) for value in values]
        size = sum(map(len, parts)) + len(separator) * len(parts)
        self.spend(size // 1000 if size < MAX_TEXT else _MAX_STEPS)
        return separator.join(parts)

    def evaluate(self, node: Node | None, scope: Scope) -> Any:
        if node is None:
            return None
        self.spend()
        kind, field = node.type, node.child_by_field_name
        match kind:
            case "identifier" | "shorthand_property_identifier":
                return self.variable(_text(node), scope)
            case "string":
                return _ESCAPE.sub(_unescape, _text(node)[1:-1])
            case "template_string":
                return self.template(node, scope, raw=False)
            case "number":
                return int(_text(node)) if re.fullmatch(r"0|[1-9]\d{0,14}", _text(node)) else UNRESOLVED
            case "parenthesized_expression" | "await_expression" if len(_parts(node)) == 1:
                return self.evaluate(_parts(node)[0], scope)
            case "binary_expression" if _text(field("operator")) == "+":
                sides = [self.evaluate(field(side), scope) for side in ("left", "right")]
                return sum(sides) if all(type(side) is int for side in sides) else self.join(sides)
            case "array":
                items = self.items(node, scope)
                return UNRESOLVED if items is None else self.box(node, items)
            case "object":
                return self.record(node, scope)
            case "member_expression" | "subscript_expression":
                return self.member(self.evaluate(field("object"), scope), self.key(node, scope))
            case "call_expression":
                return self.call(node, scope)
            case "variable_declarator":
                hoisted = node.parent is not None and node.parent.type == "variable_declaration"
                self.bind(field("name"), self.evaluate(field("value"), scope), scope, again=hoisted)
            case "assignment_expression" | "augmented_assignment_expression" | "update_expression":
                target, value = field("left") or field("argument"), self.evaluate(field("right"), scope)
                if kind != "assignment_expression":
                    value = self.join([self.evaluate(target, scope), value])
                self.bind(target, value, scope, again=True)
            case "unary_expression" if _text(field("operator")) == "delete":
                self.bind(field("argument"), None, scope, again=True)
            case "unary_expression" if _text(field("operator")) == "typeof":
                self.evaluate(field("argument"), scope)
            case "for_in_statement":
                self.loop(node, scope)
            case "catch_clause":
                inner = scope.new_child()
                self.bind(field("parameter"), UNRESOLVED, inner)
                self.evaluate(field("body"), inner)
            case "this" | "import" | "import_statement" | "with_statement":
                self.calls.doubt(_INDIRECT)
            case _ if kind in _CONSTANTS:
                return _CONSTANTS[kind]
            case _ if kind in _FUNCTIONS or kind in _DECLARED_FUNCTIONS:
                self.functions.append(_Function(node, scope))
                return self.functions[-1]
            case _:
                self.block(node, scope.new_child() if kind in _BLOCKS else scope)
        return UNRESOLVED

    def block(self, node: Node, scope: Scope) -> None:
        for child in sorted(_parts(node), key=lambda child: child.type not in _DECLARED_FUNCTIONS):
            value = self.evaluate(child, scope)
            if child.type in _DECLARED_FUNCTIONS:
                self.bind(child.child_by_field_name("name"), value, scope)
            if child.type not in _DECLARED_FUNCTIONS or self.repl is not None:  # even one in a block is left behind
                self.release(value)

    def variable(self, name: str, scope: Scope) -> Any:
        if "\\" in name or (name in _REFLECTION and name not in scope):
            self.calls.doubt(_INDIRECT)
        if name not in scope:
            self.free.add(name)
        value = scope.get(name, UNRESOLVED)
        if self.repl is not None and name not in scope and _is_bare_tool(name):
            value = _ToolValue(name)
        return self.release(value) if name in self.settled else value

    def bind(self, target: Node | None, value: Any, scope: Scope, again: bool = False) -> None:
        if target is None:
            return
        field = target.child_by_field_name
        match target.type:
            case "identifier" | "shorthand_property_identifier_pattern":
                name = _text(target)
                if "\\" in name:
                    self.calls.doubt(_INDIRECT)
                # After an await, a function may use a name that is declared later than its call.
                if again or name in self.free:
                    self.unstable.add(name)
                    self.release(value)
                next((names for names in scope.maps if again and name in names), scope.maps[0])[name] = value
            case "object_pattern":
                for part in _parts(target):
                    named = part.child_by_field_name("key") or part.child_by_field_name("left") or part
                    key = UNRESOLVED if part.type == "rest_pattern" else self.name(named, scope)
                    self.bind(part.child_by_field_name("value") or part, self.member(value, key), scope, again)
            case "array_pattern":
                index = 0
                for part in target.children:
                    index += part.type == ","
                    if part.is_named and part.type != "comment":
                        key = UNRESOLVED if part.type == "rest_pattern" else str(index)
                        self.bind(part, self.member(value, key), scope, again)
            case "assignment_pattern" | "object_assignment_pattern":
                default = self.evaluate(field("right"), scope)
                if value == UNRESOLVED:
                    self.release(default)
                self.bind(field("left"), default if value is None else value, scope, again)
            case "member_expression" | "subscript_expression":
                self.key(target, scope)
                self.release(self.evaluate(field("object"), scope))
                self.release(value)
            case "parenthesized_expression":
                self.bind(_parts(target)[0], value, scope, again)
            case _:
                for part in _parts(target):
                    self.bind(part, self.release(value), scope, again)

    def template(self, node: Node, scope: Scope, raw: bool) -> str:
        values = []
        for part in node.named_children:
            if part.type == "template_substitution":
                values += [self.evaluate(inner, scope) for inner in _parts(part)]
            else:
                values.append(_text(part) if raw else _ESCAPE.sub(_unescape, _text(part)))
        return self.join(values)

    def shell_template(self, node: Node, scope: Scope) -> str:
        """The text goes to the shell as written, but for the backslash before a backtick or `${`."""
        pieces = []
        for part in node.named_children:
            text = _text(part)
            if part.type == "template_substitution":
                pieces += [_shell_words(self.data(self.evaluate(inner, scope))) for inner in _parts(part)]
            elif text == "\\`" or (text == "\\$" and _text(part.next_sibling).startswith("{")):
                pieces.append(text[1:])
            else:
                pieces.append(text)
        return self.join(pieces)

    def items(self, node: Node, scope: Scope) -> list[Any] | None:
        """Of an array or an argument list; None when their positions are not known."""
        items, whole = [], True
        for part in _parts(node):
            if part.type != "spread_element":
                items.append(self.evaluate(part, scope))
            elif isinstance(spread := self.evaluate(_parts(part)[0], scope), _Box) and isinstance(spread.items, list):
                items += spread.items
            else:
                self.release(spread)
                whole = False
        marks = "".join(c.type if c.type in ("[", ",") else "x" for c in node.children if c.type != "comment")
        if whole and "[," not in marks and ",," not in marks:
            return items
        for item in items:
            self.release(item)
        return None

    def record(self, node: Node, scope: Scope) -> Any:
        items: dict[str, Any] = {}
        whole = True
        for part in _parts(node):
            if part.type == "pair":
                key = self.name(part.child_by_field_name("key"), scope)
                value = self.evaluate(part.child_by_field_name("value"), scope)
                if UNRESOLVED in key or key in ("toJSON", "__proto__"):
                    whole, value = False, self.release(value)
                items[key] = value
            elif part.type == "shorthand_property_identifier":
                items[_text(part)] = self.evaluate(part, scope)
                whole &= _text(part) != "toJSON"
            else:
                value = self.evaluate(_parts(part)[0] if part.type == "spread_element" else part, scope)
                if isinstance(value, _Box) and isinstance(value.items, dict):
                    items |= value.items
                else:
                    self.release(value)
                    whole = False
        return self.box(node, items, whole)

    def name(self, node: Node | None, scope: Scope) -> str:
        """A property's name as it is written in an object or after a dot."""
        if node and node.type in ("computed_property_name", "string", "number"):
            return self.join([self.evaluate(_parts(node)[0] if node.type.startswith("comp") else node, scope)])
        return _ESCAPE.sub(_unescape, _text(node))

    def key(self, node: Node, scope: Scope) -> str:
        index = node.child_by_field_name("index")
        if index:
            return self.join([self.evaluate(index, scope)])
        return self.name(node.child_by_field_name("property"), scope)

    def member(self, owner: Any, key: str) -> Any:
        if key in _REFLECTIVE_KEYS:
            self.calls.doubt(_INDIRECT)
        if self.repl is not None and key in _SHELL_MODIFIERS and not isinstance(owner, _Box):
            self.calls.doubt("the script changes a command's folder or variables")
        if UNRESOLVED not in key:
            if owner == _ToolValue(None):
                return _ToolValue(key)
            if isinstance(owner, _Box) and isinstance(owner.items, dict):
                return owner.items.get(key)
            if isinstance(owner, _Box) and isinstance(owner.items, list):
                if key == "length":
                    return len(owner.items)
                if re.fullmatch(r"\d{1,9}", key):
                    return owner.items[int(key)] if int(key) < len(owner.items) else None
        return self.release(owner)

    def loop(self, node: Node, scope: Scope) -> None:
        field = node.child_by_field_name
        source = self.evaluate(field("right"), scope)
        listed = _text(field("operator")) == "of" and isinstance(source, _Box) and isinstance(source.items, list)
        for item in source.items if listed and source.items else [self.release(source)]:
            inner = scope.new_child()
            self.bind(field("left"), item, inner, again=_text(field("kind")) not in ("const", "let"))
            self.evaluate(field("body"), inner)

    def call(self, node: Node, scope: Scope) -> Any:
        callee, given = node.child_by_field_name("function"), node.child_by_field_name("arguments")
        if callee is None or given is None:
            return UNRESOLVED
        spelling = _text(callee) if callee.end_byte - callee.start_byte < 20 else ""
        root = spelling.partition(".")[0]
        built_in = root not in scope and root not in self.settled
        tagged = given.type == "template_string"
        if tagged and built_in and spelling == "String.raw":
            return self.template(given, scope, raw=True)
        owner, method = None, ""
        if callee.type in ("member_expression", "subscript_expression"):
            owner, method = self.evaluate(callee.child_by_field_name("object"), scope), self.key(callee, scope)
            if UNRESOLVED in method:
                self.calls.doubt(_INDIRECT)
        values = None
        if not tagged:
            values = self.items(given, scope)
        elif self.is_helper(callee, scope):
            values = [self.shell_template(given, scope)]
        else:
            self.template(given, scope, raw=True)
        if isinstance(owner, _Box) and isinstance(owner.items, list) and values is not None:
            if method == "join" and all(isinstance(value, str) for value in values):
                return self.join(owner.items, values[0] if values else ",")
            if method in ("map", "forEach") and len(values) == 1 and isinstance(each := values[0], _Function):
                return self.box(node, [self.enter(each, [item, at, owner]) for at, item in enumerate(owner.items)])
        function = self.member(owner, method) if method else self.evaluate(callee, scope)
        if isinstance(function, _ToolValue) and function.name:
            self.calls.add(function.name, self.arguments(function, values))
        elif isinstance(function, _Function):
            return self.enter(function, values)
        else:
            self.release(function)
            readers = _READERS if self.repl is None else _REPL_READERS
            for value in values or ():
                if built_in and spelling in readers:
                    self.data(value)
                else:
                    self.release(value)
        return UNRESOLVED

    def is_helper(self, callee: Node, scope: Scope) -> bool:
        value = scope.get(_text(callee))
        return isinstance(value, _ToolValue) and bool(value.parameters)

    def arguments(self, tool: _ToolValue, values: list[Any] | None) -> Json:
        if values is None:
            return UNRESOLVED
        if tool.parameters:
            return {name: self.data(value) for name, value in zip(tool.parameters, values, strict=False)}
        return self.data(values[0]) if values else {}

    def enter(self, function: _Function, values: list[Any] | None) -> Any:
        """Read a function's body with these arguments, or with unknown ones."""
        if function.running:
            for value in [function, *(values or ())]:
                self.release(value)
            return UNRESOLVED
        field, scope = function.node.child_by_field_name, function.scope.new_child()
        if function.node.type in ("function_expression", "generator_function"):
            self.bind(field("name"), function, scope)
        single = field("parameter")
        for at, parameter in enumerate([single] if single else _parts(field("parameters"))):
            if parameter.type == "rest_pattern":
                for value in (values or [])[at:]:
                    self.release(value)
            if values is None:
                self.bind(parameter, UNRESOLVED, scope)
            else:
                self.bind(parameter, values[at] if at < len(values) else None, scope)
        function.called = function.running = True
        result = self.evaluate(field("body"), scope)
        function.running = False
        return result
