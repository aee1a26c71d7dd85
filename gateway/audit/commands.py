"""Commands that a harness runs unasked, judged by the default policy. They are only ever read."""

import re
from functools import cache

from gateway.audit import runners
from gateway.audit.document import Document
from gateway.audit.findings import AuditFinding, KeyLocation
from gateway.harnesses.profile import load_profiles, toolbox
from gateway.policy.engine import UNKNOWN, Policy, shell_call
from gateway.policy.examples import GATEWAY_HOME, PLACE
from gateway.policy.loader import load_policy
from gateway.policy.verdict import Situation, Verdict

_DOWNLOADS = "downloaded-code."
_PREFER_INSTALLED = ("npx", "bunx", "npm", "bun")  # these run the project's own copy where it has one
_REPOSITORY = re.compile(r"\$\(git rev-parse --show-toplevel[^()]*\)")


def check(document: Document, place: KeyLocation, command: str) -> None:
    verdicts = _verdicts(document, command)
    known = [verdict for verdict in verdicts if verdict.rule != UNKNOWN]
    if known:
        _report(document, place, max(known, key=_is_grave))
    elif verdicts:
        document.skip_at(place, "is a command whose effect cannot be told from its text")
    for words in (inner for outer in runners.split(command) for inner in runners.commands(outer)):
        pin = runners.missing_pin(words)
        if pin and _always_fetches(words):
            message = "This command fetches a package with no exact version, so its code can change unseen."
            document.audit.findings.append(AuditFinding.at(place, "unpinned", message, f"Pin it with {pin}."))


def check_for_downloads(document: Document, place: KeyLocation, command: str) -> None:
    """For a server, whose ordinary work includes reading credentials and starting containers."""
    for verdict in _verdicts(document, command):
        if str(verdict.rule).startswith(_DOWNLOADS):
            _report(document, place, verdict)


@cache
def _policy() -> Policy:
    return load_policy(["builtin:default"], toolbox(load_profiles()))


def _verdicts(document: Document, command: str) -> list[Verdict]:
    command = _REPOSITORY.sub(PLACE.workspace, command).replace("${/}", "/")
    for name in map(re.escape, document.layout.hooks.folders):
        command = re.sub(rf"\${name}\b|\$\{{{name}(?::?-[^{{}}$`]*)?\}}", PLACE.workspace, command)
    explanation = _policy().explain(shell_call(command), Situation(PLACE, gateway_home=GATEWAY_HOME))
    verdicts = [match.verdict for match in explanation.matches if match.lifted_by is None]
    return [verdict for verdict in verdicts if verdict.level in ("ask", "deny")]


def _is_grave(verdict: Verdict) -> bool:
    return verdict.level == "deny" or str(verdict.rule).startswith((_DOWNLOADS, "credentials.send"))


def _report(document: Document, place: KeyLocation, verdict: Verdict) -> None:
    """A rule's reason never quotes the command. What follows its first sentence is advice for a model."""
    reason = verdict.reason.partition(". ")[0].removesuffix(".")
    message = f"This command runs without asking, and meets the rule {verdict.rule}. {reason}."
    fix = "Remove it, or run a reviewed script that is kept with the project."
    check = "command" if _is_grave(verdict) else "sensitive"
    document.audit.findings.append(AuditFinding.at(place, check, message, fix))


def _always_fetches(words: list[str]) -> bool:
    if runners.program(words[0]) not in _PREFER_INSTALLED:
        return True
    return words[1] in ("-y", "--yes") or any(word.endswith("@latest") for word in words)
