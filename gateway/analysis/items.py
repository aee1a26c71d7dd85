"""What each schema, instruction file and tool result cost, over every call that carried it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, takewhile
from math import inf, sumprod
from operator import add

from gateway.analysis import bill
from gateway.analysis.carrying import Attendance, ByPart, Item, Pile, PromptEnd, RateStep, Stretch
from gateway.analysis.detail import context_parts
from gateway.analysis.report_json import CarriedResult, CarriedSchema, CarriedTokens, ResultsOfTool
from gateway.meter.parts import PARTS
from gateway.store import contents, queries
from gateway.store.library import Database
from gateway.store.rows import CallRecord


class _Prompt:
    """A thread's latest prompt. The preamble is kept apart, so that a change in it leaves the history in place."""

    def __init__(self, stretches: dict[int, list[Stretch]]) -> None:
        self.attendance = Attendance()
        self.preamble = Pile(stretches, self.attendance)
        self.history = Pile(stretches, self.attendance)

    def end(self, scale: ByPart, trailing: float) -> PromptEnd:
        """`trailing` is the size of what follows the last block."""
        first_turn = len(self.preamble)
        if self.preamble.changed:
            kept = self.preamble.kept
            tails = [(0, self.preamble.tail(kept)), (first_turn, self.history.tail(0))]
        else:
            kept = first_turn + self.history.kept
            tails = [(first_turn, self.history.tail(self.history.kept))]
        size = sum(sumprod(tail.tokens, scale) for _, tail in tails) + trailing
        return PromptEnd(kept, size, self.preamble.new_items() + self.history.new_items(), scale, tails)


class Itemiser:
    """Charges the calls of whole sessions to the items that they carried."""

    def __init__(self, db: Database, calls: list[CallRecord], currency: str) -> None:
        self.currency = currency
        call_ids = [call["id"] for call in calls]
        self.tool_calls = queries.tool_calls(db, call_ids)
        self.walk = contents.Walk(db)
        self.blocks = contents.blocks_of_threads(db, call_ids)
        self.copies = Counter(tool_call["result_block"] for tool_call in self.tool_calls)
        self._items: dict[tuple[str, str, str, int], Item] = {}
        self._rest = Item("")
        self._stretches = {id_: self._cut(id_) for id_ in self.blocks}
        self._of_preamble = {id_ for id_, block in self.blocks.items() if block.kind in ("tool", "system")}
        self.ends: dict[int, PromptEnd] = {}
        self.bills: dict[int, dict[str, float] | None] = {}
        threads = defaultdict(list)
        for call in calls:
            threads[call["thread"]].append(call)
        for thread in threads.values():
            self._charge_thread(thread)
        for item in self._items.values():
            item.round_off()

    def _cut(self, id_: int) -> list[Stretch]:
        block = self.blocks[id_]
        stretches = []
        for segment in block.segments:
            key = None
            if block.kind == "tool":
                key = ("tool", block.label, block.server, 0)
            elif block.kind == "tool_result" and not segment.source:
                key = ("result", block.label, block.server, id_)
            elif segment.source == "server":
                key = ("server_notes", "", segment.label, 0)
            elif segment.source in ("instructions", "skill", "skill_entry"):
                key = (segment.source, segment.label, "", 0)
            item = self._items.setdefault(key, Item(*key)) if key else self._rest
            stretches.append(Stretch(PARTS.index(segment.part), segment.tokens, item))
        return stretches

    def _charge_thread(self, calls: list[CallRecord]) -> None:
        prompt = _Prompt(self._stretches)
        for call in calls:
            parts = context_parts(call)
            by_part = dict.fromkeys(PARTS, 0.0)
            if parts is not None and call["input_tokens"]:
                self._follow(prompt, self.walk.ids(call["id"]))
                by_part = self._charge(call, parts, prompt)
            self.bills[call["id"]] = bill.settle(call, by_part, self.currency)
        self._follow(prompt, [])

    def _follow(self, prompt: _Prompt, ids: list[int]) -> None:
        preamble = list(takewhile(self._of_preamble.__contains__, ids))
        prompt.preamble.become(preamble)
        prompt.history.become(ids[len(preamble) :])

    def _charge(self, call: CallRecord, parts: dict[str, int], prompt: _Prompt) -> dict[str, float]:
        """Charge a call to its items, and return the cost of its input by part."""
        local = dict(zip(PARTS, map(add, prompt.preamble.tokens, prompt.history.tokens), strict=True))
        leading, trailing = _outside_blocks(call, parts, local)
        for part, tokens in leading + trailing:
            local[part] += tokens
        factors = {part: parts[part] / tokens if tokens else 0.0 for part, tokens in local.items()}
        scale = list(factors.values())
        before = [tokens * factors[part] for part, tokens in leading]
        after = [tokens * factors[part] for part, tokens in trailing]
        preamble_size = sumprod(prompt.preamble.tokens, scale)
        blocks_size = preamble_size + sumprod(prompt.history.tokens, scale)
        self.ends[call["id"]] = prompt.end(scale, sum(after))

        cost = bill.amount(call, self.currency)
        prompt.attendance.calls += 1
        prompt.attendance.priced += cost is not None and bool(call["rates"] or not cost)
        exchange = bill.exchange_rate(call, self.currency)
        steps = _rate_steps(call, exchange)
        of_preamble = prompt.preamble.charge(sum(before), scale, steps)
        of_history = prompt.history.charge(sum(before) + preamble_size, scale, steps)
        by_part = dict(zip(PARTS, map(add, of_preamble, of_history), strict=True))
        costs = bill.price_in_order(call, [*before, blocks_size, *after], exchange)
        del costs[len(before)]
        for (part, _), value in zip(leading + trailing, costs, strict=True):
            by_part[part] += value
        return by_part

    def of_kind(self, kind: str) -> list[Item]:
        """Dearest first."""
        items = (item for item in self._items.values() if item.kind == kind and item.calls)
        return sorted(items, key=lambda item: (-item.cost, -item.carried))

    def tools(self) -> list[CarriedSchema]:
        uses = Counter((tool_call["server"] or "", tool_call["name"]) for tool_call in self.tool_calls)
        return [
            {"name": item.name, "server": item.server or None, "uses": uses[item.server, item.name], **item.figures()}
            for item in self.of_kind("tool")
        ]

    def results(self) -> list[CarriedResult]:
        first_asker = {tool_call["result_block"]: tool_call for tool_call in reversed(self.tool_calls)}
        results: list[CarriedResult] = []
        for item in self.of_kind("result"):
            asker = first_asker.get(item.block)
            results.append(
                {
                    "tool": (asker and asker["name"]) or item.name or None,
                    "call": asker["call"] if asker else None,
                    "position": asker["position"] if asker else None,
                    "summary": asker["summary"] if asker else None,
                    "copies": self.copies[item.block] or 1,
                    **item.figures(),
                }
            )
        return results


