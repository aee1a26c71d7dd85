"""What each schema, instruction file and tool result cost, over every call that carried it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from gateway.analysis import bill
from gateway.analysis.detail import context_parts
from gateway.analysis.report_json import CarriedResult, CarriedSchema, CarriedTokens, ResultsOfTool
from gateway.meter.parts import PARTS
from gateway.store import contents, queries
from gateway.store.library import Database
from gateway.store.rows import CallRecord


@dataclass(slots=True, eq=False)
class Item:
    """Blocks that are reported as one, such as every version of a tool's schema."""

    kind: str  # "tool", "server_notes", "instructions", "skill", "skill_entry", "result", or "" if not listed
    name: str = ""
    server: str = ""
    block: int = 0
    carried: float = 0  # tokens, over all calls
    cost: float = 0
    calls: int = 0
    priced: int = 0  # of those calls
    last_call: int = 0
    pieces: int = 0  # equal results share a block, so one call can carry it many times

    def figures(self) -> CarriedTokens:
        return {
            "tokens": round(self.carried / (self.pieces if self.kind == "result" else self.calls)),
            "calls": self.calls,
            "carried_tokens": round(self.carried),
            "cost": self.cost if self.priced else None,
            "unpriced_calls": self.calls - self.priced,
        }


type Stretch = tuple[str, int, Item]  # part, local tokens, and whose they are


class PromptEnd(NamedTuple):
    """Where a prompt departs from the previous one of its thread."""

    kept: int  # how many pieces the two begin with
    added: list[tuple[Item, float]]  # the pieces after those, with their sizes in the provider's tokens


class Itemiser:
    """Charges some calls to the items that they carried. `ids` holds each call's blocks in cache order."""

    def __init__(self, db: Database, calls: list[CallRecord], currency: str) -> None:
        self.currency = currency
        call_ids = [call["id"] for call in calls]
        self.tool_calls = queries.tool_calls(db, call_ids)
        self.ids, self.blocks = contents.blocks_of_calls(db, call_ids)
        self.copies = Counter(tool_call["result_block"] for tool_call in self.tool_calls)
        self._items: dict[tuple[str, str, str, int], Item] = {}
        self._rest = Item("")
        self._pieces = {id_: self._cut(id_) for id_ in self.blocks}
        self._latest: dict[str, list[int]] = {}  # the blocks of each thread's last billed call
        self.ends: dict[int, PromptEnd] = {}
        self.bills = {call["id"]: self._charge(call) for call in calls}

    def _cut(self, id_: int) -> list[Stretch]:
        block = self.blocks[id_]
        pieces = []
        for segment in block.segments:
            if block.kind == "tool":
                key = ("tool", block.label, block.server, 0)
            elif block.kind == "tool_result" and not segment.source:
                key = ("result", block.label, block.server, id_)
            elif segment.source == "server":
                key = ("server_notes", "", segment.label, 0)
            elif segment.source in ("instructions", "skill", "skill_entry"):
                key = (segment.source, segment.label, "", 0)
            else:
                pieces.append((segment.part, segment.tokens, self._rest))
                continue
            pieces.append((segment.part, segment.tokens, self._items.setdefault(key, Item(*key))))
        return pieces

    def lay_out(self, call: CallRecord) -> tuple[list[Stretch], list[float]]:
        """The prompt's pieces in order, and their sizes in the provider's tokens."""
        parts = context_parts(call)
        if parts is None or not call["input_tokens"]:
            return [], []
        pieces = list(chain.from_iterable(map(self._pieces.__getitem__, self.ids.get(call["id"], ()))))
        local = dict.fromkeys(PARTS, 0)
        for part, tokens, _ in pieces:
            local[part] += tokens
        # The provider's own tool-use instructions are no tool's, and stay when one is dropped.
        if (overhead := (call["counted_tokens"] or 0) - sum(local.values())) > 0:
            pieces.insert(0, ("tools", overhead, self._rest))
            local["tools"] += overhead
        for part in PARTS:
            if parts[part] and not local[part]:  # extra passes follow the prompt; other unseen input leads it
                pieces.insert(len(pieces) if call["passes"] else 0, (part, 1, self._rest))
                local[part] = 1
        scale = {part: parts[part] / tokens if tokens else 0.0 for part, tokens in local.items()}
        return pieces, [tokens * scale[part] for part, tokens, _ in pieces]

    def _charge(self, call: CallRecord) -> dict[str, float] | None:
        """Charge a call to its items, and return its bill."""
        pieces, sizes = self.lay_out(call)
        if pieces:
            self._note_end(call, pieces, sizes)
        costs = bill.price_in_order(call, sizes, bill.exchange_rate(call, self.currency))
        cost = bill.amount(call, self.currency)
        id_ = call["id"]
        priced = cost is not None and bool(call["rates"] or not cost)
        by_part = dict.fromkeys(PARTS, 0.0)
        for (part, _, item), size, value in zip(pieces, sizes, costs, strict=True):
            by_part[part] += value
            if item.kind:
                item.carried += size
                item.cost += value
                item.pieces += 1
                if item.last_call != id_:
                    item.last_call = id_
                    item.calls += 1
                    item.priced += priced
        return bill.settle(call, by_part, self.currency)

    def _note_end(self, call: CallRecord, pieces: list[Stretch], sizes: list[float]) -> None:
        ids = self.ids.get(call["id"], [])
        earlier = self._latest.get(call["thread"], [])
        self._latest[call["thread"]] = ids
        shared = min(len(earlier), len(ids))
        if ids[:shared] != earlier[:shared]:
            shared = next(at for at, id_ in enumerate(ids) if id_ != earlier[at])
        # Pieces that stand for no block lead the prompt, except the one for extra passes.
        added = sum(len(self._pieces[id_]) for id_ in ids[shared:])
        first = max(0, len(pieces) - added - bool(call["passes"]))
        tail = [(item, size) for (_, _, item), size in zip(pieces[first:], sizes[first:], strict=True)]
        kept = sum(map(len, map(self._pieces.__getitem__, ids[:shared])))
        self.ends[call["id"]] = PromptEnd(kept, tail)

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
