"""List prices: genai-prices' data, as bundled or as last downloaded, and the supplement."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.base import paths
from gateway.base.errors import UserError
from gateway.meter import supplement

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

type Stamp = tuple[str, int, int]

_DOWNLOAD_SECONDS = 20
_DOWNLOAD_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class PriceEntry:
    provider: "Provider"
    model: "ModelInfo"


class Catalogue:
    def __init__(self, snapshot: "DataSnapshot", downloaded_at: float | None = None, problem: str = "") -> None:
        self.snapshot = snapshot
        self.downloaded_at = downloaded_at
        self.problem = problem  # why the download is not in use
        self.provider_at = lru_cache(maxsize=512)(self._provider_at)
        self.find = lru_cache(maxsize=512)(self._find)

    def _provider_at(self, url: str) -> "Provider | None":
        return next((provider for provider in self.snapshot.providers if re.match(provider.api_pattern, url)), None)

    def maker_of(self, model: str) -> str | None:
        try:
            return self.snapshot.find_provider(model.lower().rpartition("/")[2], None, None).id
        except LookupError:
            return None

    def _find(self, model: str, url: str, upstream: str) -> PriceEntry | None:
        listing = self._listed(model.lower(), url, upstream)
        host = self.provider_at(url)
        for entry in supplement.load().models:
            if not re.search(entry.match, model.lower()) or (host and host.id not in entry.providers):
                continue
            if not listing or not re.search(entry.match, listing.model.id):  # not an older model with a similar name
                return _as_listing(entry)
        return listing

    def _listed(self, model: str, url: str, upstream: str) -> PriceEntry | None:
        """The provider is the one at that address, else the one that the upstream is named for, else the maker."""
        host = self.provider_at(url)
        named = next((provider for provider in self.snapshot.providers if provider.id == upstream), None)
        for candidate in [host] if host else [named, None]:
            try:
                return PriceEntry(*self.snapshot.find_provider_model(model, candidate, None, None))
            except LookupError:
                continue
        return None


def _as_listing(entry: supplement.Model) -> PriceEntry:
    from genai_prices.types import ClauseRegex, ModelInfo, ModelPrice, Provider

    prices = ModelPrice(**{key: Decimal(str(value)) for key, value in entry.prices.items()})
    model = ModelInfo(entry.id, ClauseRegex(entry.match), prices=prices)
    return PriceEntry(Provider(id="supplement", name="supplement", api_pattern="", models=[model]), model)


@cache
def library_version() -> str:
    from importlib.metadata import version

    return version("genai-prices")


def download_path() -> Path:
    """Named for the library's version, so that an old download never hides a newer library's data."""
    return paths.home() / f"genai-prices-{library_version()}.json"


def stamp(path: Path | None) -> Stamp | None:
    """Changes when the file does. None if there is no such file."""
    if path is None:
        return None
    try:
        status = path.stat()
    except OSError:
        return None
    return str(path), status.st_mtime_ns, status.st_size


def current() -> Catalogue:
    return _load(stamp(download_path()))


@lru_cache(maxsize=1)
def _load(download: Stamp | None) -> Catalogue:
    from genai_prices.data_snapshot import get_snapshot, set_custom_snapshot

    set_custom_snapshot(None)
    if download is None:
        return Catalogue(get_snapshot())
    path, modified_ns, _ = download
    try:
        snapshot = _parse(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        return Catalogue(get_snapshot(), problem=f"{path} cannot be used: {error}. Run `gateway prices update`.")
    set_custom_snapshot(snapshot)  # the library takes its units from the installed snapshot
    return Catalogue(snapshot, modified_ns / 1e9)


def _parse(data: bytes) -> "DataSnapshot":
    """The library has no public way to read its feed from a file."""
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import _providers_from_raw
    from genai_prices.units import UnitRegistry, _get_registry

    try:
        feed = json.loads(data)
        if isinstance(feed, list):
            registry = _get_registry()
        else:
            registry = UnitRegistry(feed["units"])
            feed = feed["providers"]
        providers = _providers_from_raw(feed, registry)
        for provider in providers:
            re.compile(provider.api_pattern)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, re.error):
        raise ValueError("it is not price data that this version of genai-prices reads") from None
    if not any(provider.models for provider in providers):
        raise ValueError("it lists no models")
    return DataSnapshot(providers, from_auto_update=True, _registry=registry)


def update(url: str | None = None) -> Catalogue:
    """Downloads the current data. What was there stays unless the new data can be read."""
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    url = url or DEFAULT_UPDATE_URL
    try:
        with urlopen(Request(url, headers={"User-Agent": "harness-proxy"}), timeout=_DOWNLOAD_SECONDS) as response:
            data = response.read(_DOWNLOAD_BYTES + 1)
        if len(data) > _DOWNLOAD_BYTES:
            raise ValueError(f"it is over {_DOWNLOAD_BYTES >> 20} MB")
        _parse(data)
    except (OSError, ValueError, HTTPException) as error:
        raise UserError(f"Cannot update prices from {url}: {error}. The prices in use are unchanged.") from None
    paths.private_folder(paths.home())
    with paths.private_file(download_path()) as file:
        file.write(data)
    return current()
