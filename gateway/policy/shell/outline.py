"""A script's outline as a tree: how its simple commands are joined."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from gateway.policy.shell.state import MAX_DEPTH, TooComplex

if TYPE_CHECKING:
    from tree_sitter import Language, Node


class Branch(NamedTuple):
    kind: str
    command: int  # of a leaf: its place in the script's commands; otherwise -1
    children: "tuple[Branch, ...]" = ()
    operators: tuple[str, ...] = ()  # of a list: the && or || before each child, and && for the first


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _branch(node: "Node", depth: int = 0) -> Branch:
    if depth > MAX_DEPTH * 2:
        raise TooComplex
    if node.type in ("command", "word", "extglob_pattern", "file_redirect"):
        return Branch(node.type, int((node.text or b"").lstrip(b"<c")))
    nodes = node.children
    while node.type == "list" and nodes[0].type == "list":  # a && b && c nests to the left
        nodes[:1] = nodes[0].children
    if node.type in ("if_statement", "while_statement"):
        return _conditional(nodes, depth)
    children = _children(nodes, depth)
    if node.type == "redirected_statement" and children[0].kind in ("list", "pipeline"):
        # The grammar gives the redirect to the whole chain; the shell gives it to the last link.
        return _redirect_last(children[0], children[1])
    operators = ("&&", *(child.type for child in nodes if not child.is_named)) if node.type == "list" else ()
    return Branch(node.type, -1, children, operators)


def _conditional(nodes: "list[Node]", depth: int) -> Branch:
    """Its children are conditions and bodies in turn. An `else` is a last body with no condition before it."""
    parts: list[list[Node]] = []
    for node in nodes:
        for child in node.children if node.type in ("elif_clause", "else_clause", "do_group") else [node]:
            if child.type in ("if", "elif", "while", "until", "then", "else", "do"):
                parts.append([])
            else:
                parts[-1].append(child)
    children = [Branch("program", -1, _children(part, depth)) for part in parts]
    if nodes[0].type == "until":  # its body runs when the condition fails
        children.insert(1, Branch("program", -1))
    return Branch("conditional" if nodes[0].type == "if" else "loop", -1, tuple(children))


def _children(nodes: "list[Node]", depth: int) -> tuple[Branch, ...]:
    children: list[Branch] = []
    for child in nodes:
        if child.type == "&":
            children[-1] = Branch("subshell", -1, (children[-1],))
        elif child.is_named and child.type != "variable_name":
            children.append(_branch(child, depth + 1))
    return tuple(children)


def _redirect_last(body: Branch, redirect: Branch) -> Branch:
    if body.kind not in ("list", "pipeline"):
        return Branch("redirected_statement", -1, (body, redirect))
    return body._replace(children=(*body.children[:-1], _redirect_last(body.children[-1], redirect)))


@lru_cache(maxsize=256)
def parse(outline: str) -> Branch | None:
    from tree_sitter import Parser

    root = Parser(_bash()).parse(outline.encode()).root_node
    try:
        return None if root.has_error else _branch(root)
    except ValueError:  # a command with words left over, which the shell refuses too
        return None
