"""Removing credentials from text before it is stored or shown. JSON stays JSON.

`search.py` walks the text and hands likely places to the rules: `tokens.py`, `named.py`, `logins.py` and
`private_keys.py`. `known.py` finds the credentials that the caller names.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from gateway.base.redact.known import known_spans
from gateway.base.redact.search import secret_spans
from gateway.base.redact.syntax import MASK, SecretSpan

__all__ = [
    "MASK",
    "credentials_in",
    "is_secret",
    "logged_secrets",
    "redact",
    "redact_text",
    "secrets_in",
    "without_secret_variables",
]

logged_secrets: set[str] = set()  # credentials seen under --verbose, where a traceback could quote one

_COPIED_AT_ONCE = 1 << 20  # a copy holds the interpreter lock, whereas joining bytes lets go of it
_SECRET_VARIABLE = re.compile(
    r"(^|_)(KEYS?|APIKEY|TOKENS?|SECRETS?|PASS|PASSWD|PASSPHRASE|CREDENTIALS?|AUTH|PAT|COOKIES?|DSN|WEBHOOK)(_|$)|PASSWORD",
    re.IGNORECASE,
)


def redact(data: bytes, known: Iterable[str] = ()) -> bytes:
    """Mask key-shaped text, and the `known` credentials whatever their shape."""
    spans = secret_spans(data) + known_spans(data, known)
    if not spans:
        return data
    pieces = []
    position = 0
    for span in sorted(spans):
        if span.start >= position:
            pieces += _slices(data, position, span.start)
            pieces.append(span.replacement)
        position = max(position, span.end)
    return b"".join(pieces + _slices(data, position, len(data)))


def redact_text(text: str, known: Iterable[str] = ()) -> str:
    """Also makes lone surrogates storable."""
    try:
        data = _encoded(text, "strict")
    except UnicodeEncodeError:
        return redact(_encoded(text), known).decode(errors="replace")
    redacted = redact(data, known)
    return text if redacted is data else redacted.decode(errors="replace")


def secrets_in(text: str) -> list[str]:
    """What `redact` would mask, except the signature of a link, which is there to be used."""
    data = _encoded(text)
    spans: list[SecretSpan] = [span for span in secret_spans(data) if not span.signs_link]
    return list(dict.fromkeys(data[span.start : span.end].decode(errors="replace") for span in spans))


def is_secret(variable: str, value: str) -> bool:
    return bool(_SECRET_VARIABLE.search(variable)) or redact_text(value) != value


def without_secret_variables(env: Mapping[str, str], passed_globs: Sequence[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if not is_secret(name, value) or any(fnmatchcase(name, glob) for glob in passed_globs)
    }


def credentials_in(env: Mapping[str, str]) -> list[str]:
    """What a program started with these variables could repeat. The path of a key's file is no secret."""
    return [value for name, value in env.items() if _SECRET_VARIABLE.search(name) and not value.startswith("/")]


def _slices(data: bytes, start: int, end: int) -> list[bytes]:
    return [data[at : min(end, at + _COPIED_AT_ONCE)] for at in range(start, end, _COPIED_AT_ONCE)]


def _encoded(text: str, errors: str = "replace") -> bytes:
    if len(text) <= _COPIED_AT_ONCE:
        return text.encode(errors=errors)
    starts = range(0, len(text), _COPIED_AT_ONCE)
    return b"".join([text[at : at + _COPIED_AT_ONCE].encode(errors=errors) for at in starts])
