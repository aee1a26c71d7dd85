"""The user's own price list."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationError

from gateway.base import tabular
from gateway.base.userfiles import Strict, TomlFile, read_text

_PRICES = ("input", "output", "cache_read", "cache_write", "cache_write_long")
_COLUMNS = {
    "model": ("model name", "model id"),
    "input": ("input price", "prompt"),
    "output": ("output price", "completion"),
    "cache_read": ("cache read price", "cache reads", "cached input", "cached"),
    "cache_write": ("cache write price", "cache writes", "cache write 5m"),
    "cache_write_long": ("cache write 1h",),
    "upstream": (),
    "currency": (),
    "usd_rate": (),
}
_SIGNS = {"$": "USD", "€": "EUR", "£": "GBP", "₹": "INR"}
_MONEY = re.compile(r"[$€£₹]|\b(?:USD|EUR|GBP|INR|JPY|CNY|CHF|CAD|AUD)\b")
_MILLION = re.compile(r"(?i)(?:/|\bper\b)\s*(?:1\s*)?(?:m|mtok|million|1,000,000)\b(?:\s*tok(?:ens)?)?")

Currency = Annotated[
    str, Field(min_length=1, max_length=12), AfterValidator(lambda name: tabular.keyword(name).upper())
]


class ModelPrices(Strict):
    """Per million tokens. A cache price that is left out is the input price."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)
    cache_write_long: float | None = Field(default=None, ge=0)
    upstream: str | None = None
    currency: Currency | None = None
    usd_rate: float | None = Field(default=None, gt=0)


class PriceList(Strict):
    currency: Currency = "USD"
    usd_rate: float | None = Field(default=None, gt=0)
    models: dict[str, ModelPrices] = Field(default={})

    def find(self, models: Sequence[str], upstream: str) -> ModelPrices | None:
        """An exact name first, then the first glob that matches."""
        entries = {name.lower(): entry for name, entry in self.models.items() if entry.upstream in (None, upstream)}
        names = [model.lower() for model in models]
        exact = (entries[name] for name in names if name in entries)
        globbed = (entry for glob, entry in entries.items() if any(fnmatchcase(name, glob) for name in names))
        return next(exact, None) or next(globbed, None)

    def money(self, entry: ModelPrices) -> tuple[str, float | None]:
        """An entry's currency, and the dollars that one unit of it buys, if known."""
        currency = entry.currency or self.currency
        shared = self.usd_rate if currency == self.currency else None
        return currency, 1.0 if currency == "USD" else entry.usd_rate or shared


def load(path: Path) -> PriceList:
    if path.suffix.lower() not in (".csv", ".tsv", ".jsonl"):
        file = TomlFile(str(path), read_text(path).replace("\u00a0", " "))  # as pasted from a web page
        prices = file.load(PriceList)
        if prices.currency == "USD" and prices.usd_rate not in (None, 1):
            raise file.error(["usd_rate"], "needs `currency`, to say what it converts from.")
        return prices
    models: dict[str, ModelPrices] = {}
    for record in tabular.read(path, _COLUMNS, ("model", "input", "output"), refuse=r"cach|^curr"):
        name = record.text("model").lower()
        entry = _entry(record)
        if not name:
            raise record.error("the model is empty.")
        if models.setdefault(name, entry) != entry:
            raise record.error(f"{name!r} is listed twice, with different values. Keep one row.")
    return PriceList(models=models)


def _entry(record: tabular.Record) -> ModelPrices:
    """The currency may stand in its column, in a heading or beside a price, so long as they all agree."""
    stated = [record.word("currency").upper()] if not record.is_missing("currency") else []
    prices = {}
    for column in _PRICES:
        heading = record.headings.get(column, "")
        signs = _MONEY.findall(record.text(column))
        unit = _MILLION.sub("", _MONEY.sub("", "".join(re.findall(r"[(\[](.*?)[)\]]", heading))))
        if unit.strip():
            raise record.error(f"cannot read the unit of {heading!r}. Prices are per million tokens.")
        stated += signs + _MONEY.findall(heading)
        prices[column] = record.number(column, signs)
        if prices[column] is None and column in ("input", "output"):
            raise record.error(f"{column} has no price. Write 0 if it is free, or remove the row.")
    currencies = {_SIGNS.get(sign, sign) for sign in stated}
    if len(currencies) > 1:
        raise record.error(f"this row mixes currencies: {', '.join(sorted(currencies))}.")
    upstream = None if record.is_missing("upstream") else record.text("upstream")
    more = {"upstream": upstream, "currency": next(iter(currencies), None), "usd_rate": record.number("usd_rate")}
    try:
        return ModelPrices.model_validate(prices | more)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        raise record.error(f"{problem['loc'][0]} {problem['msg'].removeprefix('Input ')}.") from None
