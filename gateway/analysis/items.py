"""What each schema, instruction file and tool result cost, over every call that carried it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from gateway.analysis import bill
from gateway.analysis.detail import context_parts
from gateway.meter.parts import PARTS
from gateway.store import contents, packing
from gateway.store.database import Row, rows
from gateway.store.library import Database
from gateway.wire.jsonio import compact, loads

_TOP_RESULTS = 20
_IN = "IN (SELECT value FROM json_each(?))"


@dataclass(slots=True, eq=False)
class Item:
    """Blocks that are reported as one, such as every version of a tool's schema."""

    kind: str  # "tool", "server_notes", "instructions", "result", or "" for what is not listed
    name: str = ""
    server: str = ""
    block: int = 0
    carried: float = 0  # tokens, over all calls
    cost: float = 0
    calls: int = 0
    priced: int = 0  # of those calls
    last_call: int = 0
    pieces: int = 0  # equal results share a block, so one call can carry it many times

    def figures(self) -> Row:
        return {
            "tokens": round(self.carried / (self.pieces if self.kind == "result" else self.calls)),
            "calls": self.calls,
            "carried_tokens": round(self.carried),
            "cost": self.cost if self.priced else None,
            "unpriced_calls": self.calls - self.priced,
        }


type Piece = tuple[str, int, Item]  # part, local tokens, and whose they are


class Itemiser:
    """Give `add` each call. `ids` holds the calls' blocks in cache order."""

    def __init__(self, db: Database, calls: list[Row], currency: str) -> None:
        self._currency = currency
        self._call_ids = compact([call["id"] for call in calls])
        self.asked = rows(
            db, f"SELECT * FROM tool_calls WHERE call {_IN} ORDER BY call DESC, position DESC", self._call_ids
        )
        self.ids: dict[int, list[int]] = {}
        new: set[int] = set()
        sql = f"SELECT call, base, blocks FROM contents WHERE call {_IN} ORDER BY call"
        for call, base, stored in db.execute(sql, [self._call_ids]).fetchall():
            if base is not None and base not in self.ids:
                resolved = contents.resolve(db, base)
                self.ids[base] = resolved.ids if resolved else []
                new.update(self.ids[base])
            delta = loads(stored)
            self.ids[call] = packing.expand(delta, self.ids.get(base, ()))
            new.update(entry for entry in delta if isinstance(entry, int))
        self.blocks = contents.blocks_by_id(db, new)
        self._items: dict[tuple[str, str, str, int], Item] = {}
        self._rest = Item("")
        self._pieces = {id_: self._cut(id_) for id_ in self.blocks}

    def _cut(self, id_: int) -> list[Piece]:
        block, pieces = self.blocks[id_], []
        for segment in block.segments:
            if block.kind == "tool":
                key = ("tool", block.label, block.server, 0)
            elif block.kind == "tool_result":
                key = ("result", block.label, block.server, id_)
            elif segment.source == "server":
                key = ("server_notes", "", segment.label, 0)
            elif segment.source == "instructions":
                key = ("instructions", segment.label, "", 0)
            else:
                pieces.append((segment.part, segment.tokens, self._rest))
                continue
            pieces.append((segment.part, segment.tokens, self._items.setdefault(key, Item(*key))))
        return pieces

    def lay_out(self, call: Row) -> tuple[list[Piece], list[float]]:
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

    def add(self, call: Row) -> dict[str, float] | None:
        """Charge a call to its items, and return its bill."""
        pieces, sizes = self.lay_out(call)
        costs = bill.price_in_order(call, sizes, bill.exchange_rate(call, self._currency))
        cost = bill.amount(call, self._currency)
        id_, priced = call["id"], cost is not None and bool(call["rates"] or not cost)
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
        return bill.settle(call, by_part, self._currency)

    def of_kind(self, kind: str) -> list[Item]:
        """Dearest first."""
        found = (item for item in self._items.values() if item.kind == kind and item.calls)
        return sorted(found, key=lambda item: (-item.cost, -item.carried))

    def listing(self) -> Row:
        asked = self.asked
        uses = Counter((one["server"] or "", one["name"]) for one in asked)
        copies = Counter(one["result_block"] for one in asked)
        origin = {one["result_block"]: one for one in asked}
        tools = [
            {"name": item.name, "server": item.server or None, "uses": uses[item.server, item.name], **item.figures()}
            for item in self.of_kind("tool")
        ]
        by_tool: dict[str, list[Row]] = defaultdict(list)
        results = []
        for item in self.of_kind("result"):
            source = origin.get(item.block, {})
            name = source.get("name") or item.name
            results.append({"tool": name or None, "call": source.get("call"), "summary": source.get("summary")})
            results[-1] |= {"copies": copies[item.block] or 1, **item.figures()}
            by_tool[name].append(results[-1])
        return {
            "tools": tools,
            "servers": self._schemas(tools),
            "instruction_files": [{"name": item.name, **item.figures()} for item in self.of_kind("instructions")],
            "tool_results": results[:_TOP_RESULTS],
            "results_by_tool": ranked(
                {"tool": name or None, "results": sum(one["copies"] for one in found), **together(found)}
                for name, found in by_tool.items()
            ),
        }

    def _schemas(self, tools: list[Row]) -> list[Row]:
        notes = {item.server: item.figures() for item in self.of_kind("server_notes")}
        servers = []
        for name in dict.fromkeys(filter(None, [*(tool["server"] for tool in tools), *notes])):
            own = [tool for tool in tools if tool["server"] == name]
            row = {"name": name, "tools": len(own)}
            servers.append(row | together([*own, notes[name]] if name in notes else own))
        return ranked(servers)


def together(items: list[Row]) -> Row:
    return {
        "tokens": sum(item["tokens"] for item in items),
        "calls": max(item["calls"] for item in items),
        "carried_tokens": sum(item["carried_tokens"] for item in items),
        "cost": bill.known_sum([item["cost"] for item in items]),
        "unpriced_calls": max(item["unpriced_calls"] for item in items),
    }


def ranked(items: Iterable[Row]) -> list[Row]:
    return sorted(items, key=lambda item: (-(item["cost"] or 0), -item["carried_tokens"]))
