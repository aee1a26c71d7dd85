"""What a call cost: by the user's price list, else the provider's own figure, else the list price."""

import re
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from gateway.meter import bedrock_prices, catalogue, local_models, supplement
from gateway.meter.catalogue import PriceEntry
from gateway.meter.pricelist import PriceList
from gateway.wire.view import Usage

_TOKEN_PRICES = frozenset(
    ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "web_searches_kcount")
)


@dataclass(frozen=True, slots=True)
class Rates:
    """Per million tokens."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_long: float
    output: float

    def cost(self, usage: Usage) -> float:
        total, read, written, long = nested(usage)
        fresh = (total - read - written) * self.input + (written - long) * self.cache_write
        return (fresh + read * self.cache_read + long * self.cache_write_long + (usage.output or 0) * self.output) / 1e6

    def miss_cost(self, tokens: int, written: int | None, long: bool) -> float:
        """What `tokens` cost beyond a cache read, in a call that wrote `written` tokens to the cache."""
        write = self.cache_write_long if long else self.cache_write
        paid = write if written else self.input
        return tokens * (paid - self.cache_read) / 1e6


@dataclass(frozen=True, slots=True)
class Price:
    amount: float
    source: str  # "user", "billed", "local", "supplement", or the provider whose list price this is
    rates: Rates | None = None
    currency: str = "USD"
    usd_rate: float | None = 1.0  # dollars for one unit of the currency

    @property
    def usd(self) -> float | None:
        if self.usd_rate is None:
            return 0.0 if self.amount == 0 else None
        return self.amount * self.usd_rate


@dataclass(frozen=True, slots=True)
class Purchase:
    """What decides a price besides the counts."""

    models: tuple[str, ...]  # as served, then as requested
    at: float
    url: str = ""
    upstream: str = ""
    tier: tuple[tuple[str, str], ...] = ()


def nested(usage: Usage) -> tuple[int, int, int, int]:
    """Input, reads, writes and long writes, each fitting inside the last: providers do report counts that don't."""
    total = usage.input or 0
    read = min(usage.cache_read or 0, total)
    written = min(usage.cache_write or 0, total - read)
    return total, read, written, min(usage.cache_write_long or 0, written)


def price(usage: Usage, purchase: Purchase, own: PriceList | None = None) -> Price | None:
    """None when any part of the call has no known price."""
    if not usage.passes and not usage.fees:
        return _price_pass(usage, purchase, own)
    if usage.billed_usd is not None:  # the stated charge covers every pass
        return _price_pass(usage, purchase, own)
    passes = [
        _price_pass(part, replace(purchase, models=(part.model,)) if part.model else purchase, own)
        for part in (usage.passes or [usage]) + usage.fees
    ]
    known = [priced for priced in passes if priced]
    if len(known) < len(passes):
        return None
    if len({priced.currency for priced in known}) == 1:
        return replace(known[0], amount=sum(priced.amount for priced in known))
    dollars = [priced.usd for priced in known if priced.usd is not None]
    return Price(sum(dollars), known[0].source) if len(dollars) == len(known) else None


def _price_pass(usage: Usage, purchase: Purchase, own: PriceList | None) -> Price | None:
    if own and (entry := own.find(purchase.models, purchase.upstream)):
        write = entry.input if entry.cache_write is None else entry.cache_write
        rates = Rates(
            entry.input,
            entry.input if entry.cache_read is None else entry.cache_read,
            write,
            write if entry.cache_write_long is None else entry.cache_write_long,
            entry.output,
        )
        return Price(rates.cost(usage), "user", rates, *own.money(entry))
    listed = _list_price(usage, purchase)
    if usage.billed_usd is not None:
        return Price(usage.billed_usd, "billed", listed.rates if listed else None)
    return listed


def preload() -> None:
    catalogue.current()


def is_local(purchase: Purchase) -> bool:
    """Whether open weights ran on a server that no price list knows, so that the maker's price does not apply."""
    if not local_models.has_signs(purchase.models, purchase.url, purchase.upstream, purchase.tier):
        return False
    if any(bedrock_prices.is_sold_there(purchase.url, model) for model in purchase.models):
        return False
    return catalogue.current().provider_at(purchase.url) is None


