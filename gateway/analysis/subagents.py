"""What each sub-agent of a report was asked to do, and what it cost."""

from collections import defaultdict
from typing import NamedTuple

from gateway.analysis.bill import known_sum
from gateway.analysis.conversation import opening_prompts
from gateway.analysis.report_json import BreakIncident, SessionReport, ThreadTotals
from gateway.store.library import Database


class Subagent(NamedTuple):
    number: int  # in the order that they began
    first_call: int
    task: str  # empty where text was not kept, or is not wanted
    totals: ThreadTotals
    breaks: list[BreakIncident]

    @property
    def cost_of_breaks(self) -> float | None:
        return known_sum([broken["cost"] for broken in self.breaks])


def subagents(db: Database, report: SessionReport, with_text: bool) -> dict[str, Subagent]:
    """By thread."""
    threads = [thread for thread in report["threads"] if thread["kind"] == "subagent"]
    first_call = {point["thread"]: point["id"] for point in reversed(report["series"])}
    thread_of = {point["id"]: point["thread"] for point in report["series"]}
    breaks = defaultdict(list)
    for broken in report["cache_breaks"]:
        breaks[thread_of[broken["call"]]].append(broken)
    tasks = opening_prompts(db, [first_call[thread["id"]] for thread in threads]) if with_text else {}
    by_thread = {}
    for number, thread in enumerate(threads, 1):
        call = first_call[thread["id"]]
        by_thread[thread["id"]] = Subagent(number, call, tasks.get(call, ""), thread, breaks[thread["id"]])
    return by_thread
