"""Permission rules in each of the ways that harnesses write them, as one kind of record."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import regex

from gateway.audit.breadth import PROBE, SAMPLES, SAMPLES_THAT_FETCH
from gateway.audit.document import Document, Key

_RULE = re.compile(r"[^\s,()]+(?:\((?:[^()]|\([^()]*\))*\)?)?")
_SLASHED = re.compile(r"/(.+)/[a-z]*")
_VERDICTS = ("allow", "ask", "ask_user", "prompt", "deny", "forbidden")
_MAX_ALTERNATIVES = 200


@dataclass(frozen=True)
class PermissionRule:
    key: Key
    verdict: str
    tool: str
    argument: str
    priority: float = 0


def read_rules(document: Document) -> Iterator[PermissionRule]:
    syntax = document.layout.rules
    for verdict, places in (("allow", syntax.allow), ("deny", syntax.deny)):
        for key, items in document.each(places, list):
            for at, text in document.texts(key, items):
                yield from _written(document, at, verdict, text)
    yield from _tables(document)
    yield from _approved(document)
    for key, record in document.each([f"{place}.[]" for place in syntax.records.at], dict):
        yield from _record(document, key, record)
    if document.role == "skill":
        for key, value in document.each(document.layout.skills.tools, str, list):
            for at, text in _one_or_many(document, key, value):
                for rule in _RULE.findall(text):
                    yield from _written(document, at, "allow", rule.strip("[]\"'"))


def _written(document: Document, key: Key, verdict: str, text: str) -> Iterator[PermissionRule]:
    tool, bracket, argument = text.strip().partition("(")
    if bracket and not argument.endswith(")"):
        document.skip(key, "lacks its closing bracket")
        return
    yield PermissionRule(key, verdict, tool.strip(), argument.removesuffix(")").strip())


def _tables(document: Document) -> Iterator[PermissionRule]:
    for key, table in document.each(document.layout.rules.tables, dict, str):
        if isinstance(table, str):
            yield PermissionRule(key, table, "*", "")
            continue
        for tool, value in table.items():
            if isinstance(value, str):
                yield PermissionRule((*key, tool), value, tool, "")
            elif document.expect((*key, tool), value, dict, str):
                for argument, verdict in value.items():
                    if document.expect((*key, tool, argument), verdict, str):
                        yield PermissionRule((*key, tool, argument), verdict, tool, argument)


def _approved(document: Document) -> Iterator[PermissionRule]:
    for key, table in document.each(document.layout.rules.approved, dict):
        for command, value in table.items():
            at = (*key, command)
            approves = value.get("approve") if isinstance(value, dict) else value
            if not (document.expect(at, approves, bool) and approves):
                continue
            slashed = _SLASHED.fullmatch(command)
            starts = _matching_starts(document, at, slashed[1], str) if slashed else [command]
            yield from (PermissionRule(at, "allow", _shell_name(document), start) for start in starts)


def _record(document: Document, key: Key, record: dict[str, Any]) -> Iterator[PermissionRule]:
    syntax = document.layout.rules
    names = syntax.records
    is_ignored = any(record.get(name) == value for name, value in names.ignored_with.items())
    if is_ignored or any(name in record for name in names.conditions):
        return
    verdict = record.get(names.verdict, names.defaults.get("verdict"))
    if not isinstance(verdict, str) or verdict.lower() not in _VERDICTS:
        document.skip(key, f"has no known {names.verdict}")
        return
    if verdict != "allow" and any(name in record for name in names.ignored_with):
        return  # it holds only at times, so it overrides nothing
    is_about_commands = names.prefix in record or names.regex in record
    usual_tool = _shell_name(document) if is_about_commands else names.defaults.get("tool", "*")
    tools = [tool for _, tool in _one_or_many(document, (*key, names.tool), record.get(names.tool, usual_tool))]
    if document.expect((*key, names.server), record.get(names.server), str):
        tools = [syntax.mcp_name.format(server=record[names.server], tool=tool) for tool in tools]
    priority = record.get(names.priority)
    if not isinstance(priority, int | float):
        priority = 0
    for tool, start in product(tools, _starts(document, key, record)):
        yield PermissionRule(key, verdict.lower(), tool, start, priority)


def _starts(document: Document, key: Key, record: dict[str, Any]) -> list[str]:
    """The starts of the commands that a record covers. An empty one stands for all."""
    names = document.layout.rules.records
    if names.prefix in record:
        return [start for _, start in _one_or_many(document, (*key, names.prefix), record[names.prefix])]
    if names.regex in record:
        return _matching_starts(document, (*key, names.regex), f"^(?:{record[names.regex]})", str)
    if names.arguments in record:
        pattern = str(record[names.arguments])
        return _matching_starts(document, (*key, names.arguments), pattern, '{{\0"command":"{}"\0}}'.format)
    if not names.words:
        return [""]
    if not isinstance(record.get(names.words), list):
        document.skip(key, f"has no list in {names.words}")
        return []
    choices = [[text for _, text in _one_or_many(document, key, word)] for word in record[names.words]]
    starts = [" ".join(words) for words in islice(product(*choices), _MAX_ALTERNATIVES + 1)]
    if len(starts) > _MAX_ALTERNATIVES:
        document.skip(key, f"has more than {_MAX_ALTERNATIVES} alternatives")
    return starts


def _matching_starts(document: Document, key: Key, pattern: str, subject: Callable[[str], str]) -> list[str]:
    if re.search(r"\{\d{4}", pattern) or len(re.findall(r"\{\d", pattern)) > 2:  # compiling writes repeats out
        document.skip(key, "has repeat counts that are too large")
        return []
    try:
        for start in ("", *SAMPLES, *SAMPLES_THAT_FETCH):
            if regex.search(pattern, subject(f"{start} {PROBE}".strip()), timeout=0.2):
                return [start]
    except (regex.error, TimeoutError, ValueError, KeyError, OverflowError):
        document.skip(key, "is a regular expression that is not valid or is too slow")
    return []


def _shell_name(document: Document) -> str:
    return next((name for spec in document.tools if spec.shell for name in spec.names), "*")


def _one_or_many(document: Document, key: Key, value: Any) -> list[tuple[Key, str]]:
    return [(key, value)] if isinstance(value, str) else document.texts(key, value)
