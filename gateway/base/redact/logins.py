"""Passwords that only their place gives away: in a URL, behind a program's one-letter flag, in a password file."""

import re
from collections.abc import Iterator

from gateway.base.redact.syntax import QUOTE, Span
from gateway.base.redact.values import is_example, is_key, is_password

# Each pattern begins with a literal, and so is searched for quickly. Its group is the secret.
_URL = re.compile(rb"""://([\w.%+-]{0,80}+)(?::([^\x00-\x20"'`\\/<>]{3,400}))?@(?=[\w\[${-])""")
_FLAG = re.compile(rb"-(?<= -)([upa]|-user) ?" + QUOTE + rb"""?([^\x00-\x20"'`\\]{6,200}+)(?![^\x00-\x20"'`\\])""")
_PGPASS = re.compile(rb""":5432:[\w*-]{1,63}+:[\w*-]{1,63}+:([^\x00-\x20"'`\\]{6,200}+)(?![^\x00-\x20"'`\\])""")

_TEMPLATE = re.compile(rb"^[$%]|[{}]|^(?:pass(?:word|wd)?|pwd|secret|token)$", re.IGNORECASE)
_PROGRAMS = {
    b"u": (b"curl ",),
    b"-user": (b"curl ",),
    b"p": (b"sshpass",),
    b"a": (b"redis-cli",),
}
_LONGEST_LOGIN = 600
_LONGEST_COMMAND = 200


def logins(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Those that begin between `start` and `end`, and perhaps a few after."""
    end += _LONGEST_LOGIN
    if data.find(b"@", start, end) >= 0:
        for url in _URL.finditer(data, start, end):
            yield from _in_url(url)
    for flag in _FLAG.finditer(data, start, end):
        yield from _behind_flag(data, flag)
    for line in _PGPASS.finditer(data, start, end):
        if is_password(line[1]):
            yield Span(*line.span(1))


def _in_url(url: re.Match[bytes]) -> Iterator[Span]:
    user, password = url.groups()
    if len(user) >= 20 and b"%" not in user and is_key(user):
        yield Span(*url.span(1))
    if password and not is_example(password) and (is_key(password) or not _TEMPLATE.search(password)):
        yield Span(*url.span(2))


def _behind_flag(data: bytes, flag: re.Match[bytes]) -> Iterator[Span]:
    letter, value = flag.groups()
    command = data[max(0, flag.start() - _LONGEST_COMMAND) : flag.start()]
    command = re.split(rb"[;|&]|(?<!\\)\n|(?<!\\)\\n", command)[-1]
    if not any(program in command for program in _PROGRAMS[letter]):
        return
    if letter in (b"u", b"-user"):
        value = value.partition(b":")[2]
    if is_password(value):
        yield Span(flag.end() - len(value), flag.end())
