"""The URLs that a tool call asks for. One that is only written into a file is not asked for."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from gateway.wire.jsonio import Json
from gateway.wire.view import ToolCall

_URL = re.compile(r"""\b(?:https?|wss?|ftp|git|ssh)://(?:\[[\da-f:]+\])?[^\s"'`<>\\|;(){}\[\]]*""", re.IGNORECASE)
_ASKING_KEY = re.compile(r"(^|_)(urls?|uris?|links?|href|commands?|cmd|script|code)$|Urls?$")
_FETCHING_TOOL = re.compile(r"fetch|brows|web|http|url", re.IGNORECASE)
_EDITING_TOOL = re.compile(r"(?<![a-z])(?i:patch|edit|write)|Patch|Edit|Write")  # not "dispatch" or "credit"
_MOST = 100


class WebRequest(NamedTuple):
    host: str | None
    url: str | None
    query: str | None = None  # of a search, which names no host


def asked_for(call: ToolCall) -> list[WebRequest]:
    if _EDITING_TOOL.search(call.name):
        return []
    fetches = call.hosted or bool(_FETCHING_TOOL.search(call.name))
    requests = []
    for key, text in _texts(call.arguments):
        if fetches and key in ("query", "queries"):
            requests.append(WebRequest(None, None, text))
        elif fetches or not key or _ASKING_KEY.search(key):
            requests += filter(None, map(_asked, _URL.findall(text)))
    return list(dict.fromkeys(requests))[:_MOST]


def _asked(url: str) -> WebRequest | None:
    try:
        parts = urlsplit(url.rstrip(".,:&"))
    except ValueError:
        return None
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="")
    return WebRequest(parts.hostname.rstrip(".")[:253], bare.geturl()) if parts.hostname else None


def _texts(value: Json, key: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list) and depth < 8:
        for name, inner in value.items() if isinstance(value, dict) else ((key, entry) for entry in value):
            yield from _texts(inner, name, depth + 1)
