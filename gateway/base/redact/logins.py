"""Passwords that only their place gives away: in a URL, behind a program's one-letter flag, in a password file."""

import re
from collections.abc import Iterator

from gateway.base.redact.syntax import QUOTE, SecretSpan
from gateway.base.redact.values import is_example, is_key, is_password

# The last group of each is the password.
_URL = re.compile(rb"""://([\w.%+-]{0,80}+)(?::([^\x00-\x20"'`\\/<>]{3,400}))?@(?=[\w\[${-])""")
_FLAG = re.compile(rb"-(?<= -)([upa]|-user) ?" + QUOTE + rb"""?([^\x00-\x20"'`\\]{6,200}+)(?![^\x00-\x20"'`\\])""")
_PGPASS_OR_SQL = re.compile(
    rb"""(?: (?<=:)5432:[\w*-]{1,63}+:[\w*-]{1,63}+: | (?<=IDENTIFIED[ ]B)Y[ ]' )
    ([^\x00-\x20"'`\\]{6,200}+) (?![^\x00-\x20"'`\\])""",
    re.VERBOSE,
)
_DRIVER = re.compile(rb"""\w[:/]([^\x00-\x20"'`\\@:/]{3,200}+)\Z""")  # before the `@` of Oracle's or Go's

_TEMPLATE = re.compile(rb"^[$%]|[{}]|^(?:pass(?:word|wd)?|pwd|secret|token)$", re.IGNORECASE)
_PROGRAMS = {
    b"u": (b"curl ",),
    b"-user": (b"curl ",),
    b"p": (b"sshpass", b"mysql", b"mariadb", b" login "),
    b"a": (b"redis-cli",),
}
_LONGEST_LOGIN = 600
_LONGEST_COMMAND = 200


def login_at(data: bytes, at: int) -> Iterator[SecretSpan]:
    """The password, if any, that belongs to the flag, port or keyword that starts here."""
    if flag := _FLAG.match(data, at):
        yield from _behind_flag(data, flag)
    elif (matched := _PGPASS_OR_SQL.match(data, at)) and is_password(matched[1]):
        yield SecretSpan(*matched.span(1))


def login_before(data: bytes, at_sign: int) -> Iterator[SecretSpan]:
    """In a URL, or in a database driver's address."""
    start = max(0, at_sign - _LONGEST_LOGIN)
    scheme_end = data.rfind(b"://", start, at_sign)
    if scheme_end >= 0 and (url := _URL.match(data, scheme_end, at_sign + 2)):
        yield from _in_url(url)
    elif driver := _driver_login(data, at_sign):
        yield SecretSpan(*driver.span(1))


def _driver_login(data: bytes, at_sign: int) -> re.Match[bytes] | None:
    start = max(0, at_sign - _LONGEST_COMMAND)
    if not data.startswith(b"@tcp(", at_sign) and data.find(b":thin:", start, at_sign) < 0:
        return None
    login = _DRIVER.search(data, start, at_sign)
    return login if login and is_password(login[1]) else None


def _in_url(url: re.Match[bytes]) -> Iterator[SecretSpan]:
    user, password = url.groups()
    if len(user) >= 20 and b"%" not in user and is_key(user):
        yield SecretSpan(*url.span(1))
    if password and not is_example(password) and (is_key(password) or not _TEMPLATE.search(password)):
        yield SecretSpan(*url.span(2))


def _behind_flag(data: bytes, flag: re.Match[bytes]) -> Iterator[SecretSpan]:
    letter, value = flag.groups()
    command = data[max(0, flag.start() - _LONGEST_COMMAND) : flag.start()]
    command = re.split(rb"[;|&]|(?<!\\)\n|(?<!\\)\\n", command)[-1]
    if not any(program in command for program in _PROGRAMS[letter]):
        return
    if letter in (b"u", b"-user"):
        value = value.partition(b":")[2]
    if is_password(value):
        yield SecretSpan(flag.end() - len(value), flag.end())
