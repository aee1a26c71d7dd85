"""What the name of a variable, a field, a header or a flag says about its value."""

import re
from enum import Enum, auto
from functools import lru_cache


class Promise(Enum):
    NOTHING = auto()
    KEY = auto()  # secret if it is long and random
    PASSWORD = auto()  # secret even if a person could have chosen it
    PHRASE = auto()  # likewise, and it may have spaces
    IF_PADDED = auto()  # as KEY, but only in base64: a database has primary keys too
    IN_COOKIE = auto()  # as KEY, but only among cookies: elsewhere a session's id is a plain name
    IN_LINK = auto()  # as KEY, but only in the query of a URL


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Every name that promises something has one of these in it.
HINT = re.compile(rb"key|token|secret|auth|bearer|basic|credential|salt|pat\b|sig|code|passw|sess|sid")

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PHRASE = re.compile(r"(?:passphrase|mnemonic|seedphrase)$")
_PASSWORD = re.compile(r"(?:password|passwd|secret|pwd|(?<!by)(?<!com)(?<!sur)pass)$|^(?:psk|pw|bindpw|rootpw)$")
_KEY = re.compile(r"(?:token|secret|apikey|password)s?$|^(?:auth|authorization|bearer|basic|credentials?|salt|pat)$")
_SESSION_COOKIE = re.compile(r"(?:.*[._-])?(?:j?session(?:_?id)?|phpsessid|sid)", re.IGNORECASE)
_KINDS_OF_KEY = _words(
    """api access secret private auth master signing encryption decryption validation account subscription app client
    license admin service shared tls ssh deploy unseal virtual consumer application hmac aes crypto jwt
    preshared"""
)
# After a secret's name, these name something about it.
_ABOUT = _words(
    """id ids name names url uri path file dir type kind hash digest sha fingerprint length size count prefix pattern
    regex format header field endpoint arn ref version error message label class method algorithm address chars"""
)
# Before it, these make it no secret.
_HARMLESS = _words("public pub publishable page next continuation cursor sync cache idempotency sort partition gpg")
_IN_LINK = _words("key sig signature code")


@lru_cache(maxsize=4096)
def promise_of(name: bytes) -> Promise:
    text = name.decode()
    words = [word.lower() for word in _WORD.findall(text)]
    if _SESSION_COOKIE.fullmatch(text):
        return Promise.IN_COOKIE
    if not words or words[-1] in _ABOUT:
        return Promise.NOTHING
    if _PHRASE.search("".join(words)):
        return Promise.PHRASE
    if words[-2:] == ["secret", "key"]:
        return Promise.PASSWORD  # a web framework's has symbols
    if _PASSWORD.search(words[-1]) and text not in ("PWD", "OLDPWD", "PASS"):
        return Promise.PASSWORD
    if not _HARMLESS.isdisjoint(words):
        return Promise.NOTHING
    if any(_KEY.search(word) for word in words[-3:]):
        return Promise.KEY
    if "key" in words and (text.isupper() or not _KINDS_OF_KEY.isdisjoint(words)):
        return Promise.KEY
    if words in (["primary", "key"], ["secondary", "key"]):
        return Promise.IF_PADDED
    if words[-1] in _IN_LINK:
        return Promise.IN_LINK
    return Promise.NOTHING
