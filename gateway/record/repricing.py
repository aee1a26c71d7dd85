"""Pricing recorded calls again, from their rows."""

import sqlite3
from collections.abc import Iterable
from dataclasses import astuple
from pathlib import Path

from gateway import wire
from gateway.meter import catalogue, pricelist, prices, supplement
from gateway.meter.pricelist import PriceList
from gateway.meter.prices import Price, Purchase
from gateway.store import contents, pricing
from gateway.store.library import Database
from gateway.store.pricing import NewPrice
from gateway.store.rows import CallRow
from gateway.wire.jsonio import compact, loads
from gateway.wire.view import Usage


def price_unpriced(db: Database, own_file: Path | None) -> list[NewPrice]:
    """Each call is tried once against each state of the price files. Returns the prices that could not be saved."""
    last = pricing.last_unpriced(db)
    if last is None:
        return []
    stamp = _stamp(own_file)
    examined = pricing.examined_up_to(db, stamp)
    if last <= examined:
        return []
    new_prices = _new_prices(db, pricing.unpriced_calls(db, examined), own_file)
    try:
        pricing.save(db, new_prices, stamp, last)
    except sqlite3.OperationalError:  # read-only, locked or full
        return new_prices
    return []


def price_all(db: Database, own_file: Path | None) -> int:
    """Returns the number of calls whose cost changed."""
    last = pricing.last_unpriced(db) or 0
    new_prices = _new_prices(db, pricing.metered_calls(db), own_file)
    pricing.save(db, new_prices, _stamp(own_file), last)
    return len(new_prices)


def _stamp(own_file: Path | None) -> str:
    files = own_file, catalogue.download_path(), supplement.FILE
    return compact([catalogue.library_version(), str(own_file), *map(catalogue.stamp, files)])


def _new_prices(db: Database, calls: Iterable[CallRow], own_file: Path | None) -> list[NewPrice]:
    own = pricelist.load(own_file) if own_file else None
    return [new_price for call in calls if (new_price := _new_price(db, call, own))]


def _new_price(db: Database, call: CallRow, own: PriceList | None) -> NewPrice | None:
    if call["price_source"] == "replay" or (call["cost"] == 0 and not call["input_tokens"]):
        return None
    models = tuple(filter(None, (call["served_model"], call["model"])))
    tier = tuple(loads(call["tier"] or "{}").items())
    purchase = Purchase(models, call["started_at"], call["url"] or "", call["upstream"] or "", tier)
    if not prices.price(_counts(call), purchase, own):  # before the costlier reading of its reply
        return None
    price = prices.price(_usage(db, call), purchase, own)
    if price is None or (price.amount, price.usd) == (call["cost"], call["cost_usd"]):
        return None
    if call["price_source"] in ("user", "billed") and price.source != "user":
        return None
    rates = compact(astuple(price.rates)) if price.rates else None
    return NewPrice(call["id"], price.usd, price.amount, price.currency, price.source, rates, _break(call, price))


def _counts(call: CallRow) -> Usage:
    return Usage(
        input=call["input_tokens"],
        cache_read=call["cache_read_tokens"],
        cache_write=call["cache_write_tokens"],
        cache_write_long=call["cache_write_long_tokens"],
        output=call["output_tokens"],
        passes=[Usage(**counts) for counts in loads(call["passes"] or "[]")],
    )


def _usage(db: Database, call: CallRow) -> Usage:
    """Only the stored reply tells of searches, audio and images."""
    protocol = wire.PROTOCOLS.get(call["protocol"])
    body = contents.reply_of(db, call["id"])
    if protocol and body:
        usage = protocol.read_reply(body).usage
        if (usage.input, usage.output) == (call["input_tokens"], call["output_tokens"]):
            return usage
    return _counts(call)


def _break(call: CallRow, price: Price) -> str | None:
    """The call's cache break, with what it cost at this price."""
    if not call["cache_break"]:
        return None
    broken = loads(call["cache_break"])
    broken["cost_usd"] = None
    if price.rates and price.usd_rate:
        long = bool(call["cache_write_long_tokens"])
        broken["cost_usd"] = price.rates.miss_cost(broken["tokens"], call["cache_write_tokens"], long) * price.usd_rate
    return compact(broken)
