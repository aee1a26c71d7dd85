"""What `[egress]` says of the hosts that a call names. No name is looked up."""

from dataclasses import replace

from gateway.policy.action_tests import host_and_port
from gateway.policy.actions import UNRESOLVED, Fetch
from gateway.policy.egress import EgressPolicy, is_local
from gateway.policy.engine import Explanation, Match, describe
from gateway.policy.verdict import Verdict


def with_egress(explanation: Explanation, egress: EgressPolicy) -> Explanation:
    fetches = [action for use in explanation.uses for action in use.actions if isinstance(action, Fetch)]
    denials = [verdict for fetch in fetches if (verdict := _denial(fetch, egress))]
    if not denials:
        return explanation
    verdict = explanation.verdict if explanation.verdict.level == "deny" else denials[0]
    return replace(explanation, verdict=verdict, matches=[*explanation.matches, *map(Match, denials)])


def _denial(fetch: Fetch, egress: EgressPolicy) -> Verdict | None:
    host, port = host_and_port(fetch.url)
    if not host or UNRESOLVED in host or is_local(host):
        return None
    decision = egress.by_name(host, port)
    if decision is None or decision.allowed:
        return None
    return Verdict("deny", "egress", f"The proxy refuses this connection: {decision.rule}.", describe(fetch))
