"""What came of each rule over a period."""

from collections import Counter, defaultdict
from typing import NamedTuple

from gateway.analysis.verdicts import is_notable, was_denied, was_undelivered
from gateway.store import firings as stored
from gateway.store.filters import Filter
from gateway.store.firings import FiringRow
from gateway.store.library import Database

OUTCOMES = {
    "stopped": "Stopped",
    "approved": "Approved",
    "requested": "You asked for it",
    "warned": "Warned",
    "dry-run": "Would be stopped",
}
DEFAULT_RULE = "(default)"
_EXAMPLES = 8


class RuleActivity(NamedTuple):
    rule: str
    counts: Counter[str]  # by outcome
    sessions: int
    latest: list[FiringRow]


def firings(db: Database, filter_: Filter) -> list[FiringRow]:
    """The latest first. A rule that fired on a tool call and again on the MCP call that it became counts once."""
    rows = stored.in_replies(db, filter_)
    passed_on = Counter((row["rule"], row["arguments_hash"]) for row in rows if not was_denied(row))
    for row in stored.at_mcp_doors(db, filter_):
        if passed_on[row["rule"], row["arguments_hash"]]:
            passed_on[row["rule"], row["arguments_hash"]] -= 1
        else:
            rows.append(row)
    rows += stored.on_connections(db, filter_)
    notable = [row for row in rows if is_notable(row) and not was_undelivered(row)]
    return sorted(notable, key=lambda row: -row["at"])


def rule_of(firing: FiringRow) -> str:
    return firing["rule"] or DEFAULT_RULE


def outcome_of(firing: FiringRow) -> str:
    if was_denied(firing):
        return "stopped"
    if firing["decision"] == "dry-run":
        return "dry-run"
    if firing["decision"] == "requested":
        return "requested"
    return "approved" if firing["decision"] else "warned"


def by_rule(rows: list[FiringRow]) -> list[RuleActivity]:
    """The rules that stopped most come first."""
    grouped = defaultdict(list)
    for row in rows:
        grouped[rule_of(row)].append(row)
    rules = []
    for rule, own in grouped.items():
        sessions = {row["session"] for row in own if row["session"]}
        rules.append(RuleActivity(rule, Counter(map(outcome_of, own)), len(sessions), own[:_EXAMPLES]))
    return sorted(rules, key=lambda rule: (-rule.counts["stopped"], -rule.counts.total(), rule.rule))


def totals(rules: list[RuleActivity]) -> Counter[str]:
    return sum((rule.counts for rule in rules), Counter())
