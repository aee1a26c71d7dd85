"""Marking a token with the place that it was issued for, so that the gateway need not store it to know.

A client files its tokens under the gateway's address, which may lead to another server tomorrow.
"""

import re

from multidict import CIMultiDict
from yarl import URL

from gateway.proxy.mcp.login import fingerprint

_MARKED = re.compile(r"gateway\.(?P<place>[0-9a-f]{32})\.(?P<token>.*)", re.DOTALL)


def marked(token: str, place: str) -> str:
    return f"gateway.{place}.{token}"


def unmarked(token: str, *places: str) -> str | None:
    """None if it was issued for another place. One with no mark is the user's own, and stays as it is."""
    parts = _MARKED.fullmatch(token)
    if parts is None:
        return token
    return parts["token"] if parts["place"] in places else None


def place_of(server: URL) -> str:
    """The mark of an MCP server's access tokens."""
    return fingerprint(str(server))


def unmark_header(headers: CIMultiDict[str], server: URL) -> list[str]:
    """Edit a request's headers in place, and return its tokens. Another server's is dropped, so a login follows."""
    if not any(_MARKED.search(value) for value in headers.getall("authorization", ())):
        return []
    tokens = []
    for value in headers.popall("authorization"):
        scheme, _, credential = value.partition(" ")
        if token := unmarked(credential.strip(), place_of(server)):
            headers.add("Authorization", f"{scheme} {token}")
            tokens.append(token)
    return tokens
