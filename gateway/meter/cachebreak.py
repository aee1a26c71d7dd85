"""Why a call read less from the cache than the call before it had left there."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise

from gateway.meter import resent
from gateway.meter.parts import Counted, add_up
from gateway.wire.jsonio import Path, show_path

# Automatic caches work in pages and leave the end of a prompt out; marked ones are exact, but our counts are not.
_SLACK_MARKED = 48
_SLACK_AUTOMATIC = 256
_MIN_AUTOMATIC = 1024  # no provider caches a shorter prompt by itself
_USUAL_LIFETIME = 300  # of an automatic cache whose request asks for none
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")
_GPT_LIFETIME = 1800
_GPT_LIFETIME_SINCE = (5, 6)
_LOOKBACK = 20  # positions before a mark in which an earlier entry is still found
_CAUSES = {"tool": "tools", "system": "system"}  # by the kind of the block that differs; otherwise "history"
COMPACTION_ABOVE = 20_000
COMPACTION_SHARE = 0.6


@dataclass(slots=True)
class CachedPrompt:
    """A call, as far as the cache is concerned. `blocks` and what follows are loaded only when a break is suspected."""

    at: float
    model: str | None
    upstream: str
    input: int  # what the prompt's blocks amount to, provider tools aside
    read: int
    written: int | None
    ttl: int | None  # 0: caching needs marks, and there are none. None: automatic
    blocks: Sequence[Counted] = ()
    paths: Sequence[Path | None] = ()
    marks: Sequence[int] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    chained: bool = False  # the provider held part of the prompt from earlier calls
    looks_back: bool = False  # an entry is found only a little way before a mark
    context_edits: Sequence[str] = ()

    @property
    def marked(self) -> bool:
        return bool(self.ttl == 0 or (self.written is not None and (self.written or self.marks)))

    @property
    def cached(self) -> int:
        """Tokens that it left in the cache."""
        if self.marked:
            return min(self.input, self.read + (self.written or 0))
        return self.input if self.input >= _MIN_AUTOMATIC else 0


@dataclass(frozen=True, slots=True)
class Break:
    cause: str
    where: str
    tokens: int = 0
    before: int | None = None  # positions of the blocks that differ
    after: int | None = None


def is_compaction(previous_input: int, current_input: int) -> bool:
    return previous_input > COMPACTION_ABOVE and current_input < COMPACTION_SHARE * previous_input


def automatic_lifetime(model: str | None) -> int:
    """Seconds for which an entry is sure to last when the request asks for no lifetime."""
    version = _GPT_VERSION.search(model or "")
    if version and (int(version[1]), int(version[2] or 0)) >= _GPT_LIFETIME_SINCE:
        return _GPT_LIFETIME
    return _USUAL_LIFETIME


def comparable(previous: CachedPrompt, current: CachedPrompt) -> CachedPrompt:
    """`previous`, with any history that the provider held for it in the form that `current` sends."""
    if not previous.chained:
        return previous
    placed = resent.as_sent(previous.blocks, current.blocks)
    paths = dict(enumerate(previous.paths))
    return replace(
        previous,
        blocks=[block for _, block in placed],
        paths=[None if origin is None else paths.get(origin) for origin, _ in placed],
        marks=[position for position, (origin, _) in enumerate(placed) if origin in previous.marks],
    )


def suspect(previous: CachedPrompt, current: CachedPrompt) -> bool:
    return min(previous.cached, current.input) - current.read > _slack(previous)


def predecessor(earlier: Iterable[CachedPrompt], current: CachedPrompt) -> tuple[int, CachedPrompt]:
    """Which of the latest calls, newest first, this one follows: the newest, unless that was a fork or was rewound."""
    hashes = [block.hash for block in current.blocks]
    steps = iter(earlier)
    newest = next(steps)
    for index, step in enumerate(chain([newest], steps)):
        same = next((at for at, block in enumerate(step.blocks) if hashes[at : at + 1] != [block.hash]), None)
        if same is None:
            return index, step
        was = step.blocks[same]
        now = current.blocks[min(same, len(hashes) - 1)]
        edited = was.kind in ("tool", "system") or was.kind == now.kind == "tool_result"
        if edited or not set(hashes[same:]).isdisjoint(block.hash for block in step.blocks[same + 1 :]):
            break
    return 0, newest


def find(
    previous: CachedPrompt, current: CachedPrompt, exempt: Sequence[str] = (), cache_works: bool = True
) -> Break | None:
    """`exempt`: labels of blocks that this upstream leaves out of its cache key.

    Without `cache_works`, evidence that this upstream caches at all, only a change in the request is blamed.
    """
    old = add_up(previous.blocks)
    new = add_up(current.blocks)
    # What was dropped from the conversation is not paid for again.
    kept = sum(min(old[part], new[part]) for part in old) / (sum(old.values()) or 1)
    expected = min(previous.cached, round(previous.input * kept), current.input)
    lost = expected - current.read
    if lost <= _slack(previous):
        return None
    blamed = _cause(previous, current, exempt)
    if blamed.cause == "history" and is_compaction(previous.input, current.input):
        return None
    doubtful = not cache_works or lost < max(_MIN_AUTOMATIC, expected // 20)  # automatic caches promise nothing
    if doubtful and blamed.cause in ("unexplained", "expired") and not previous.marked:
        return None
    return Break(blamed.cause, blamed.where, lost, blamed.before, blamed.after)


def _slack(previous: CachedPrompt) -> int:
    return _SLACK_MARKED if previous.marked else _SLACK_AUTOMATIC


def _cause(previous: CachedPrompt, current: CachedPrompt, exempt: Sequence[str]) -> Break:
    if previous.model != current.model:
        return Break("model", f"the model changed from {previous.model} to {current.model}")
    if previous.upstream != current.upstream:
        return Break("model", f"the upstream changed from {previous.upstream} to {current.upstream}")
    idle = current.at - previous.at
    if previous.ttl and idle > previous.ttl:
        return Break(
            "expired", f"{_duration(idle)} since the previous call; the lifetime asked for is {_duration(previous.ttl)}"
        )
    change = _first_change(previous, current, exempt)
    lapse = _lapse(previous, idle)
    if lapse and change and change.cause == "history" and _missed_before(change, previous, current):
        return lapse
    if change and change.cause != "history":
        return change
    for key in sorted(previous.settings.keys() | current.settings.keys()):
        was = previous.settings.get(key, "unset")
        now = current.settings.get(key, "unset")
        if was != now:
            return Break("settings", f"{key} changed from {was} to {now}")
    if change:
        return change
    if current.context_edits:
        return Break("context_edit", f"the provider edited the history ({', '.join(current.context_edits)[:200]})")
    if previous.marks and (misplaced := _misplaced_marks(previous, current)):
        return Break("settings", misplaced)
    if lapse:
        return lapse
    return _reshaped(previous, current) or Break("unexplained", "the request repeats the previous one and adds to it")


def _lapse(previous: CachedPrompt, idle: float) -> Break | None:
    lifetime = automatic_lifetime(previous.model)
    if previous.ttl or idle <= lifetime:
        return None
    where = f"{_duration(idle)} since the previous call; an automatic cache may last only {_duration(lifetime)}"
    return Break("expired", where)


def _missed_before(change: Break, previous: CachedPrompt, current: CachedPrompt) -> bool:
    """Whether the cache stopped serving well before the change, which therefore does not explain the loss."""
    position = change.after if change.before is None else change.before
    if not position or is_compaction(previous.input, current.input):
        return False
    intact = _offsets(previous)[position - 1]
    return intact >= _MIN_AUTOMATIC and current.read < intact / 2


def _offsets(step: CachedPrompt) -> list[float]:
    """Where each block ends, in the provider's tokens."""
    ends = list(accumulate(block.tokens for block in step.blocks))
    return [end * step.input / (ends[-1] or 1) for end in ends]


