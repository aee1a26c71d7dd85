"""Policy files and their verdicts. No I/O but loading."""

from gateway.policy.egress import Decision, EgressPolicy, HostPattern
from gateway.policy.loader import Policy, load_policy

__all__ = ["Decision", "EgressPolicy", "HostPattern", "Policy", "load_policy"]