type _Unlisted = list[tuple[str, float]]  # parts, with their tokens as counted here


def _outside_blocks(call: CallRecord, parts: dict[str, int], local: dict[str, float]) -> tuple[_Unlisted, _Unlisted]:
    """The input that stands for no block: what leads the prompt, and what follows it."""
    # The provider's own tool-use instructions are no tool's, and stay when one is dropped.
    overhead = (call["counted_tokens"] or 0) - sum(local.values())
    leading: _Unlisted = [("tools", overhead)] if overhead > 0 else []
    unseen: _Unlisted = [(part, 1) for part in PARTS if parts[part] and not local[part] and part not in dict(leading)]
    if call["passes"]:  # extra passes follow the prompt; other unseen input leads it
        return leading, unseen
    return unseen[::-1] + leading, []


def _rate_steps(call: CallRecord, exchange: float) -> list[RateStep]:
    bands = [band for band in zip(bill.bands(call), bill.band_rates(call), strict=True) if band[0]]
    edges = [*accumulate(size for size, _ in bands[:-1]), inf]
    rates = [rate * exchange for _, rate in bands]
    return [RateStep(edge, rate - after) for edge, rate, after in zip(edges, rates, [*rates[1:], 0], strict=True)]


def by_tool(results: list[CarriedResult]) -> list[ResultsOfTool]:
    groups = defaultdict(list)
    for result in results:
        groups[result["tool"]].append(result)
    totals: list[ResultsOfTool] = [
        {"tool": tool, "results": sum(result["copies"] for result in group), **together(group)}
        for tool, group in groups.items()
    ]
    return ranked(totals)


def together(items: Sequence[CarriedTokens]) -> CarriedTokens:
    return {
        "tokens": sum(item["tokens"] for item in items),
        "calls": max(item["calls"] for item in items),
        "carried_tokens": sum(item["carried_tokens"] for item in items),
        "cost": bill.known_sum([item["cost"] for item in items]),
        "unpriced_calls": max(item["unpriced_calls"] for item in items),
    }


def ranked[Listed: CarriedTokens](items: Iterable[Listed]) -> list[Listed]:
    return sorted(items, key=lambda item: (-(item["cost"] or 0), -item["carried_tokens"]))
