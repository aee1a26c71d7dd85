"""Turns the templates of shapes.toml into texts with made-up secrets, in the contexts in which an agent sees them."""

import json
import random
import re
import string
import tomllib
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

SPLIT_SEED = 1
# A secret has leaked if this many of its characters in a row can still be read.
LEAK_LENGTH = 8

_PLACEHOLDER = re.compile(r"<<(~?)(\w+):(\d+)>>")
_ALNUM = string.ascii_letters + string.digits
_ALPHABETS = {
    "alnum": _ALNUM,
    "letters": string.ascii_letters,
    "small": string.ascii_lowercase,
    "lower": string.ascii_lowercase + string.digits,
    "upper": string.ascii_uppercase + string.digits,
    "digits": string.digits,
    "hex": "0123456789abcdef",
    "HEX": "0123456789ABCDEF",
    "base32": string.ascii_uppercase + "234567",
    "base64": _ALNUM + "+/",
    "url": _ALNUM + "-_",
    "symbols": _ALNUM + "!@#$%^&*()-_=+?",
}


def _word(rng: random.Random, length: int) -> str:
    letters = ("bdfgklmnprstv", "aeiou")
    return "".join(rng.choice(letters[place % 2]) for place in range(length))


def made_up(kind: str, length: int, rng: random.Random) -> str:
    if kind == "uuid":
        return str(uuid.UUID(int=rng.getrandbits(128), version=4))
    if kind == "pem":
        return "\n".join(made_up("base64", 64, rng) for _ in range(length))
    if kind == "words":
        return " ".join(_word(rng, rng.randint(4, 7)) for _ in range(length))
    if kind == "human":
        return _word(rng, length - 3).capitalize() + made_up("digits", 2, rng) + rng.choice("!#*")
    return "".join(rng.choices(_ALPHABETS[kind], k=length))


def _each_line(form: str) -> Callable[[str], str]:
    return lambda text: "\n".join(form.format(number, line) for number, line in enumerate(text.split("\n"), 8))


CONTEXTS: dict[str, Callable[[str], str]] = {
    "plain": lambda text: text,
    "arrow": _each_line("{:6}→{}"),
    "bar": _each_line("{}| {}"),
    "cat -n": _each_line("{:6}\t{}"),
    "diff": _each_line("+{1}"),
    "removed": _each_line("-{1}"),
    "grep": _each_line("deploy/settings:{}:{}"),
    "crlf": _each_line("{1}\r"),
    "json": lambda text: json.dumps({"output": f"$ show\n{text}\n"}),
    "colour": _each_line("\x1b[32m{1}\x1b[0m"),
    "colour in json": lambda text: json.dumps({"output": _each_line("\x1b[1;31m{1}\x1b[m")(text)}),
}


@dataclass(frozen=True)
class Sample:
    shape: str
    context: str
    text: str
    secrets: tuple[str, ...]

    def leaks_in(self, redacted: str) -> bool:
        for secret in self.secrets:
            starts = range(max(1, len(secret) - LEAK_LENGTH + 1))
            if any(secret[start : start + LEAK_LENGTH] in redacted for start in starts):
                return True
        return False


def templates() -> dict[str, str]:
    groups = tomllib.loads(Path(__file__).with_name("shapes.toml").read_text(encoding="utf-8"))
    return {f"{group}.{name}": template for group, shapes in groups.items() for name, template in shapes.items()}


def halves() -> tuple[list[str], list[str]]:
    """The shapes' names in two halves: the rules were written against the first, and then tried on the second."""
    names = sorted(templates())
    random.Random(SPLIT_SEED).shuffle(names)
    return sorted(names[::2]), sorted(names[1::2])


def filled(template: str, rng: random.Random) -> tuple[str, tuple[str, ...]]:
    """A template's text, and the secrets in it."""
    secrets: list[str] = []

    def fill(placeholder: re.Match[str]) -> str:
        public, kind, length = placeholder.groups()
        value = made_up(kind, int(length), rng)
        if not public:
            secrets.extend(value.split("\n"))
        return value

    text = _PLACEHOLDER.sub(fill, template)
    return text, tuple(secrets)


def samples(names: list[str], seed: int, draws: int = 1) -> Iterator[Sample]:
    """Each shape in each context, with new values every time."""
    table = templates()
    for name in names:
        rng = random.Random(f"{seed} {name}")
        for context, wrap in CONTEXTS.items():
            for _ in range(draws):
                text, secrets = filled(table[name], rng)
                yield Sample(name, context, wrap(text), secrets)
