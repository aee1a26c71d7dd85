"""The few prices that genai-prices lacks, each with its date and source."""

import tomllib
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path

FILE = Path(__file__).with_suffix(".toml")


@dataclass(frozen=True, slots=True)
class Model:
    id: str
    match: str
    providers: list[str]  # those that sell it at this price
    checked: date
    source: str
    prices: dict[str, float]  # under genai-prices' keys


@dataclass(frozen=True, slots=True)
class Factor:
    match: str
    when: list[str]  # a key of the call's tier, and its value
    factor: float
    checked: date
    source: str


@dataclass(frozen=True, slots=True)
class Supplement:
    models: list[Model]
    factors: list[Factor]


@cache
def load() -> Supplement:
    tables = tomllib.loads(FILE.read_text(encoding="utf-8"))
    return Supplement([Model(**row) for row in tables["models"]], [Factor(**row) for row in tables["factors"]])
