"""Checks on what a harness may do without asking."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gateway.audit.document import Document, Key
from gateway.audit.findings import Declared
from gateway.audit.launchers import program
from gateway.audit.layout import Rules
from gateway.audit.servers import line_holds_secret, report_secret

_ANY = ("", "*", "**", ":*", "domain:*")
_HOST = re.compile(r"://[^\s*]|localhost|\w\.\w")


@dataclass(frozen=True)
class Rule:
    key: Key
    verdict: str
    tool: str
    argument: str


def check(document: Document) -> None:
    _switches(document)
    known = document.layout.rules
    rules = list(_rules(document))
    for position, rule in enumerate(rules):
        if line_holds_secret(rule.argument):
            report_secret(document, rule.key)
        if rule.verdict != "allow":
            continue
        # In lists a denial wins; in a table, the last match does.
        rivals = [later for later in rules[position + 1 :] if _table(later) == _table(rule)] if known.tables else rules
        if any(_overrides(rival, rule) for rival in rivals):
            continue
        if reach := _reach(rule, known):
            document.report(rule.key, "broad", f"This rule allows {reach[0]} without asking.", reach[1])
        if rule.tool not in known.not_tools:
            below = [f"{rule.tool}__*"] if re.fullmatch(known.whole_server, rule.tool) else []
            names = (rule.tool, *known.covers.get(rule.tool, []), *below)
            document.audit.tools.append(Declared(document.harness, document.place(rule.key), names, "", known.mcp_name))


def check_env_is_denied(documents: Sequence[Document]) -> None:
    """For one harness's files that apply together: a rule in any of them will do."""
    known = documents[0].layout.rules
    able = [document for document in documents if document.path.name not in known.no_rules_in]
    if not known.read or not able:
        return
    for rule in (rule for document in able for rule in _rules(document)):
        pattern = re.sub(r"^(?:\./|/+)?(?:\*\*/)?", "", rule.argument) or "*"
        if rule.verdict == "deny" and fnmatchcase(known.read, rule.tool) and fnmatchcase(".env", pattern):
            return
    key = tuple((known.deny or known.tables)[0].split("."))
    able[0].report(key, "env-readable", "No rule denies reading .env.", known.deny_env)


def _switches(document: Document) -> None:
    for switch in document.layout.switches:
        for key, table in document.each(switch.within, dict):
            own = [name for name in switch.when if name in table]
            for name in own:
                if isinstance(switch.when[name], bool):
                    document.expect((*key, name), table[name], bool)
                else:
                    document.expect((*key, name), table[name], str, dict)
            settings = document.data | table if switch.inherits else table
            holds = all(settings.get(name) == value for name, value in switch.when.items())
            if own and holds and not (switch.unless and switch.unless in table):
                document.report((*key, own[0]), switch.check, switch.message, switch.fix)


def _rules(document: Document) -> Iterator[Rule]:
    known = document.layout.rules
    for verdict, places in (("allow", known.allow), ("deny", known.deny)):
        for key, items in document.each(places, list):
            for at, text in document.texts(key, items):
                tool, _, argument = text.strip().partition("(")
                yield Rule(at, verdict, tool.strip(), argument.removesuffix(")").strip())
    for key, table in document.each(known.tables, dict, str):
        if isinstance(table, str):
            yield Rule(key, table, "*", "")
            continue
        for tool, value in table.items():
            if isinstance(value, str):
                yield Rule((*key, tool), value, tool, "")
            elif document.expect((*key, tool), value, dict, str):
                for argument, said in value.items():
                    if document.expect((*key, tool, argument), said, str):
                        yield Rule((*key, tool, argument), said, tool, argument)


def _table(rule: Rule) -> Key:
    return rule.key[: -2 if rule.argument else -1]


def _overrides(rival: Rule, rule: Rule) -> bool:
    return rival.verdict != "allow" and rival.tool in ("*", rule.tool) and rival.argument in (*_ANY, rule.argument)


def _reach(rule: Rule, known: Rules) -> tuple[str, str] | None:
    """What a broad rule allows, and the fix. The rule's own text may hold a secret, so it is never quoted."""
    if rule.argument in _ANY:
        if rule.tool == "*":
            return "every tool", "Allow single tools and commands."
        if rule.tool in known.shell:
            return "any shell command", "Allow single commands, such as the project's tests."
        if rule.tool in known.fetch:
            return "fetching any URL", "Allow single domains, or let the harness ask."
        if re.fullmatch(known.whole_server, rule.tool):
            return "every tool of an MCP server", "Allow its tools by name."
    elif rule.tool in known.shell and (known.prefixes or "*" in rule.argument):
        first, _, rest = rule.argument.partition("*")[0].rstrip(": ").partition(" ")
        name = program(first)
        if name in ("curl", "wget") and not _HOST.search(rest):
            return f"{name} with any argument", "Allow the exact command, or let the harness ask."
        if name in ("sh", "bash", "zsh") and rest in ("", "-c"):
            return f"any shell command, through {name},", "Allow single commands, such as the project's tests."
    return None
