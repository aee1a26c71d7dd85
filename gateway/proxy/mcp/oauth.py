"""The gateway as an MCP server's authorisation server, relaying each step of a login to the real one.

A client asks for a token for the address that it dialled. The real server issues one only for the MCP server's own,
so `resource` is replaced on the way. No token, code or secret is kept.
"""

import base64
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl, urlencode, urlsplit

from aiohttp import web
from multidict import CIMultiDict, MultiDict
from yarl import URL

from gateway.base.recent import Recent
from gateway.policy.egress import as_address, is_local
from gateway.proxy.mcp import marks
from gateway.proxy.mcp.login import AuthServer, Login, covers, find_auth_server, same_origin
from gateway.record.exchange import Stop
from gateway.wire.jsonio import Object, arr, dumps, loads_or_none, obj, string

_RELAYED = ("authorization", "token", "registration", "revocation")
# These sign or hide a request's address and `resource`, so a client must not choose them.
_NOT_OFFERED = ("dpop_", "request_", "require_", "mtls_", "signed_metadata", "response_modes_", "protected_resources")
_PASSED_HEADERS = ("authorization", "content-type", "accept", "user-agent")
_PASSED_BACK = ("content-type", "www-authenticate", "retry-after")
_PRIVATE = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
_MAX_LOGINS = 256


@dataclass
class Fetched:
    """A small reply, read whole and decoded."""

    status: int
    headers: CIMultiDict[str]
    body: bytes

    @property
    def document(self) -> Object:
        """Empty unless it is a success."""
        return obj(loads_or_none(self.body)) if self.status < 300 else {}


type Call = Callable[[str, URL, CIMultiDict[str], bytes], Awaitable[Fetched]]


@dataclass(frozen=True)
class _Front:
    """An authorisation server as clients see it at the gateway."""

    real: AuthServer
    dialled: URL

    @property
    def issuer(self) -> str:
        return f"{self.dialled}/login/{self.real.pairing}"

    def metadata(self) -> Object:
        document = {
            key: value
            for key, value in self.real.metadata.items()
            if not (key.endswith("_endpoint") or key.startswith(_NOT_OFFERED))
        }
        if self.real.names_itself:  # a client's own document would not list the gateway's callback
            document.pop("client_id_metadata_document_supported", None)
        endpoints = {f"{step}_endpoint": f"{self.issuer}/{step}" for step in _RELAYED if self.real.endpoint(step)}
        return document | endpoints | {"issuer": self.issuer}

    def callback(self, redirect_uri: str) -> str:
        """Where the real server is to send the browser. A client would refuse that server's `iss`, if it sends one.

        The client's address is part of the callback, so the real server still checks it against the registered ones.
        """
        if not self.real.names_itself:
            return redirect_uri
        try:
            parts = urlsplit(redirect_uri)
        except ValueError:
            raise Stop(400, "the redirect_uri is not a URL") from None
        if parts.scheme == "http" and is_local(parts.hostname or ""):  # its port may change (RFC 8252)
            # Only the port may go. In `other\@localhost`, a browser takes `other` for the host.
            redirect_uri = parts._replace(netloc=re.sub(r":\d*$", "", parts.netloc)).geturl()
        spelled = base64.urlsafe_b64encode(redirect_uri.encode(errors="replace")).decode().rstrip("=")
        return f"{self.issuer}/callback/{spelled}"

    def translated(self, parameters: MultiDict[str]) -> MultiDict[str]:
        if "resource" in parameters:
            parameters["resource"] = self.real.resource
        if "redirect_uri" in parameters:
            parameters["redirect_uri"] = self.callback(parameters["redirect_uri"])
        return parameters


