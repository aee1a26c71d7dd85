"""A thread's calls sent through the provider's cache again, with a change made.

Each call starts from what it really read and wrote, so with no change the replay gives the real bill, evictions and
all. The cache's rules decide what a change does to that: text that is left out is no longer read or written where it
lay, a prefix is found only within its lifetime, and a history that is replaced is written anew. A step costs the
replay what it added to the prompt, whatever the length of the thread.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from gateway.analysis import bill
from gateway.analysis.carrying import Item
from gateway.analysis.steps import SHORT_LIFETIME, BilledStep
from gateway.harnesses.levers import CompactionLever
from gateway.store.rows import CallRecord

HANDOVER = 1000  # tokens of notes with which a fresh session starts
SUMMARY = 4000  # tokens that a compaction writes, where none was recorded
CARRIED_OVER = 10_000  # and what it leaves in the context: the summary, and files read again
_MIN_STEP_DOWN = 0.8  # a compaction that leaves more of the context than this is not made
_WHOLE = 0.7  # a summary call with this share of the context was sent the conversation itself


@dataclass(frozen=True, slots=True)
class Alteration:
    left_out: Callable[[Item, float], float] | None = None  # how much of a piece of this size is not sent
    cuts_results: bool = False  # whether `left_out` is asked about tool results
    mended: Collection[str] | None = ()  # causes of cache breaks that do not happen; None is all
    caching: bool = False  # calls that ask for no cache do
    lifetime: int | None = None  # of the main thread's cache
    compact_at: int | None = None
    fresh_after: float | None = None  # seconds of pause


class Replayed(NamedTuple):
    """A call of the replay, at the rates of a recorded one."""

    step: BilledStep
    bands: list[float]
    output: float
    added: bool = False  # the change brings it about

    @property
    def call(self) -> CallRecord:
        return self.step.call

    def cost(self) -> float | None:
        paid, recorded, rates, recorded_cost, exchange = self.step.tariff
        if not paid:
            return paid
        if not rates:
            return paid if self.bands == recorded and not self.added else None
        input_cost: float = sum(map(mul, self.bands, rates))
        if self.added:
            return (input_cost + bill.output_cost(self.call, self.output)) * exchange
        return paid + (input_cost - recorded_cost) * exchange


def billed_steps(thread: list[BilledStep]) -> Iterator[BilledStep]:
    for step in thread:
        if step.summary:
            yield step.summary
        yield step


class _Omissions:
    """What is left out of a prompt, by where it lay."""

    def __init__(self, change: Alteration) -> None:
        self._left_out = change.left_out
        self._cuts_results = change.cuts_results
        self._positions: list[int] = []  # of the pieces that lose something
        self._starts: list[float] = []
        self._sizes: list[float] = []
        self._totals: list[float] = [0]  # before each of them, and after the last

    def follow(self, step: BilledStep) -> None:
        if not self._left_out:
            return
        kept = bisect_left(self._positions, step.end.kept)
        del self._positions[kept:], self._starts[kept:], self._sizes[kept:], self._totals[kept + 1 :]
        for position, offset, size, item in step.end.added(self._cuts_results):
            gone = self._left_out(item, size)
            if gone > 0:
                self._positions.append(position)
                self._starts.append(step.shared + offset)
                self._sizes.append(size)
                self._totals.append(self._totals[-1] + gone)

    def shorten(self, prefix: float) -> float:
        """What remains of a prefix of the prompt."""
        count = bisect_left(self._starts, prefix)
        if not count:
            return prefix
        inside = min(1, (prefix - self._starts[count - 1]) / self._sizes[count - 1])
        before = self._totals[count - 1]
        return max(0, prefix - before - inside * (self._totals[count] - before))


class ThreadReplay:
    def __init__(self, thread: list[BilledStep], change: Alteration, harness: CompactionLever) -> None:
        self._thread = thread
        self._change = change
        self._harness = harness
        self._omissions = _Omissions(change)
        self._main = thread[0].call["kind"] == "main"
        self._example = next((step for step in thread if step.compacted), None)
        self._before_example = next((before.size for before, step in pairwise(thread) if step.compacted), 0)
        self._opening: float = 0  # the first prompt: what no compaction and no fresh start removes
        self._dropped: float = 0  # history that the recorded prompt has and this one lacks; negative if the reverse
        self._previous = thread[0]
        self._previous_size: float = 0
        self._growth: float = 0  # in the previous step
        self._overdue: float | None = None  # the size at which a compaction that was put off happens
        self.calls: list[Replayed] = []
        self.restarts: list[int] = []  # the calls before which the change compacts or starts afresh
        for step in thread:
            self._play(step)

    def _play(self, step: BilledStep) -> None:
        self._omissions.follow(step)
        whole = self._omissions.shorten(step.size)
        read = self._omissions.shorten(self._found(step))
        if step is self._thread[0] or step.call["kind"] == "side":
            self._opening = whole
        elif step.compacted and not self._put_off(step, whole):
            self._keep_compaction(step)
        else:
            read = self._go_on(step, whole, read)
        size = max(min(whole, self._opening), whole - self._dropped)
        self.calls.append(Replayed(step, self._bands(step, size, read), step.call["output_tokens"] or 0))
        self._previous = step
        self._growth = max(0, size - self._previous_size)
        self._previous_size = size

    def _lifetime(self, step: BilledStep) -> int:
        return self._change.lifetime if self._main and self._change.lifetime else step.lifetime

    def _found(self, step: BilledStep) -> float:
        """How much of the recorded prompt the cache holds."""
        change = self._change
        broken = step.call["cache_break"]
        if broken and (change.mended is None or broken["cause"] in change.mended):
            return min(step.size, step.read + broken["tokens"])
        was_alive = step.idle <= step.lifetime
        alive = step.idle <= self._lifetime(step)
        if was_alive and not alive:
            return 0
        if alive and (change.caching or not was_alive) and step is not self._thread[0]:
            return max(step.read, min(step.shared, self._previous.size))
        return step.read

    def _go_on(self, step: BilledStep, whole: float, read: float) -> float:
        """Start afresh or compact if that is due. Returns what the step reads from the cache."""
        size = whole - self._dropped
        if step.compacted:
            read = self._previous_size if step.idle <= self._lifetime(step) else read
        elif read > self._opening:
            read = min(max(self._opening, read - self._dropped), max(self._previous_size, read))
        pause = self._change.fresh_after
        old_history = self._previous_size - self._opening - HANDOVER
        if pause is not None and self._main and step.new_turn and step.idle >= pause and old_history > 0:
            self._dropped += old_history
            self.restarts.append(step.call["id"])
            return min(read, self._preamble_read())
        limits = [limit for limit in (self._change.compact_at, self._overdue) if limit]
        seen = size if self._harness.counts_pending else self._previous_size
        after = self._opening + self._carried_over()
        if not limits or seen < min(limits) or after > _MIN_STEP_DOWN * size:
            return read
        self.calls.append(self._summary(step, size, read))
        self._dropped = whole - after
        self.restarts.append(step.call["id"])
        return min(read, self._preamble_read())

    def _put_off(self, step: BilledStep, whole: float) -> bool:
        """A compaction within a turn came of a full window, so it waits while the context is smaller than it was."""
        previous = self._previous
        smaller_by = previous.size - self._previous_size
        usual_step = max(0, previous.size - previous.shared)
        if step.new_turn or smaller_by <= usual_step / 2 + 1:
            return False
        self._overdue = previous.size + usual_step / 2
        self._dropped = whole - self._previous_size - self._growth
        return True

    def _keep_compaction(self, step: BilledStep) -> None:
        if summary := step.summary:
            if summary.size >= _WHOLE * self._previous.size:
                less = self._previous.size - self._previous_size
            else:
                less = summary.size * self._dropped / max(1, self._previous.size - self._opening)
            read: float = summary.read
            if summary.read > self._thread[0].size:
                read = max(0, summary.read - less)
            if self._lifetime(step) < summary.idle <= step.lifetime:
                read = 0
            bands = self._bands(summary, max(0, summary.size - less), read)
            self.calls.append(Replayed(summary, bands, summary.call["output_tokens"] or 0))
        self._dropped = 0
        self._overdue = None

    def _carried_over(self) -> float:
        if not self._example:
            return CARRIED_OVER
        return max(0, self._example.size - self._thread[0].size)

    def _preamble_read(self) -> float:
        """What is still found when the history is replaced."""
        if self._example and self._example.idle <= self._example.lifetime:
            return min(self._opening, self._example.read)
        return self._opening

    def _summary(self, step: BilledStep, size: float, read: float) -> Replayed:
        """The call that a compaction takes, modelled on a recorded one if the thread has any."""
        example = self._example
        if not example or not example.summary:
            read = read if self._harness.reads_cache else 0
            return Replayed(step, [read, 0, 0, size - read], SUMMARY, added=True)
        model = example.summary
        before = self._before_example
        if model.size >= _WHOLE * before:
            size += max(0, model.size - before)
        else:
            size = model.size * (size - self._opening) / max(1, before - self._thread[0].size)
        if model.idle <= example.lifetime and model.read <= self._thread[0].size:
            read = model.read
        return Replayed(model, self._bands(model, size, read), model.call["output_tokens"] or 0, added=True)

    def _bands(self, step: BilledStep, size: float, read: float) -> list[float]:
        read = min(read, size)
        rest = size - read
        _, long, short, fresh = step.bands
        if self._change.caching and not step.marked:
            return [read, 0, rest, 0]
        if not step.marked or (fresh and not long + short):
            return [read, 0, 0, rest]
        written = rest - min(rest, fresh)
        long_share = long / (long + short) if long + short else float(step.lifetime > SHORT_LIFETIME)
        if self._change.lifetime and self._main and step.call["kind"] == "main":
            long_share = float(self._change.lifetime > SHORT_LIFETIME)
        return [read, written * long_share, written * (1 - long_share), rest - written]
