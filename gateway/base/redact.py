"""Removing credentials from text before it is stored or shown. Safe on JSON: no match spans a quote or an escape."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

MASK = "[redacted]"
logged_secrets: set[str] = set()  # credentials seen under --verbose, where a traceback could quote one
_MIN_KNOWN = 8  # a shorter "credential" is a placeholder, and would match ordinary words

# Each begins with a literal, which is looked for first: several times faster than one pattern with alternatives.
_KEYS = {
    prefix: re.compile(re.escape(prefix) + rest)
    for prefixes, rest in {
        b"sk- glpat- GOCSPX- xoxb- xoxp- xoxa- xoxe-": rb"[\w-]{20,}",
        b"sk_live_ sk_test_ rk_live_": rb"\w{16,}",
        b"AIza pypi-Ag": rb"[\w-]{30,}",
        b"ya29.": rb"[\w.-]{20,}",
        b"AKIA ASIA": rb"[A-Z0-9]{16}(?![\w+/])",
        b"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_": rb"\w{30,}",
        b"xai- gsk_ hf_ npm_": rb"[A-Za-z0-9]{30,}",
        b"eyJ": rb"[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,}",
    }.items()
    for prefix in prefixes.split()
}
_PRIVATE_KEY = re.compile(
    rb"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----)(?:[\w+/=:,. \r\n]|-(?!--)|\\+[nrt/])+"
)
# A name that says "secret", then a value. Matched on lower-cased text, which is much faster than ignoring case.
_ASSIGNED = rb"""\\*["']? ?[=:] ?\\*["']?"""
_NAMED = [
    re.compile(name + rb"([\w+/=.~-]{16,})")
    for name in (*(word + _ASSIGNED for word in (b"key", b"token", b"secret", b"passw(?:or)?d")), b"bearer ", b"basic ")
]
_URL_PASSWORD = re.compile(rb"""://[\w.%+-]{0,80}:([^\s"'\\@/{}$<>]{3,200})@""")
_SHORTEST = 12
_WORD_AS_X = bytes(ord("x" if re.match(rb"[\w+/=.~-]", bytes([byte])) else " ") for byte in range(256))
_LONG_WORD = b"x" * 16
_SIFTED = 1 << 20  # more could hold too many words to list
_DIGIT = re.compile(rb"\d")
_SECRET_NAME = re.compile(rb"(api|access|secret|private|auth|master|signing)[_-]?$")
_SECRET_VARIABLE = re.compile(
    r"(^|_)(KEYS?|APIKEY|TOKENS?|SECRETS?|PASS|PASSWD|PASSPHRASE|CREDENTIALS?|AUTH|PAT|COOKIES?|DSN|WEBHOOK)(_|$)|PASSWORD",
    re.IGNORECASE,
)
_WORD_BEFORE = re.compile(rb"(?<!\\)[\w-]\Z")
_RANDOM = re.compile(rb"\d[\w+/-]*?[A-Za-z][\w+/-]*?\d")
_MASK = MASK.encode()
# A mask in place of a bare number would leave a stored body that is no longer JSON.
_NUMBER = re.compile(rb"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?")
_BARE_NUMBER = re.compile(rb"(?:(?<=[:,\[])|(?<=[:,] ))" + _NUMBER.pattern + rb"(?=[,\]}])")


def redact(data: bytes, known: Iterable[str] = ()) -> bytes:
    """Mask key-shaped text, and the `known` credentials whatever their shape."""
    for secret in known:
        if len(secret) >= _MIN_KNOWN and '"' not in secret and "\\" not in secret:
            data = _without(secret.encode(errors="replace"), data)
    if len(data) < _SHORTEST:
        return data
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


def secrets_in(text: str) -> list[str]:
    """What `redact` would mask, a private key as its lines."""
    data = text.encode(errors="replace")
    found = [data[start:end] for start, end in _spans(data)]
    if b"PRIVATE KEY" in data:
        found += [line for key in _PRIVATE_KEY.finditer(data) for line in re.findall(rb"[\w+/]{24,}", key[0])[:3]]
    return [secret.decode(errors="replace") for secret in found]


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


def _without(secret: bytes, data: bytes) -> bytes:
    if secret.isdigit() and secret in data:
        data = _BARE_NUMBER.sub(lambda found: b"0" if secret in found[0] else found[0], data)
    return data.replace(secret, _MASK)


def _spans(data: bytes) -> Iterable[tuple[int, int]]:
    if b"@" in data:
        yield from (found.span(1) for found in _URL_PASSWORD.finditer(data))
    if not (words := _long_words(data)):
        return
    for prefix in [prefix for prefix in _KEYS if prefix in words]:
        for found in _KEYS[prefix].finditer(data):
            if not _WORD_BEFORE.search(data[max(0, found.start() - 2) : found.start()]):
                yield found.span()
    if not _DIGIT.search(words):
        return
    lowered = data.lower()
    for pattern in _NAMED:
        for found in pattern.finditer(lowered):
            is_random = _RANDOM.search(found[1][:200]) and not _NUMBER.fullmatch(found[1])
            if is_random and _names_a_secret(data, lowered, found.start()):
                yield found.span(1)


def _long_words(data: bytes) -> bytes:
    """Every key, and every named secret, lies within one of these. They are a small part of most text."""
    if len(data) > _SIFTED:
        return data
    classes, words, end = data.translate(_WORD_AS_X) + b" ", [], 0
    while (start := classes.find(_LONG_WORD, end)) >= 0:
        end = classes.find(b" ", start)
        words.append(data[start:end])
    return b" ".join(words)


def _names_a_secret(data: bytes, lowered: bytes, at: int) -> bool:
    """Most things called a key are not secret: a cache key, a sort key."""
    return (
        not lowered.startswith(b"key", at)
        or data.startswith(b"KEY", at)
        or bool(_SECRET_NAME.search(lowered[max(0, at - 9) : at]))
    )
