"""Policy files and their verdicts. No I/O but loading."""

from gateway.policy.egress import Decision, EgressPolicy, HostPattern
from gateway.policy.engine import Policy
from gateway.policy.loader import load_policy
from gateway.policy.reloading import Reloading

__all__ = ["Decision", "EgressPolicy", "HostPattern", "Policy", "Reloading", "load_policy"]