class LoginRelay:
    """`is_barred` says whether the gateway must stay away from a host and port."""

    def __init__(self, login: Login, call: Call, is_barred: Callable[[str, int], bool]) -> None:
        self._login = login
        self._call = call
        self._is_barred = is_barred
        self._begun: Recent[tuple[str, str], str] = Recent(_MAX_LOGINS)  # callback and state -> the client's address

    async def resource_metadata(self, server: URL, dialled: URL) -> Object | None:
        fetch = partial(self._fetch, server)
        document = await self._login.resource_metadata(server, fetch)
        if document is None:
            return None
        resource = string(document["resource"])
        if not covers(resource, server):
            if same_origin(dialled, resource) and resource.rstrip("/") != str(dialled):
                raise Stop(502, "the server's login metadata claims an address of the gateway's that is not its own")
            return document  # a false name is left for the client to refuse
        document = document.copy()
        if real := await find_auth_server(server, document, fetch):
            document["authorization_servers"] = [_Front(real, dialled).issuer]
        return document | {"resource": str(dialled)}

    async def server_metadata(self, server: URL, dialled: URL, pairing: str) -> Object:
        return (await self._front(server, dialled, pairing)).metadata()

    async def step(self, request: web.BaseRequest, body: bytes, server: URL, dialled: URL, path: str) -> web.Response:
        """`path` is what follows `login/`."""
        pairing, _, step = path.partition("/")
        front = await self._front(server, dialled, pairing)
        if request.method == "GET" and step.startswith("callback/"):
            return self._return_to_client(front, f"{front.issuer}/{step}", MultiDict(request.query))
        url = front.real.endpoint(step) if step in _RELAYED else None
        if url is None:
            raise Stop(404, "the authorisation server has no such endpoint")
        if request.method != ("GET" if step == "authorization" else "POST"):
            raise Stop(405, f"the {step} endpoint does not take {request.method}")
        if step == "authorization":
            return self._authorize(front, url, MultiDict(request.query))
        headers = CIMultiDict({name: request.headers[name] for name in _PASSED_HEADERS if name in request.headers})
        self._check(server, url)
        post = partial(self._call, "POST", url, headers)
        if step == "registration":
            reply = await _register(front, body, post)
        else:
            reply = await _exchange(front, body, post)
        passed = {name: reply.headers[name] for name in _PASSED_BACK if name in reply.headers}
        # Another server's page must not run at the gateway's origin.
        inert = {"Content-Security-Policy": "sandbox"}
        return web.Response(status=reply.status, body=reply.body, headers=passed | _PRIVATE | inert)

    async def _front(self, server: URL, dialled: URL, pairing: str) -> _Front:
        fetch = partial(self._fetch, server)
        document = await self._login.resource_metadata(server, fetch)
        if document and covers(string(document["resource"]), server):
            real = await find_auth_server(server, document, fetch)
            if real and real.pairing == pairing:
                return _Front(real, dialled)
        raise Stop(400, "this login was for another MCP server or authorisation server. Log in again.")

    def _authorize(self, front: _Front, url: URL, query: MultiDict[str]) -> web.Response:
        if redirect_uri := query.get("redirect_uri"):
            self._begun.put((front.callback(redirect_uri), query.get("state", "")), redirect_uri)
        return _redirect(str(url), front.translated(query))

    def _return_to_client(self, front: _Front, callback: str, query: MultiDict[str]) -> web.Response:
        redirect_uri = self._begun.get((callback, query.get("state", "")))
        if redirect_uri is None:
            raise Stop(400, "no such login is under way. Start it again from the client.")
        if query.getall("iss", []) != [front.real.issuer]:
            raise Stop(400, "the login was answered by another authorisation server than the one that was asked")
        query["iss"] = front.issuer
        return _redirect(redirect_uri, query)

    async def _fetch(self, server: URL, url: URL) -> Object | None:
        """A public document, so no header of the client's goes with the request."""
        self._check(server, url)
        reply = await self._call("GET", url, CIMultiDict(Accept="application/json"), b"")
        if reply.status >= 500:  # a client would take "there is none" as final, and drop its tokens
            raise Stop(502, f"{url.host} answered HTTP {reply.status} when asked for login metadata")
        return reply.document

    def _check(self, server: URL, url: URL) -> None:
        """The MCP server chose this address, so it must not lead the gateway into the user's own network."""
        if same_origin(server, str(url)):
            return
        host = url.host or ""
        if is_local(host):
            is_safe = is_local(server.host or "")
        else:
            is_safe = url.scheme == "https" and (host == server.host or not as_address(host))
        if not is_safe:
            raise Stop(502, f"the authorisation server at {host} is not a named host with HTTPS")
        if self._is_barred(host, url.port or 0):
            raise Stop(502, f"the authorisation server at {host} is denied by the egress policy, or is this gateway")


async def _register(front: _Front, body: bytes, post: Callable[[bytes], Awaitable[Fetched]]) -> Fetched:
    client = obj(loads_or_none(body))
    originals = {front.callback(uri): uri for uri in map(string, arr(client.get("redirect_uris")))}
    if not (originals and front.real.names_itself):
        return await post(body)
    reply = await post(dumps(client | {"redirect_uris": list(originals)}))
    if registered := reply.document:
        uris = [originals.get(string(uri), uri) for uri in arr(registered.get("redirect_uris"))]
        reply.body = dumps(registered | {"redirect_uris": uris})
    return reply


async def _exchange(front: _Front, body: bytes, post: Callable[[bytes], Awaitable[Fetched]]) -> Fetched:
    """A request for tokens, or to revoke one."""
    places = {"access_token": marks.place_of(front.real.server), "refresh_token": front.real.pairing}
    form = front.translated(MultiDict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True)))
    for name in {"refresh_token", "token"} & set(form):
        token = marks.unmarked(form[name], *places.values())
        if token is None:
            error = {"error": "invalid_grant", "error_description": "gateway: it was issued for another server"}
            return Fetched(400, CIMultiDict({"content-type": "application/json"}), dumps(error))
        form[name] = token
    reply = await post(urlencode(list(form.items())).encode())
    issued = reply.document
    tokens = {name: marks.marked(issued[name], place) for name, place in places.items() if string(issued.get(name))}
    if tokens:
        reply.body = dumps(issued | tokens)
    return reply


def _redirect(address: str, query: MultiDict[str]) -> web.Response:
    if not address.isprintable():
        raise Stop(400, "the address to go to has a control character")
    location = address + ("&" if "?" in address else "?") + urlencode(list(query.items()))
    return web.Response(status=302, headers={"Location": location} | _PRIVATE)
