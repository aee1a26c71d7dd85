"""The user's own price list."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import Field

from gateway.base.userfiles import Strict, TomlFile


class Entry(Strict):
    """Per million tokens. A cache price that is left out is the input price."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)
    cache_write_long: float | None = Field(default=None, ge=0)
    upstream: str | None = None
    currency: str | None = Field(default=None, min_length=1, max_length=12)
    usd_rate: float | None = Field(default=None, gt=0)


class PriceList(Strict):
    currency: str = Field(default="USD", min_length=1, max_length=12)
    usd_rate: float | None = Field(default=None, gt=0)
    models: dict[str, Entry] = Field(default={})

    def find(self, models: Sequence[str], upstream: str) -> Entry | None:
        """An exact name first, then the first glob that matches."""
        entries = {name.lower(): entry for name, entry in self.models.items() if entry.upstream in (None, upstream)}
        names = [model.lower() for model in models]
        exact = (entries[name] for name in names if name in entries)
        globbed = (entry for glob, entry in entries.items() if any(fnmatchcase(name, glob) for name in names))
        return next(exact, None) or next(globbed, None)

    def money(self, entry: Entry) -> tuple[str, float | None]:
        """An entry's currency, and the dollars that one unit of it buys, if known."""
        currency = (entry.currency or self.currency).upper()
        shared = self.usd_rate if currency == self.currency.upper() else None
        return currency, 1.0 if currency == "USD" else entry.usd_rate or shared


def load(path: Path) -> PriceList:
    return TomlFile.read(path).load(PriceList)
