"""One call's figures, from its request, its reply and its counted blocks."""

from dataclasses import dataclass, replace

from gateway.base.recent import Recent
from gateway.meter import parts, prices, truncation
from gateway.meter.parts import Counted
from gateway.meter.pricelist import PriceList
from gateway.meter.tokens import Counter
from gateway.meter.truncation import Truncation
from gateway.wire.vendors import VENDORS
from gateway.wire.view import Item, Reasoning, Reply, Request, ToolCall, Usage, item_text

_CALIBRATION_TOKENS = 2000  # in a shorter prompt, fixed overheads swamp the tokenisers' difference


@dataclass(slots=True)
class Context:
    """Every block that the model read: the request's own, and any that the provider held from recorded calls."""

    blocks: list[Counted]
    held: range = range(0)
    partial: bool = False  # the provider holds history that was not recorded
    thread: str = ""


@dataclass(slots=True)
class Figures:
    usage: Usage
    counted: int  # the local count, before reconciling
    usage_source: str | None = None
    parts: dict[str, int] | None = None
    held_parts: dict[str, int] | None = None  # how much of `unseen` is recorded history, by part
    truncation: Truncation | None = None
    price: prices.Price | None = None


class Meter:
    def __init__(self, counter: Counter, own_prices: PriceList | None = None) -> None:
        self.counter = counter
        self.own_prices = own_prices
        self._scales: dict[str | None, float] = {}  # provider tokens per local token, by model
        self._preambles: Recent[tuple[str, str | None], dict[str, tuple[int, int]]] = Recent(2000)

    def measure(
        self, request: Request, context: Context, reply: Reply, purchase: prices.Purchase, rejected: bool
    ) -> Figures:
        """`rejected`: the provider refused the call or was never reached, so there is no usage to estimate."""
        local = parts.add_up(context.blocks)
        if request.tools_overhead and _is_claude(purchase):
            local["tools"] += request.tools_overhead
        figures = Figures(reply.usage, sum(local.values()))
        if rejected and reply.usage.input is None:
            return figures
        if request.operation == "count_tokens":  # free, and nothing is generated
            figures.usage = Usage(0, 0, 0, output=0, reasoning=0)
            figures.usage_source = "provider"
            figures.parts = dict.fromkeys(parts.PARTS, 0)
            figures.price = prices.Price(0.0, "billed")
            return figures

        # No prompt is empty: a zero is a server's placeholder for "not counted".
        reported = reply.usage.input if reply.usage.input or request.operation == "warm_up" else None
        scale = self._scales.get(request.model, 1.0)
        total = round(figures.counted * scale) if reported is None else reported
        usage = replace(reply.usage, input=total)
        output_missing = usage.output is None or (reported is None and not usage.output)
        if output_missing:
            usage.output = self._count(reply.items)
            usage.reasoning = self._count([item for item in reply.items if isinstance(item, Reasoning)]) or None
        figures.usage = usage
        figures.usage_source = "estimated" if reported is None or output_missing else "provider"

        ran_hosted_tool = any(isinstance(item, ToolCall) and item.hosted for item in reply.items)
        hidden = request.hidden or context.partial or ran_hosted_tool
        prompt = usage.prompt or total
        if reported and not hidden and not local["media"] and figures.counted >= _CALIBRATION_TOKENS:
            if len(self._scales) > 500:
                self._scales.clear()
            self._scales[request.model] = min(2.0, max(0.5, prompt / figures.counted))
        earlier = self._preambles.get((context.thread, request.model)) or {}
        known = {part: tokens for part, (counted, tokens) in earlier.items() if counted == local[part]}
        figures.parts = parts.reconcile(local, prompt, total, scale if hidden else None, known)
        if reported:
            sizes = {part: (local[part], figures.parts[part]) for part in parts.PREAMBLE}
            self._preambles.put((context.thread, request.model), sizes)
        if context.held:
            held = parts.add_up(context.blocks[context.held.start : context.held.stop])
            figures.held_parts = {
                part: figures.parts[part] * held[part] // local[part] if held[part] else 0 for part in parts.PARTS[:-1]
            }
            for part, tokens in figures.held_parts.items():
                figures.parts[part] -= tokens
                figures.parts["unseen"] += tokens
        figures.truncation = truncation.find(request, reply)
        figures.price = prices.price(usage, purchase, self.own_prices)
        return figures

    def _count(self, items: list[Item]) -> int:
        return sum(self.counter.count(item_text(item)) for item in items)


def _is_claude(purchase: prices.Purchase) -> bool:
    """Other servers speak Anthropic's protocol too, without adding its tool-use instructions."""
    if purchase.url.startswith(VENDORS["anthropic"].url + "/"):
        return True
    served = "".join(purchase.models[:1]).lower()
    return "claude" in served and not prices.is_local(purchase)
