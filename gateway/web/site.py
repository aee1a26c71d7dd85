"""Serving the dashboard, and who may see it."""

import asyncio
import hmac
import json
import os
import secrets
from pathlib import Path

from aiohttp import web

from gateway.web import assets, passes
from gateway.web.drawer import Drawer

BASE = "/_gateway/"
_PULSE_SECONDS = 0.8
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# Each lane has its own process, so a held call never waits for a page, nor a page for a period's findings.
_LANES = {"pulse": "quick", "approvals": "quick", "findings": "slow"}


class Site:
    """Browsers send a cookie to every port of a host, so the cookie only reads. Answering a held call needs the token
    itself, which the page keeps in storage that belongs to this port alone."""

    def __init__(self, home: Path) -> None:
        self.token = secrets.token_urlsafe(24)
        self._home = home
        self._reader = secrets.token_urlsafe(24)
        self._drawers = {lane: Drawer(home) for lane in ("quick", "pages", "slow")}

    def address(self, url: str) -> str:
        return f"{url}{BASE}?token={self.token}"

    async def handle(self, request: web.BaseRequest) -> web.Response:
        response = await self._answer(request)
        response.headers.update(_HEADERS)
        return response

    async def aclose(self) -> None:
        for drawer in self._drawers.values():
            await drawer.aclose()

    def _right_of(self, secret: str) -> passes.Right | None:
        if not secret:
            return None
        if _same(secret, self.token) or passes.redeem(self._home, os.getpid(), "answer", secret):
            return "answer"
        return "read" if passes.redeem(self._home, os.getpid(), "read", secret) else None

    def _may_read(self, request: web.BaseRequest, cookie: str) -> bool:
        if _same(request.cookies.get(cookie, ""), self._reader):
            return True
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        return passes.redeem(self._home, os.getpid(), "read", bearer)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        cookie = f"gateway-{request.url.port}"
        if request.method == "GET" and (right := self._right_of(request.query.get("token", ""))):
            place = request.rel_url.without_query_params("token")
            if right == "answer":
                place = place.with_fragment(f"key={self.token}")
            response = _sent_on(request, str(place))
            response.set_cookie(cookie, self._reader, path=BASE.rstrip("/"), httponly=True, samesite="Strict")
            return response
        owner = _same(request.headers.get("authorization", ""), f"Bearer {self.token}")
        if not owner and not (request.method == "GET" and self._may_read(request, cookie)):
            text = "This page needs the token. Run `gateway ui`, or open the address that the gateway printed.\n"
            return web.Response(status=401, text=text, headers={"WWW-Authenticate": "Bearer"})
        if _is_from_another_site(request):
            return web.Response(status=403, text="Another site asked for this page.\n")
        path = request.path.removeprefix(BASE.rstrip("/")).strip("/")
        if asset := assets.named(path):
            return web.Response(text=asset.text, content_type=asset.content_type)
        if path == "pulse" and "wait" in request.query:
            await asyncio.sleep(_PULSE_SECONDS)
        asked = {"method": request.method, "path": path, "query": list(request.query.items()), "owner": owner}
        drawer = self._drawers[_LANES.get(path.partition("/")[0], "pages")]
        # Shielded, or a browser that leaves would leave its answer in the pipe for the next request.
        return await asyncio.shield(drawer.draw(json.dumps(asked).encode() + b"\n"))


def _is_from_another_site(request: web.BaseRequest) -> bool:
    return request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


def _sent_on(request: web.BaseRequest, place: str) -> web.Response:
    """After a redirect, a link on another site would still count as that site's request. After a refresh it is ours."""
    if not _is_from_another_site(request):
        return web.Response(status=303, headers={"Location": place})
    page = "<!doctype html><title>Signing in</title>"
    return web.Response(text=page, content_type="text/html", headers={"Refresh": f"0; url={place}"})


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
