"""Checks on what a harness may do without asking."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import product

from gateway.audit.breadth import allowed_by
from gateway.audit.document import Document, Key
from gateway.audit.findings import Declared
from gateway.audit.rules import PermissionRule, read_rules
from gateway.audit.servers import line_holds_secret, report_secret

_ANY = re.compile(r"[*: ]*|domain: ?[*.]+|(?:https?|http\*|\*):/[/*.]+|https?:?\*+")
_ALLOW_SINGLE_COMMANDS = "Allow single commands, such as the project's tests."


def check(document: Document) -> None:
    _switches(document)
    syntax = document.layout.rules
    rules = list(read_rules(document))
    overridden = _overridden(rules, last_wins=bool(syntax.tables))
    for position, rule in enumerate(rules):
        if line_holds_secret(rule.argument):
            report_secret(document, rule.key)
        if rule.verdict != "allow" or position in overridden:
            continue
        _check_breadth(document, rule)
        if rule.tool not in syntax.not_tools and document.role != "skill":
            below = [f"{rule.tool}__*"] if syntax.is_whole_server(rule.tool) else []
            names = (rule.tool, *syntax.covers.get(rule.tool, []), *below)
            document.audit.tools.append(
                Declared(document.harness, document.place(rule.key), names, "", syntax.mcp_name)
            )


def check_env_is_denied(documents: Sequence[Document]) -> None:
    """For one harness's files that apply together: a rule in any of them will do."""
    syntax = documents[0].layout.rules
    capable = [document for document in documents if document.path.name not in syntax.no_rules_in]
    if not syntax.read or not capable:
        return
    for rule in (rule for document in capable for rule in read_rules(document)):
        pattern = re.sub(r"^(?:\./|/+)?(?:\*\*/)?", "", rule.argument) or "*"
        if rule.verdict == "deny" and fnmatchcase(syntax.read, rule.tool) and fnmatchcase(".env", pattern):
            return
    key = tuple((syntax.deny or syntax.tables)[0].split("."))
    capable[0].report(key, "env-readable", "No rule denies reading .env.", syntax.deny_env)


def _switches(document: Document) -> None:
    for switch in document.layout.switches:
        for key, table in document.each(switch.within, dict):
            own = [name for name in switch.when if name in table]
            for name in own:
                if isinstance(switch.when[name], bool):
                    document.expect((*key, name), table[name], bool)
                else:
                    document.expect((*key, name), table[name], str, dict)
            settings = document.inherited | document.data | table if switch.inherits else table
            holds = all(settings.get(name) == value for name, value in switch.when.items())
            if own and holds and not (switch.unless and switch.unless in table):
                document.report((*key, own[0]), switch.check, switch.message, switch.fix)


def _overridden(rules: list[PermissionRule], last_wins: bool) -> set[int]:
    """The positions of the allowances that a stricter rule undoes: any in lists, and a later one in a table."""
    numbered = list(enumerate(rules))[::-1]
    if not last_wins:
        numbered.sort(key=lambda entry: entry[1].verdict == "allow")
    strictest: dict[tuple[Key, str, str], float] = {}  # a table, a tool and an argument -> the highest priority
    positions = set()
    for position, rule in numbered:
        table = _table(rule) if last_wins else ()
        argument = "*" if _ANY.fullmatch(rule.argument) else rule.argument
        if rule.verdict != "allow":
            covered = (table, rule.tool, argument)
            strictest[covered] = max(rule.priority, strictest.get(covered, rule.priority))
            continue
        rivals = product([table], [rule.tool, "*"], [argument, "*"])
        if any(rival in strictest and strictest[rival] >= rule.priority for rival in rivals):
            positions.add(position)
    return positions


def _table(rule: PermissionRule) -> Key:
    return rule.key[: -2 if rule.argument else -1]


def _check_breadth(document: Document, rule: PermissionRule) -> None:
    """The rule's own text may hold a secret, so it is never quoted."""

    def report(allowed: str, fix: str) -> None:
        document.report(rule.key, "broad", f"This rule allows {allowed} without asking.", fix)

    syntax = document.layout.rules
    allows_any = _ANY.fullmatch(rule.argument)
    if not (allows_any or syntax.prefixes or "*" in rule.argument):
        return
    names = {rule.tool, *syntax.covers.get(rule.tool, [])}
    tools = [spec for spec in document.tools if any(fnmatchcase(own, name) for own in spec.names for name in names)]
    own_tools = [spec for spec in tools if spec in document.profile.tools]
    tools = own_tools or tools
    is_shell = any(spec.shell for spec in tools)
    if allows_any:
        if set(rule.tool) == {"*"}:
            report("every tool", "Allow single tools and commands.")
        elif is_shell:
            report("any shell command", _ALLOW_SINGLE_COMMANDS)
        elif any(spec.fetch for spec in tools):
            report("fetching any URL", "Allow single domains, or let the harness ask.")
        elif syntax.is_whole_server(rule.tool):
            report("every tool of an MCP server", "Allow its tools by name.")
    elif is_shell:
        allowed = allowed_by(rule.argument)
        if allowed:
            report(allowed, _ALLOW_SINGLE_COMMANDS)
