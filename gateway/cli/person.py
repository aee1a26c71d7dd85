"""Telling a person from the agent that the guard is there to stop."""

import os
from pathlib import Path

from gateway.store import approvals
from gateway.store.approvals import ApprovalRow


def is_run_by_a_harness(waiting: list[ApprovalRow]) -> bool:
    return approvals.INSIDE_A_RUN in os.environ or not _ancestors().isdisjoint(question["pid"] for question in waiting)


def is_at_a_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def _ancestors() -> set[int]:
    """Empty where there is no /proc."""
    ancestors: set[int] = set()
    pid = os.getppid()
    while pid > 1 and pid not in ancestors and (stat := Path(f"/proc/{pid}/stat")).exists():
        ancestors.add(pid)
        pid = int(stat.read_text(errors="replace").rpartition(")")[2].split()[1])
    return ancestors
