"""Keys that a sandboxed harness knows only by placeholders. The real ones exist from here to their destination."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from urllib.parse import quote, unquote

import aiohttp
from yarl import URL

from gateway.config.upstreams import Upstream
from gateway.policy.egress import HostPattern, is_local
from gateway.proxy.scrubbing import Scrubber, scrub_response
from gateway.wire.vendors import CREDENTIAL_HEADER, key_prefix

SHORTEST_SEARCHED = 12  # a shorter key, such as `lm-studio`, may be an ordinary word in a file or a reply
_AMBIGUOUS_PATH = re.compile(r"(^|/)\.\.|[\\%]")  # once unquoted: a server might resolve it to somewhere else

type Destination = Callable[[URL], bool]


def under_upstream(upstream: Upstream) -> Destination:
    """Its origin and its path, since one host may serve several customers."""
    base = URL(upstream.origin)
    prefix = upstream.path + "/"

    def includes(url: URL) -> bool:
        if (url.scheme, url.raw_host, url.port) != (base.scheme, base.raw_host, base.port):
            return False
        return (url.raw_path + "/").startswith(prefix) and not _AMBIGUOUS_PATH.search(unquote(url.raw_path))

    return includes


def on_host(pattern: HostPattern) -> Destination:
    """Never in the clear across a network."""

    def includes(url: URL) -> bool:
        host = url.raw_host or ""
        return pattern.matches(host, url.port or 0) and (url.scheme == "https" or is_local(host))

    return includes


@dataclass
class _Key:
    name: str  # for messages
    placeholder: str
    real: str = field(repr=False)
    destinations: list[Destination] = field(default_factory=list)

    def belongs_at(self, url: URL) -> bool:
        return any(includes(url) for includes in self.destinations)


class Keys:
    """`exchange` is a middleware of every client that calls an upstream, so it sees the URL that is really used."""

    def __init__(self) -> None:
        self.strays: set[tuple[str, str]] = set()  # a key's name, and a host that got its placeholder instead
        self._by_value: dict[str, _Key] = {}

    def bind(self, name: str, real: str, destination: Destination) -> str:
        """Returns the placeholder. It is the same in every run, since a harness may ask to approve each new key."""
        if real not in self._by_value:
            namesakes = sum(key.name == name for key in self._by_value.values())
            mark = sha256(f"{name} {namesakes}".encode()).hexdigest()[:20]
            self._by_value[real] = _Key(name, f"{key_prefix(real)}gateway-placeholder-{mark}", real)
        key = self._by_value[real]
        key.destinations.append(destination)
        return key.placeholder

    def has_key_for(self, url: URL) -> bool:
        return any(key.belongs_at(url) for key in self._by_value.values())

    def scrubber(self) -> Scrubber:
        """Turns each real key, in the spellings that a server would echo, into its placeholder."""
        return Scrubber(self._echoes())

    async def exchange(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if not self._by_value:
            return await send(request)
        echoes = self._echoes() | self._fill_headers(request)
        self._fill_query(request)
        if not self.has_key_for(request.url):
            return await send(request)
        request.headers["Accept-Encoding"] = "identity"
        request.headers.popall("Range", None)  # an echo could be fetched in pieces
        response = await send(request)
        scrub_response(response, Scrubber(echoes))
        return response

    def _echoes(self) -> dict[str, str]:
        return {
            spelling: key.placeholder
            for key in self._by_value.values()
            if len(key.real) >= SHORTEST_SEARCHED
            for spelling in (key.real, quote(key.real, safe=""), key.real.replace("/", r"\/"))
        }

    def _fill_headers(self, request: aiohttp.ClientRequest) -> dict[str, str]:
        """Only those for credentials: a server may quote any other back. Returns each new Basic login with the old."""
        logins = {}
        headers = list(request.headers.items())
        request.headers.clear()
        for name, value in headers:
            scheme, _, login = value.partition(" ")
            if name.lower() == "authorization" and scheme.lower() == "basic":
                filled = self._filled_login(login, request.url)
                if filled != login:
                    logins[filled] = login
                    value = f"{scheme} {filled}"
            elif CREDENTIAL_HEADER.search(name):
                value = self._filled(value, request.url)
            request.headers.add(name, value)
        return logins

    def _filled_login(self, login: str, url: URL) -> str:
        try:
            pair = base64.b64decode(login, validate=True).decode()
        except ValueError:
            return login
        return base64.b64encode(self._filled(pair, url).encode()).decode()

    def _fill_query(self, request: aiohttp.ClientRequest) -> None:
        url = request.url
        pairs = []
        for pair in url.raw_query_string.split("&"):
            name = pair.partition("=")[0]
            if name == "key" or CREDENTIAL_HEADER.search(name):
                pair = self._filled(pair, url, lambda real: quote(real, safe=""))
            pairs.append(pair)
        query = "&".join(pairs)
        if query != url.raw_query_string:
            request.url = URL(f"{url.with_query(None)}?{query}", encoded=True)

    def _filled(self, text: str, url: URL, spell: Callable[[str], str] = str) -> str:
        for key in self._by_value.values():
            if key.placeholder not in text:
                continue
            if key.belongs_at(url):
                text = text.replace(key.placeholder, spell(key.real))
            else:
                self.strays.add((key.name, str(url.origin())))
        return text
