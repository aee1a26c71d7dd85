"""Removing credentials from text before it is stored or shown. Safe on JSON: no match spans a quote or an escape."""

import re
from collections.abc import Iterable

MASK = "[redacted]"
_MIN_KNOWN = 8  # a shorter "credential" is a placeholder, and would match ordinary words

_KEYS = (
    r"sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|A[KS]IA[A-Z0-9]{16}(?![\w+/])"
    r"|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abeprs]-[\w-]{10,}|xai-\w{30,}|gsk_\w{30,}"
    r"|hf_[A-Za-z0-9]{30,}|npm_[A-Za-z0-9]{30,}|pypi-Ag[\w-]{30,}|GOCSPX-[\w-]{20,}"
    r"|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,}"
)
_KEY = re.compile(_KEYS.encode())
_PRIVATE_KEY = re.compile(
    rb"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----)(?:[\w+/=:,. \r\n]|-(?!--)|\\+[nrt/])+"
)
# A name that says "secret", then a value. Matched on lower-cased text, which is much faster than ignoring case.
_NAMED = re.compile(
    rb"""(?:(?:key|token|secret|password|passwd)\\*["']? ?[=:] ?\\*["']?|bearer |basic )([\w+/=.~-]{16,})"""
    rb"""|://[\w.%+-]{0,80}:([^\s"'\\@/{}$<>]{3,200})@"""
)
_SECRET_NAME = re.compile(rb"(api|access|secret|private|auth|master|signing)[_-]?$")
_WORD_BEFORE = re.compile(rb"(?<!\\)[\w-]\Z")
_RANDOM = re.compile(rb"\d[\w+/-]*?[A-Za-z][\w+/-]*?\d")
_MASK = MASK.encode()


def redact(data: bytes, known: Iterable[str] = ()) -> bytes:
    """Mask key-shaped text, and the `known` credentials whatever their shape."""
    for secret in known:
        if len(secret) >= _MIN_KNOWN and '"' not in secret and "\\" not in secret:
            data = data.replace(secret.encode(errors="replace"), _MASK)
    if b"PRIVATE KEY" in data:
        data = _PRIVATE_KEY.sub(rb"\1" + _MASK, data)
    pieces, position = [], 0
    for start, end in sorted(_spans(data)):
        if start >= position:
            pieces += [data[position:start], _MASK]
        position = max(position, end)
    return b"".join(pieces) + data[position:] if pieces else data


def redact_text(text: str, known: Iterable[str] = ()) -> str:
    """Also makes lone surrogates storable."""
    return redact(text.encode(errors="replace"), known).decode(errors="replace")


def _spans(data: bytes) -> Iterable[tuple[int, int]]:
    position = 0
    while found := _KEY.search(data, position):
        inside_word = _WORD_BEFORE.search(data[max(0, found.start() - 2) : found.start()])
        if not inside_word:
            yield found.span()
        position = found.end()
    lowered = data.lower()
    for found in _NAMED.finditer(lowered):
        if found[2]:
            yield found.span(2)
        elif _RANDOM.search(found[1][:200]) and _names_a_secret(data, lowered, found.start()):
            yield found.span(1)


def _names_a_secret(data: bytes, lowered: bytes, at: int) -> bool:
    """Most things called a key are not secret: a cache key, a sort key."""
    return (
        not lowered.startswith(b"key", at)
        or data.startswith(b"KEY", at)
        or bool(_SECRET_NAME.search(lowered[max(0, at - 9) : at]))
    )
