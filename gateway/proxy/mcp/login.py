"""Finding out how to log in to a server, for a client that knows it only by the gateway's address."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from multidict import CIMultiDict
from yarl import URL

from gateway.record.exchange import Stop
from gateway.wire.jsonio import Object, arr, string

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
SERVER_METADATA = "/.well-known/oauth-authorization-server"
_OPENID_METADATA = "/.well-known/openid-configuration"
_NAMED_METADATA = re.compile(r'(\bresource_metadata\s*=\s*)(?:"([^"]*)"|([^\s,"]+))', re.IGNORECASE)
_COOKIE_SCOPE = re.compile(r";\s*(?:path|domain)\s*=[^;]*", re.IGNORECASE)

type Fetch = Callable[[URL], Awaitable[Object | None]]


@dataclass(frozen=True)
class AuthServer:
    """The authorisation server that an MCP server names."""

    server: URL  # the MCP server
    resource: str  # what that server calls itself
    metadata: Object

    @property
    def issuer(self) -> str:
        return string(self.metadata.get("issuer"))

    @property
    def pairing(self) -> str:
        """It changes with either server, so that what a client holds for one pair is never used with another."""
        return fingerprint(f"{self.server} {self.issuer}")

    @property
    def names_itself(self) -> bool:
        """Whether it sends the browser back with `iss` (RFC 9207)."""
        return self.metadata.get("authorization_response_iss_parameter_supported") is True

    def endpoint(self, name: str) -> URL | None:
        return web_url(string(self.metadata.get(f"{name}_endpoint")))


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def web_url(text: str) -> URL | None:
    try:
        url = URL(text)
        is_plain = url.scheme in ("http", "https") and url.host and url.port and url.user is None
    except ValueError:
        return None
    return url if is_plain else None


def same_origin(base: URL, reference: str) -> URL | None:
    """`reference` resolved against `base`, unless that leads to another origin."""
    try:
        url = base.join(URL(reference, encoded=reference.isascii() and " " not in reference))
        same = (url.scheme, (url.host or "").lower(), url.port) == (base.scheme, (base.host or "").lower(), base.port)
    except ValueError:
        return None
    return url if same and url.user is None else None


class Login:
    def __init__(self) -> None:
        self._named: dict[URL, URL] = {}  # where each server's last challenge put its metadata

    def readdress(self, headers: CIMultiDict[str], server: URL, dialled: URL) -> None:
        """Edit a reply's headers in place."""

        def through_gateway(parameter: re.Match[str]) -> str:
            named = same_origin(server, parameter[2] or parameter[3] or "")
            if named is None:  # the gateway dials only the origins that it was given
                return parameter[0]
            self._named[server] = named
            return f'{parameter[1]}"{dialled.origin()}{RESOURCE_METADATA}{dialled.raw_path}"'

        for challenge in headers.popall("www-authenticate", ()):
            headers.add("WWW-Authenticate", _NAMED_METADATA.sub(through_gateway, challenge))
        # All servers share the gateway's origin, so only the path keeps one's cookies from another.
        for cookie in headers.popall("set-cookie", ()):
            headers.add("Set-Cookie", f"{_COOKIE_SCOPE.sub('', cookie)}; Path={dialled.raw_path}")

    async def resource_metadata(self, server: URL, fetch: Fetch) -> Object | None:
        """The server's own document (RFC 9728)."""
        root = server.origin()
        usual = [root.with_path(RESOURCE_METADATA + path, encoded=True) for path in (server.raw_path.rstrip("/"), "")]
        for url in dict.fromkeys([self._named.get(server, usual[0]), *usual]):
            if (document := await fetch(url)) and "resource" in document:
                return document
        # Revision 2025-03-26 has the server's own origin as the issuer, which a client would look for at the gateway.
        if (document := await fetch(root.with_path(SERVER_METADATA))) and "authorization_endpoint" in document:
            issuer = string(document.get("issuer")) or str(root)
            return {"resource": str(server.with_query(None)), "authorization_servers": [issuer]}
        return None


async def find_auth_server(server: URL, resource_metadata: Object, fetch: Fetch) -> AuthServer | None:
    """The first that the document names, as clients choose. None if it publishes no metadata (RFC 8414)."""
    issuer = string(next(iter(arr(resource_metadata.get("authorization_servers"))), ""))
    url = web_url(issuer)
    if url is None:
        return None
    path = url.raw_path.rstrip("/")
    for place in dict.fromkeys([SERVER_METADATA + path, _OPENID_METADATA + path, path + _OPENID_METADATA]):
        document = await fetch(url.with_path(place, encoded=True))
        if not (document and "token_endpoint" in document):
            continue
        if string(document.get("issuer")).rstrip("/") != issuer.rstrip("/"):
            raise Stop(502, f"the login metadata at {url.host} is that of another issuer")
        return AuthServer(server, string(resource_metadata["resource"]), document)
    return None


def covers(resource: str, server: URL) -> bool:
    """Whether a server at this URL may call itself `resource`."""
    url = same_origin(server, resource) if "://" in resource else None
    return url is not None and (server.path.rstrip("/") + "/").startswith(url.path.rstrip("/") + "/")
