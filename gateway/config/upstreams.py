"""Where a request goes: `[/s/LABEL][/to/NAME]` and the provider's own path, to one upstream's URL."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from urllib.parse import unquote, urlsplit

from gateway import wire
from gateway.base.errors import suggestion
from gateway.base.redact import MASK, redact_text
from gateway.config import clouds
from gateway.wire import bedrock
from gateway.wire.protocol import Protocol
from gateway.wire.vendors import VENDORS, key_issuer, vendor_for
from gateway.wire.view import Endpoint

NAME = re.compile(r"[\w.-]+", re.ASCII)
_PREFIX = re.compile(r"(?:/s/(?P<label>[^/?]+))?(?:/to/(?P<name>[^/?]+))?(?P<path>[^?]*)(?P<query>\?.*)?", re.DOTALL)
_VERSION = re.compile(r"v\d+[a-z\d]*")
_RANDOM_STEP = re.compile(r"(?<=/)(?<!://)(?=[^/?]*\d)[\w%+=~-]{24,}(?![^/?])")
_LOGIN = re.compile(r"(?<=//).*@|^(?!.*//).*@", re.DOTALL)  # generously: a mistyped password may hold / or ?
_PLAIN_QUERY = ("alt", "beta", "api-version", "client_version")


class NoRoute(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Upstream:
    name: str
    origin: str
    path: str = ""
    query: str = ""

    @property
    def url(self) -> str:
        """Safe to print: a query may hold a key."""
        return redact_text(self.origin + self.path)


@dataclass(frozen=True, slots=True)
class Target:
    """A request line, taken apart."""

    label: str | None
    name: str | None
    path: str
    query: str  # with its "?"
    protocol: Protocol | None
    endpoint: Endpoint | None


def parse_upstream(name: str, url: str) -> Upstream:
    """Raises ValueError with the cause."""
    if name and not NAME.fullmatch(name):
        raise ValueError(f"the name {name!r} may hold only letters, digits, '.', '_' and '-'")
    url = url.strip()
    if not name and url in VENDORS:
        name = url
        url = VENDORS[name].url
    shown = mask_path_secrets(_LOGIN.sub("", url).partition("?")[0])
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError as error:
        cause = "it seems to hold a login" if "@" in url else error  # the error would quote the password
        raise ValueError(f"{shown!r} is not a valid URL ({cause})") from None
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[\s\x00-\x1f]", url):
        raise ValueError(f"{shown!r} is not an http:// or https:// URL")
    if "@" in parts.netloc:
        raise ValueError(f"{shown!r} was given with a login; give the credential to the harness instead")
    return Upstream(name, f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/"), parts.query)


@lru_cache(maxsize=64)
def parse_target(raw: str) -> Target:
    parts = _PREFIX.fullmatch(raw)
    assert parts  # every part of the pattern is optional
    path = "/" + parts["path"].lstrip("/")
    protocol, endpoint = wire.detect(path) or (None, None)
    label = unquote(parts["label"])[:200] if parts["label"] else None
    return Target(label, parts["name"], path, parts["query"] or "", protocol, endpoint)


def choose(configured: Mapping[str, Upstream], target: Target, headers: Mapping[str, str]) -> Upstream:
    if not target.name and "" in configured:
        return configured[""]
    known = BUILT_IN | dict(configured)
    if cloud := _cloud_named_by(target, headers):
        return configured.get(cloud) or _regional(cloud, target, headers)
    if target.name:
        if target.name not in known:
            names = sorted(filter(None, known))
            raise NoRoute(
                f"no upstream is named {target.name!r}.{suggestion(target.name, names)} Known: {', '.join(names)}."
            )
        return known[target.name]
    advice = "Add /to/NAME to the base URL, or start the gateway with --upstream URL."
    vendor = vendor_for(target.endpoint, target.path, headers)
    if target.protocol and target.endpoint and not target.endpoint.vendor:
        # Under another host's prefix (Azure, Vertex, Groq) the key is that host's, and the vendor would answer 404.
        vendor = target.protocol.vendor if target.protocol.vendor in configured else None
    if vendor is None:
        raise NoRoute(f"cannot tell which provider {target.path} is for. {advice}")
    if vendor not in configured and (issuer := key_issuer(headers)) not in (None, vendor):
        raise NoRoute(f"this call has a key of {issuer}, so it was not sent to {vendor}. {advice}")
    return known[vendor]


def _cloud_named_by(target: Target, headers: Mapping[str, str]) -> str | None:
    if target.name:
        return target.name if target.name in (clouds.VERTEX, *clouds.AWS_SERVICES) else None
    if signature := clouds.aws_signature(headers):
        return signature.service.name
    if target.path.startswith("/model/") and bedrock.call_at(target.path) and not key_issuer(headers):
        return clouds.BEDROCK.name
    return None


def _regional(name: str, target: Target, headers: Mapping[str, str]) -> Upstream:
    if name == clouds.VERTEX:
        return Upstream(name, clouds.vertex_origin(target.path))
    signature = clouds.aws_signature(headers)
    region = signature.region if signature else clouds.aws_login(os.environ).region
    if not region:
        advice = f"Start the gateway with AWS_REGION set, or with --upstream {name}=URL."
        raise NoRoute(f"cannot tell which AWS region {target.path} is for. {advice}")
    return Upstream(name, clouds.AWS_SERVICES[name].origin(region))


def url_for(upstream: Upstream, target: Target) -> str:
    """What both the upstream's path and the request's name is sent once."""
    base = upstream.path.split("/")[1:]
    path = target.path.split("/")[1:]
    overlap = next((size for size in range(min(len(base), len(path)), 0, -1) if base[-size:] == path[:size]), 0)
    vendor = VENDORS.get(upstream.name)
    if not overlap and base and path[0] == "v1" and (_VERSION.fullmatch(base[-1]) or (vendor and vendor.drops_v1)):
        overlap = 1  # clients add /v1 by habit; the upstream's own version stands
    if (
        vendor
        and vendor.version
        and upstream == BUILT_IN[upstream.name]
        and target.endpoint
        and not _VERSION.fullmatch(path[0])
    ):
        base = [vendor.version.lstrip("/")]
    query = target.query
    if upstream.query:
        query += ("&" if query else "?") + upstream.query
    return upstream.origin + "/" + "/".join(base + path[overlap:]) + query


def without_secrets(url: str) -> str:
    """Any query value could be a credential, so only those known not to be are kept."""
    path, _, query = url.partition("?")
    pairs = [_masked_pair(pair) for pair in query.split("&") if pair]
    return redact_text(f"{path}?{'&'.join(pairs)}" if pairs else path)


def _masked_pair(pair: str) -> str:
    name, has_value, _ = pair.partition("=")
    if name in _PLAIN_QUERY:
        return pair
    return f"{name}={MASK}" if has_value else MASK


def path_secrets(url: str) -> list[str]:
    """The steps of the path that look random. An MCP server may take one as its credential."""
    return _RANDOM_STEP.findall(url.partition("?")[0])


def mask_path_secrets(url: str) -> str:
    """A digest of each remains, so that a change still shows."""
    return _RANDOM_STEP.sub(lambda step: f"{MASK}-{sha256(step[0].encode()).hexdigest()[:6]}", url)


def without_path_secrets(url: str) -> str:
    """As `without_secrets`, for an MCP server's URL."""
    return mask_path_secrets(without_secrets(url))


BUILT_IN = {name: parse_upstream(name, vendor.url) for name, vendor in VENDORS.items()}