def _first_change(previous: CachedPrompt, current: CachedPrompt, exempt: Sequence[str]) -> Break | None:
    ends = _offsets(previous)
    for index, was in enumerate(previous.blocks):
        now = current.blocks[index] if index < len(current.blocks) else None
        if now and (now.hash == was.hash or (was.label == now.label and was.label in exempt)):
            continue
        if now and now.kind == was.kind and now.label == was.label and current.read > 1.1 * ends[index] + 500:
            continue  # the provider read well past this difference, so it is not the cause
        if index == len(previous.blocks) - 1 and current.blocks[-1].hash == was.hash and current.read < ends[index] / 2:
            return None  # a closing note that moves to the end on every call costs only itself
        return _describe(previous, current, index)
    return None


def _describe(previous: CachedPrompt, current: CachedPrompt, index: int) -> Break:
    was = previous.blocks[index]
    if index >= len(current.blocks):
        return Break(_CAUSES.get(was.kind, "history"), f"{_name(previous, index)} was removed", before=index)
    now = current.blocks[index]
    gone = all(block.hash != was.hash for block in current.blocks[index:])
    novel = all(block.hash != now.hash for block in previous.blocks[index:])
    if gone and novel and was.kind == "tool" and (now.kind != "tool" or now.label != was.label):
        novel = False
    if novel and (not gone or (now.kind == "tool" and was.kind != "tool")):
        return Break(_CAUSES.get(now.kind, "history"), f"{_name(current, index)} was added", after=index)
    cause = _CAUSES.get(was.kind, "history")
    if gone and novel:
        return Break(cause, f"{_name(current, index)} changed", before=index, after=index)
    if gone:
        return Break(cause, f"{_name(previous, index)} was removed", before=index)
    return Break(cause, f"{_name(current, index)} moved ahead of {was.label or was.kind}")


