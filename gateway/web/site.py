"""Serving the dashboard: who may see it, and the process that draws it.

Pages are drawn in a process of their own, so that a large one never holds up a relayed call.
"""

import asyncio
import hmac
import json
import secrets
import sys
from contextlib import suppress
from pathlib import Path

from aiohttp import web

BASE = "/_gateway/"
STATIC = Path(__file__).with_name("static")
_TYPES = {"style.css": "text/css", "live.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_DRAW_SECONDS = 120


class Site:
    """Browsers send a cookie to every port of a host, so the cookie only reads. Answering a held call needs the token
    itself, which the page keeps in storage that belongs to this port alone."""

    def __init__(self, home: Path) -> None:
        self.token = secrets.token_urlsafe(24)
        self._reader = secrets.token_urlsafe(24)
        self._home = home
        self._worker: asyncio.subprocess.Process | None = None
        self._lock = asyncio.Lock()

    def address(self, url: str) -> str:
        return f"{url}{BASE}?token={self.token}"

    async def handle(self, request: web.BaseRequest) -> web.Response:
        response = await self._answer(request)
        response.headers.update(_HEADERS)
        return response

    async def aclose(self) -> None:
        if worker := self._worker:
            self._worker = None
            with suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        cookie = f"gateway-{request.url.port}"
        if request.method == "GET" and _same(request.query.get("token", ""), self.token):
            place = request.rel_url.without_query_params("token").with_fragment(f"key={self.token}")
            response = web.Response(status=303, headers={"Location": str(place)})
            response.set_cookie(cookie, self._reader, path=BASE.rstrip("/"), httponly=True, samesite="Strict")
            return response
        owner = _same(request.headers.get("authorization", ""), f"Bearer {self.token}")
        if not owner and not (request.method == "GET" and _same(request.cookies.get(cookie, ""), self._reader)):
            text = "This page needs the token. Open the address that the gateway printed when it started.\n"
            return web.Response(status=401, text=text, headers={"WWW-Authenticate": "Bearer"})
        if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return web.Response(status=403, text="Another site asked for this page.\n")
        path = request.path.removeprefix(BASE.rstrip("/")).strip("/")
        if path in _TYPES:
            return web.Response(body=(STATIC / path).read_bytes(), content_type=_TYPES[path], charset="utf-8")
        asked = {"method": request.method, "path": path, "query": list(request.query.items()), "owner": owner}
        # Shielded, or a browser that leaves would leave its answer in the pipe for the next request.
        return await asyncio.shield(self._draw(json.dumps(asked).encode() + b"\n"))

    async def _draw(self, asked: bytes) -> web.Response:
        async with self._lock:
            try:
                async with asyncio.timeout(_DRAW_SECONDS):
                    worker = self._worker = self._worker or await self._start()
                    assert worker.stdin and worker.stdout
                    worker.stdin.write(asked)
                    status, content_type, size = (await worker.stdout.readline()).decode().split()
                    body = await worker.stdout.readexactly(int(size))
            except (OSError, EOFError, ValueError):
                await self.aclose()
                return web.Response(status=503, text="The page could not be drawn. Try again.\n")
        return web.Response(status=int(status), body=body, content_type=content_type, charset="utf-8")

    async def _start(self) -> asyncio.subprocess.Process:
        command = [sys.executable, "-P", "-m", "gateway.web.worker", str(self._home)]
        pipe = asyncio.subprocess.PIPE
        return await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
