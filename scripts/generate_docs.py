"""Writes the pages of the manual that come from the code: the commands, and the keys of a policy file."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import click
import orjson
from pydantic import BaseModel, BeforeValidator
from pydantic.fields import FieldInfo

from gateway import cli
from gateway.policy import format
from gateway.policy.sandbox import SandboxRules

REFERENCE = Path(__file__).parent.parent / "docs" / "reference"
NOTICE = "<!-- Made by `make docs` from {source}. Edit that, not this page. -->"

# Options that are listed once. Each set is what these two commands have in common.
SHARED_OPTIONS = {
    "Serving options": ("start", "run"),
    "Filters": ("timeline", "limits"),
    "Scoring options": ("experiment run", "experiment report"),
}

# The tables of a policy file, in the page's order, each with its heading.
TABLES: dict[type[BaseModel], str] = {
    format.PolicyFile: "Top level",
    format.Rule: "rule",
    format.Selector: "Conditions",
    format.Shell: "shell",
    format.PathRule: "path",
    format.UrlRule: "url",
    format.SqlRule: "sql",
    format.Limits: "limits",
    format.SessionRule: "session",
    format.Example: "Example calls",
    format.Utterance: "history",
    format.InjectRule: "inject",
    format.Egress: "egress",
    SandboxRules: "sandbox",
    format.Budget: "budget",
    format.Review: "review",
    format.McpServer: "mcp",
}
PLAIN_TYPES = {str: "text", int: "integer", float: "number", bool: "boolean", Any: "anything"}


def pages() -> dict[Path, str]:
    return {REFERENCE / "cli.md": _page(_cli_blocks()), REFERENCE / "policy-keys.md": _page(_policy_blocks())}


def _page(blocks: Iterator[str]) -> str:
    return "\n\n".join(block for block in blocks if block) + "\n"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    lines = [_row(headings), "|---" * len(headings) + "|", *map(_row, rows)]
    return "\n".join(lines)


def _row(cells: list[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def _link(text: str, heading: str) -> str:
    return f"[{text}](#{heading.lower().replace(' ', '-')})"


# The commands


def _cli_blocks() -> Iterator[str]:
    root = click.Context(cli.main, info_name="gateway")
    commands = {context.command_path: context for context in _subcommands(root)}
    yield "# Commands"
    yield NOTICE.format(source="gateway/cli/")
    yield (
        "Every command takes `--help`, and `gateway --version` prints the version. All state is in the folder that "
        "`GATEWAY_HOME` names."
    )
    summaries = [[_link(f"`{name}`", f"gateway {name}"), summary] for name, summary in cli.COMMANDS.items()]
    yield _table(["Command", "Job"], summaries)

    shared = {}
    for heading, names in SHARED_OPTIONS.items():
        first, second = (_option_rows(commands[f"gateway {name}"]) for name in names)
        shared[heading] = [row for row in first if row in second and row[0] != "`--json`"]
        yield f"## {heading}"
        yield _table(["Option", "Meaning"], shared[heading])
    for context in commands.values():
        yield from _command_blocks(context, shared)


def _subcommands(parent: click.Context) -> Iterator[click.Context]:
    group = parent.command
    if not isinstance(group, click.Group):
        return
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        if command is None or command.hidden:
            continue
        context = click.Context(command, parent, name)
        yield context
        yield from _subcommands(context)


def _command_blocks(context: click.Context, shared: dict[str, list[list[str]]]) -> Iterator[str]:
    command = context.command
    depth = len(context.command_path.split())
    yield f"{'#' * depth} {context.command_path}"
    yield "`" + " ".join([context.command_path, *command.collect_usage_pieces(context)]) + "`"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b"):  # click's mark for lines that must not be wrapped
            yield "```" + paragraph.removeprefix("\b") + "\n```"
        else:
            yield paragraph
    rows = _option_rows(context)
    for heading, common in shared.items():
        if all(row in rows for row in common):
            yield f"It takes the {_link(heading.lower(), heading)}."
            rows = [row for row in rows if row not in common]
    yield _table(["Option", "Meaning"], rows)


def _option_rows(context: click.Context) -> list[list[str]]:
    options = [parameter for parameter in context.command.params if isinstance(parameter, click.Option)]
    records = filter(None, (option.get_help_record(context) for option in options))
    return [[f"`{spelling}`", meaning] for spelling, meaning in records]


# The keys of a policy file


def _policy_blocks() -> Iterator[str]:
    yield "# Policy keys"
    yield NOTICE.format(source="gateway/policy/format.py")
    yield (
        "These are all the keys that a [policy file](policies.md) may hold; any other is an error. A key with no "
        "default may be left out. Where the type ends in `…`, give one value or a list of them."
    )
    for model, heading in TABLES.items():
        yield f"## {heading}"
        yield inspect.cleandoc(model.__doc__ or "")
        if model.__base__ is format.Selector:
            yield f"It also takes the {_link('conditions', 'Conditions')}."
        yield _table(["Key", "Type", "Default", "Meaning"], list(_key_rows(model)))


def _key_rows(model: type[BaseModel]) -> Iterator[list[str]]:
    types = get_type_hints(model, include_extras=True)
    meanings = _field_docstrings(model)
    for key in inspect.get_annotations(model):
        if key not in meanings:
            raise ValueError(f"{model.__name__}.{key} needs a docstring on the line after it.")
        yield [f"`{key}`", _type_name(types[key]), _default(model.model_fields[key]), meanings[key]]


def _field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """pydantic's `use_attribute_docstrings` would read the source each time that the gateway starts."""
    (definition,) = ast.parse(inspect.getsource(model)).body
    docstrings = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                docstrings[key] = text
    return docstrings


def _type_name(annotation: Any) -> str:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _type_name(annotation.__value__)
    if origin is Annotated:
        if any(isinstance(extra, BeforeValidator) for extra in arguments):  # it puts a single value in a list
            return _type_name(get_args(arguments[0])[0]) + " …"
        return _type_name(arguments[0])
    if origin in (Union, UnionType):
        return " or ".join(_type_name(member) for member in arguments if member is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is list:
        return f"list of {_type_name(arguments[0])}"
    if annotation == dict[str, Any]:  # an example, which is checked when it is tried
        return _link("call", TABLES[format.Example])
    if origin is dict:
        return f"table of {_type_name(arguments[1])}"
    if annotation in TABLES:
        return _link(TABLES[annotation].lower(), TABLES[annotation])
    return PLAIN_TYPES[annotation]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, BaseModel) or field.default in (None, "", [], {}):
        return ""
    return f"`{orjson.dumps(field.default).decode()}`"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