def _name(step: CachedPrompt, index: int) -> str:
    block = step.blocks[index]
    what = {"tool": "tool", "tool_call": "the call of", "tool_result": "the result of"}.get(block.kind)
    files = [segment.label for segment in block.segments if segment.source == "instructions"]
    name = f"{what} {block.label}" if what and block.label else block.label or f"{block.kind.replace('_', ' ')} text"
    path = step.paths[index] if index < len(step.paths) else None
    place = show_path(path) if path else f"block {index + 1}"
    return f"{name} at {place}" + (f" (holds {', '.join(files[:3])})" if files else "")


def _misplaced_marks(previous: CachedPrompt, current: CachedPrompt) -> str | None:
    last = max(previous.marks)
    if not current.marks:
        return "the request has no cache mark" if current.ttl == 0 else None
    if current.ttl == 0 or not previous.marked:
        return None
    if max(current.marks) < last:
        return f"the last cache mark moved back, to {_name(current, max(current.marks))}"
    nearest = min(mark for mark in current.marks if mark >= last)
    if not current.looks_back or _positions(current.blocks[last : nearest + 1]) <= _LOOKBACK:
        return None
    return f"no cache mark lies within {_LOOKBACK} blocks after the previous one, at {_name(current, last)}"


def _positions(blocks: Sequence[Counted]) -> int:
    """How far the last block lies from the first. A run of calls, or of results, is one position."""
    kinds = (block.kind for block in blocks)
    return sum(kind != before or kind not in ("tool_call", "tool_result") for before, kind in pairwise(kinds))


def _reshaped(previous: CachedPrompt, current: CachedPrompt) -> Break | None:
    """A list of one text turned into a string, or back. It should not matter, but is reported to on occasion."""
    ends = _offsets(previous)
    for index, (was, now) in enumerate(zip(previous.paths, current.paths, strict=False)):
        if was and now and len(was) != len(now):
            shapes = "a list to a string" if len(now) < len(was) else "a string to a list"
            where = f"{show_path(min(was, now, key=len))} changed shape from {shapes}, with the same text"
            # Harnesses do this on every call to the block that loses the moving mark. It is to blame only if
            # everything up to the mark before it was read.
            earlier = [ends[mark] for mark in previous.marks if mark < index]
            routine = index in previous.marks and earlier and current.read < max(earlier) / 2
            return Break("unexplained", f"no content changed; {where}") if routine else Break("history", where)
    return None


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
