"""Which prices apply to the recorded models, and which are missing."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TypedDict

from gateway.meter import catalogue, pricelist, prices, supplement
from gateway.meter.pricelist import PriceList
from gateway.store import pricing
from gateway.store.library import Database
from gateway.store.pricing import ModelUse
from gateway.wire.charges import LOCAL_RUNTIME
from gateway.wire.jsonio import Object, loads
from gateway.wire.view import Usage


class ListPrices(TypedDict):
    version: str  # of genai-prices
    downloaded_at: str | None
    models: int
    problem: str | None


class ModelPrice(TypedDict):
    model: str | None
    upstream: str | None
    calls: int
    unpriced_calls: int
    source: str | None
    currency: str | None
    rates: dict[str, float] | None


class PriceSheet(TypedDict):
    own_list: str | None
    genai_prices: ListPrices
    supplement: list[Object]
    models: list[ModelPrice]
    missing: list[str | None]


def price_sheet(db: Database, own_file: Path | None, names: Sequence[str] = ()) -> PriceSheet:
    """With `names`, of those models, whether or not they were recorded."""
    own = pricelist.load(own_file) if own_file else None
    uses = pricing.models_used(db)
    if names:
        uses = [use for name in names for use in _uses_of(name, uses)]
    models = [_model_price(use, own) for use in uses]
    added = supplement.load()
    entries = [*map(asdict, added.models), *map(asdict, added.factors)]
    return {
        "own_list": str(own_file) if own_file else None,
        "genai_prices": list_prices(),
        "supplement": [entry | {"checked": entry["checked"].isoformat()} for entry in entries],
        "models": models,
        "missing": list(dict.fromkeys(row["model"] for row in models if row["unpriced_calls"] or not row["source"])),
    }


def list_prices() -> ListPrices:
    listed = catalogue.current()
    downloaded = datetime.fromtimestamp(listed.downloaded_at, UTC) if listed.downloaded_at else None
    return {
        "version": catalogue.library_version(),
        "downloaded_at": downloaded.isoformat(timespec="seconds") if downloaded else None,
        "models": sum(len(provider.models) for provider in listed.snapshot.providers),
        "problem": listed.problem or None,
    }


def _uses_of(name: str, uses: list[ModelUse]) -> list[ModelUse]:
    recorded = [use for use in uses if name in (use.model, use.served_model)]
    return recorded or [ModelUse(name, None, None, None, None, 0, 0, 0, 0)]


def _model_price(use: ModelUse, own: PriceList | None) -> ModelPrice:
    """Today's rates at the standard tier, for a short prompt."""
    names = tuple(filter(None, (use.served_model, use.model)))
    tier = tuple(entry for entry in loads(use.tier or "{}").items() if entry == LOCAL_RUNTIME)
    purchase = prices.Purchase(names, time.time(), use.url or "", use.upstream or "", tier)
    usage = Usage(input=1, output=0, billed_usd=0.0 if use.billed_calls else None)
    price = prices.price(usage, purchase, own)
    return {
        "model": use.served_model or use.model,
        "upstream": use.upstream,
        "calls": use.calls,
        "unpriced_calls": use.unpriced_calls,
        "source": price.source if price else None,
        "currency": price.currency if price else None,
        "rates": asdict(price.rates) if price and price.rates else None,
    }