def _list_price(usage: Usage, purchase: Purchase) -> Price | None:
    if is_local(purchase):
        is_free = local_models.is_own_machine(purchase.models, purchase.url)
        return Price(0.0, "local", Rates(0, 0, 0, 0, 0)) if is_free else None
    listing = _listing(purchase)
    if listing is None:
        return None
    standard = _listed_cost(usage, purchase, listing)
    factor = _factor(listing, purchase)
    if standard is None or standard.rates is None or factor == 1:
        return standard
    tokens = _listed_cost(replace(usage, searches=None), purchase, listing) or standard
    amount = standard.amount + tokens.amount * (factor - 1)
    rates = Rates(*(round(rate * factor, 12) for rate in astuple(standard.rates)))
    return Price(round(amount, 12), standard.source, rates)


def _listing(purchase: Purchase) -> PriceEntry | None:
    if not purchase.models:
        return None
    listed = catalogue.current()
    requested = purchase.models[-1]
    on_bedrock = bedrock_prices.listing(listed, purchase.url, requested)
    if on_bedrock or bedrock_prices.is_sold_there(purchase.url, requested):
        return on_bedrock
    listings = (listed.find(model, purchase.url, purchase.upstream) for model in purchase.models)
    return next(filter(None, listings), None)


def _factor(listing: PriceEntry, purchase: Purchase) -> float:
    """What the supplement multiplies token prices by, for tiers that the listing has no price for."""
    listed_tiers = {tier for variant in listing.model.price_variants or () for tier in variant.when.items()}
    unlisted_tiers = set(purchase.tier) - listed_tiers
    factor = 1.0
    for entry in supplement.load().factors:
        if tuple(entry.when) in unlisted_tiers and re.search(entry.match, listing.model.id):
            factor *= entry.factor
    return factor


def _listed_cost(usage: Usage, purchase: Purchase, listing: PriceEntry) -> Price | None:
    import genai_prices

    provider = listing.provider
    model = listing.model
    total, read, written, long = nested(usage)
    moment = datetime.fromtimestamp(purchase.at, UTC)
    context: Any = dict(purchase.tier)
    # A model that a provider only resells has no tiers of service there.
    is_its_own = any(model is own_model for own_model in provider.models)
    listed = vars(model.get_prices(moment, context if is_its_own else None))
    rates = _rates(listed, total)
    if not usage.searches and _TOKEN_PRICES.issuperset(key for key, value in listed.items() if value is not None):
        return Price(round(rates.cost(usage), 12), provider.id, rates)  # the library's result, in a tenth of its time
    counts = {
        "input_tokens": total,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": long,
        "output_tokens": usage.output or 0,
        "web_searches": usage.searches or 0,
    }
    modalities = {
        "input_audio_tokens": usage.audio_input,
        "cache_audio_read_tokens": max(0, usage.audio_input - (total - read)) if usage.audio_input else None,
        "output_audio_tokens": usage.audio_output,
        "input_image_tokens": usage.image_input,
        "output_image_tokens": usage.image_output,
    }
    for attempt in (counts | modalities, counts):  # the library refuses a split by modality that does not add up
        try:
            result = model.calc_price(
                genai_prices.Usage(**attempt),
                provider,
                genai_request_timestamp=moment,
                price_context=context,
            )
        except ValueError:
            continue
        return Price(float(result.total_price), provider.id, rates)
    return None


def _rates(prices: dict[str, Any], input_tokens: int) -> Rates:
    def rate(key: str, default: float) -> float:
        value = prices.get(key)
        if tiers := getattr(value, "tiers", None):
            value = next((tier.price for tier in reversed(tiers) if input_tokens > tier.start), None)
        value = prices.get(key) if value is None else value
        return default if value is None else float(getattr(value, "base", value))

    fresh = rate("input_mtok", 0)
    write = rate("cache_write_mtok", fresh)
    return Rates(
        fresh, rate("cache_read_mtok", fresh), write, rate("cache_write_1h_mtok", write), rate("output_mtok", 0)
    )
