"""Telling a literal credential from a reference, a placeholder or an ordinary value."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from urllib.parse import unquote

from gateway.base.redact import redact_text

VARIABLE = "\ue000"  # stands for text that is known only at run time

_DEFAULT = re.compile(r"\$\{\w+:?[-=]([^{}]*)\}")
_REFERENCE = re.compile(
    r"\$?\{\{[^{}]*\}\}|\$\{[^{}]*\}|\{(?:env|file):[^{}]*\}|\$\([^()]*\)|\$env:\w+|%[A-Z_]{3}\w*%"
    r"|(?<![\w$])\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+)\b"
)
_SECRET_NAME = re.compile(
    r"(?:token|secret|passw(?:or)?d|passphrase|apikey|(?:^|_)(?:key|pat|pass|pwd|auth|authorization|bearer|cookie"
    r"|credentials?|creds|sig|signature|jwt))(?:_(?:value|base|b64|base64|prod|dev|\d+))?$"
)
_ORDINARY_NAME = re.compile(
    r"(?:public|publishable|cache|sort|project|partition|primary|idempotency|env)_key$"
    r"|(?:^|_)(?:ids?|sha\d*|hash|digest|checksum|commit|fingerprint|address|integrity|env_var)$"
)
_PASSWORD_NAME = re.compile(r"pass(?:w(?:or)?d|phrase)?$|_pwd$")
_PLACEHOLDER = re.compile(
    r"<[^<>]*>|\[[a-z _-]*\]|\{[a-z_-]*\}|(?:[\w-]{0,14}[_-])?(?:xxx|\*{3}|\.{3}|…)[x*._-]*"
    r"|(?=[a-z _.-]*(?:\d\d[a-z _.-]*)?$)(?:.*[ _.-])?(?:your\w*|(?:here|change_?me|change|replace(?:me)?|placeholder"
    r"|example|dummy|todo|redacted|insert|unused|needed)(?![a-z])).*",
    re.IGNORECASE,
)
_ORDINARY = re.compile(
    r"true|false|none|null|required|optional|disabled|enabled|default|prompt|password|secret|oauth2?(?:\.\d)?"
    r"|(?:application|client|service|device)[_-](?:default|credentials|account|code)"
    r"|(?:.*/)?id_(?:rsa|ed25519|ecdsa)\w*|=?v?\d+\.\d+\.\d+[\w.+-]{0,12}",
    re.IGNORECASE,
)
_PATH = re.compile(
    r"(?:~|\.{1,2}|[A-Za-z]:)[/\\].*|/[a-zA-Z._-][a-z._-]*/.*|[\w./-]+\.(?:json|pem|key|txt|p12|ya?ml|env)"
)
_SCHEME = re.compile(r"^(?:bearer|basic|token|bot|apikey)(?:\s+|$)", re.IGNORECASE)
_URL = re.compile(r"""(?<![a-zA-Z])[a-zA-Z][a-zA-Z0-9+]{0,20}://(?:([^\s/"']*)@)?([^\s"']*)""")
_PAIR = re.compile(
    r"""(?<![\w-])([\w-]{1,80})(?=(?:=|\\?["']?: ?)(?!//)\\?["']?((?i:bearer |basic |token )?[^\s"'\\&;,]{1,500}))"""
)
_PIECE = re.compile(r"[\w+.-]{20,}")


def literal(text: str) -> str:
    """The text as it reads with no variable set: defaults stand, and other references become VARIABLE."""
    for _ in range(4):  # references nest
        text = re.sub(r"\$\{\w+\}", VARIABLE, text)
        text = _DEFAULT.sub(lambda default: default[1] or VARIABLE, text)
    return _REFERENCE.sub(VARIABLE, text)


def holds_secret(name: str, value: str) -> bool:
    text = literal(value).strip()
    if _is_secret(name, text) or any(_is_secret(*pair) for pair in _PAIR.findall(text)):
        return True
    if "PRIVATE KEY-----" in text and re.search(r"[\w+/]{20}", text):
        return True
    if any(redact_text(piece) != piece and not _PLACEHOLDER.fullmatch(piece) for piece in _PIECE.findall(text)):
        return True
    for login, rest in _URL.findall(text):
        user, _, password = unquote(login).partition(":")
        if _is_secret("password", password, shortest=3) or _is_random(user, 20) or re.fullmatch("[0-9a-f]{32,}", user):
            return True
        if any(_is_random(step, 32) for step in rest.partition("?")[0].split("/")[1:]):
            return True
    return False


def secret_words(words: Sequence[str]) -> Iterator[int]:
    """Positions in a command line, where a flag names the word after it."""
    for at, (before, word) in enumerate(pairwise(["", *words])):
        named = re.fullmatch(r"--?[\w-]+", before) and not word.startswith("-")
        login = before in ("-u", "--user") and _is_secret("password", literal(word).partition(":")[2], shortest=8)
        if login or holds_secret(before if named else "", word):
            yield at


def _is_secret(name: str, text: str, shortest: int = 6) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]+", "_", name).lower().strip("_")
    bare = _SCHEME.sub("", text.partition(";")[0] if name == "cookie" else text)
    if VARIABLE in bare or "://" in bare or _ORDINARY_NAME.search(name) or name.startswith("no_"):
        return False
    if any(pattern.fullmatch(bare) for pattern in (_PLACEHOLDER, _ORDINARY, _PATH)):
        return False
    if _PASSWORD_NAME.search(name) and _SECRET_NAME.search(name):
        return len(bare) >= shortest
    if not _SECRET_NAME.search(name) and not text.lower().startswith("bearer "):
        return _is_random(bare, 32)
    if " " in bare or re.fullmatch(r"[A-Z][A-Z0-9]*(?:_[A-Z]+)+", bare):  # prose, or the name of a variable
        return False
    mixed = re.search(r"\d", bare) and re.search(r"[A-Za-z]", bare)
    return len(bare) >= (8 if mixed else 16)


def _is_random(text: str, shortest: int) -> bool:
    """Names change between capitals, small letters and digits seldom; random text does so all the time."""
    if len(text) < shortest or not re.fullmatch(r"[A-Za-z0-9+/_-]+={0,2}", text):
        return False
    runs = re.findall(r"[A-Z]+|[a-z]+|[0-9]+", text)
    kinds = {(run.isupper(), run.islower()) for run in runs}
    return len(kinds) == 3 and len(runs) >= 0.45 * len(text)
