"""Letting a client log in to a server that it knows only by the gateway's address."""

import re
from collections.abc import Awaitable, Callable

from multidict import CIMultiDict
from yarl import URL

from gateway.wire.jsonio import Object, string

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_SERVER_METADATA = "/.well-known/oauth-authorization-server"
_NAMED_METADATA = re.compile(r'(\bresource_metadata\s*=\s*)(?:"([^"]*)"|([^\s,"]+))', re.IGNORECASE)
_COOKIE_SCOPE = re.compile(r";\s*(?:path|domain)\s*=[^;]*", re.IGNORECASE)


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

    async def metadata(
        self, server: URL, dialled: URL, fetch: Callable[[URL], Awaitable[Object | None]]
    ) -> Object | None:
        root = server.origin()
        usual = [root.with_path(RESOURCE_METADATA + path, encoded=True) for path in (server.raw_path.rstrip("/"), "")]
        for url in dict.fromkeys([self._named.get(server, usual[0]), *usual]):
            if (document := await fetch(url)) and "resource" in document:
                # The client can no longer check that the server names itself, so a false name is left for it to refuse.
                is_own = _covers(string(document["resource"]), server)
                return document | {"resource": str(dialled)} if is_own else document
        # Revision 2025-03-26 has the server's own origin as the issuer, which a client would look for at the gateway.
        if (document := await fetch(root.with_path(_SERVER_METADATA))) and "authorization_endpoint" in document:
            return {"resource": str(dialled), "authorization_servers": [string(document.get("issuer")) or str(root)]}
        return None


def _covers(resource: str, server: URL) -> bool:
    url = same_origin(server, resource) if "://" in resource else None
    return url is not None and (server.path.rstrip("/") + "/").startswith(url.path.rstrip("/") + "/")
