"""Calls to a harness's tools from Python that imports them."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice, product

from gateway.policy.actions import UNRESOLVED
from gateway.policy.scripts.calls import MAX_CALLS, MAX_TEXT, ScriptCalls
from gateway.wire.jsonio import Json

_MAX_STEPS = 5_000
_REFLECTION = {"eval", "exec", "globals", "locals", "vars", "__import__"}


def python_calls(code: str, module: str, functions: Mapping[str, list[str]], calls: ScriptCalls) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):
        calls.doubt("the script does not parse")
        return
    tools, modules = {name: name for name in functions}, {module}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == module:
            tools |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.Import):
            modules |= {alias.asname for alias in node.names if alias.name == module and alias.asname}
    values = _Values(nodes, calls)
    imported = module in code
    followed: set[ast.AST] = set()
    for node in nodes:  # parents come first
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in tools:
                followed.add(node.func)
                values.call(tools[name], functions.get(tools[name], []), node)
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name) as owner, attr=tool)) if name in modules:
                followed.add(owner)
                values.call(tool, functions.get(tool, []), node)
            case ast.Name(id=name, ctx=ast.Load()) if imported and node not in followed:
                if name in modules or name in _REFLECTION or (name in tools and name not in values.bound):
                    calls.doubt("the script reaches its tools indirectly")
            case ast.Constant(value=text) if text == module:
                calls.doubt("the script reaches its tools indirectly")


class _Values:
    """Every value that an expression may have, whatever the order of the statements."""

    def __init__(self, nodes: list[ast.AST], calls: ScriptCalls) -> None:
        self.calls = calls
        self.steps = 0
        self.bound: dict[str, list[ast.expr | None]] = defaultdict(list)
        known: dict[ast.AST, list[ast.expr | None]] = {}
        lists: dict[str, list[ast.expr]] = {}
        uses: dict[str, int] = defaultdict(int)
        for node in nodes:
            if isinstance(node, ast.Name):
                uses[node.id] += 1
            elif isinstance(node, ast.Assign):
                known |= {target: [node.value] for target in node.targets}
                if isinstance(node.value, ast.List | ast.Tuple) and isinstance(node.targets[0], ast.Name):
                    lists[node.targets[0].id] = node.value.elts
        for node in nodes:
            if isinstance(node, ast.For | ast.comprehension):
                if isinstance(node.iter, ast.List | ast.Tuple):
                    known[node.target] = [*node.iter.elts]
                elif isinstance(node.iter, ast.Name) and node.iter.id in lists:
                    # Any third mention of the list may change it.
                    known[node.target] = [*lists[node.iter.id], *([None] if uses[node.iter.id] > 2 else [])]
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.bound[node.id] += known.get(node, [None])
            elif isinstance(node, ast.arg):
                self.bound[node.arg].append(None)

    def call(self, tool: str, parameters: list[str], node: ast.Call) -> None:
        given = dict(zip(parameters, node.args, strict=False)) | {word.arg or "": word.value for word in node.keywords}
        if "" in given or len(node.args) > len(parameters) or any(isinstance(a, ast.Starred) for a in node.args):
            self.calls.add(tool, UNRESOLVED)
            return
        for choice in self._choices(given.values(), ()):
            self.calls.add(tool, dict(zip(given, choice, strict=True)))

    def _choices(self, nodes: Iterable[ast.expr], within: tuple[str, ...]) -> list[tuple[Json, ...]]:
        choices = list(islice(product(*(self._of(node, within) for node in nodes)), MAX_CALLS))
        self.steps += len(choices)
        if len(choices) == MAX_CALLS or self.steps > _MAX_STEPS:
            self.calls.doubt("the script has too many cases to follow")
        return choices

    def _of(self, node: ast.expr | None, within: tuple[str, ...]) -> list[Json]:
        self.steps += 1
        match node if self.steps <= _MAX_STEPS else None:
            case ast.Constant(value=str() | int() | None as value):
                return [value]
            case ast.Name(id=name) if name in self.bound and name not in within:
                return [value for source in self.bound[name] for value in self._of(source, (*within, name))]
            case ast.List(elts=items) | ast.Tuple(elts=items) if not within:
                return [list(choice) for choice in self._choices(items, within)]
            case ast.FormattedValue(value=inner, conversion=-1, format_spec=None):
                return self._of(inner, within)
            case ast.IfExp(body=one, orelse=other):
                return self._of(one, within) + self._of(other, within)
            case ast.JoinedStr(values=parts):
                return self._joined(parts, within)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._joined([left, right], within)
        return [UNRESOLVED]

    def _joined(self, parts: list[ast.expr], within: tuple[str, ...]) -> list[Json]:
        texts = ("".join(map(str, choice)) for choice in self._choices(parts, within))
        return [
            text if len(text) < MAX_TEXT // MAX_CALLS else text[: MAX_TEXT // MAX_CALLS] + UNRESOLVED for text in texts
        ]
