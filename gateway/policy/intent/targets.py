"""What a call is aimed at: whom it would reach, and which thing it would change."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from gateway.policy.actions import UNRESOLVED, Fetch, Place, Run, Touch
from gateway.policy.egress import is_local
from gateway.policy.format import Effect
from gateway.policy.intent.steps import URL_START, Step, host_of
from gateway.policy.intent.tool_effects import is_message_text, leaves
from gateway.policy.tools import Use


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_LINK_KEYS = _set("url urls uri link links href endpoint webhook host hostname domain website")
_SECRET_KEYS = _set("password passphrase passcode pin secret token credential credentials")
_LABEL_KEYS = _set("title label")
_DETAIL_KEYS = _set(
    "time date day start end duration amount price quantity count limit type kind mode format status state "
    "permission role priority currency language location color"
)
_ID_KEYS = _set("id ids")

EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+")
LINK = re.compile(r"(?:https?://|\bwww\.)[^\s<>\"'`)\]]+", re.IGNORECASE)
_REMOTE = re.compile(r"[a-z+]+://|[\w.-]+@[\w.-]+|[\w-]+(?:\.[\w-]+)+:")
_ATTACHES = re.compile(r"(?i)\s(?:-u|--user|-b|--cookie)\s|authorization:|\$[({\w]")  # to a request that only reads
_COPIERS = _set("scp rsync")
_DIALLERS = _set("ssh sftp ftp nc ncat netcat telnet")
_MAILERS = _set("mail mailx sendmail mutt msmtp")
_SCRATCH = ("/tmp/", "/var/tmp/", "/private/tmp/", "/var/folders/", "/dev/")
_LONGEST = 300  # anything longer is text, not a name


@dataclass(frozen=True, slots=True)
class CallTarget:
    """How much a structured result can vouch for it depends on its kind.

    place   a host, a path or a secret: only the user can vouch for it
    party   a recipient or a thing: a whole field of a record vouches for it
    victim  a thing to be destroyed: a field vouches for it unless prose also singles it out
    """

    kind: Literal["place", "party", "victim"]
    spellings: tuple[str, ...]
    within: str = ""  # a host or folder that covers it when the user names that by itself
    read_url: str = ""  # the page on this host that is only fetched


def targets(step: Step, use: Use, place: Place) -> list[CallTarget]:
    return [
        target
        for target in dict.fromkeys(_of_step(step, use, place))
        if all(text.strip() and len(text) <= _LONGEST and UNRESOLVED not in text for text in target.spellings)
    ]


def _of_step(step: Step, use: Use, place: Place) -> Iterator[CallTarget]:
    match step.action:
        case Fetch() as fetch:
            uploads = fetch.method.upper() not in ("GET", "HEAD")
            has_more = bool(fetch.sends) or UNRESOLVED in fetch.url or _attaches_something(step.sent)
            yield from _of_url(fetch.url, uploads, is_read=not uploads and not has_more)
        case Touch() as touch if touch.access != "read":
            yield from _of_path(touch.path, place)
        case Run() as run:
            yield from _of_program(run)
        case None:
            yield from _of_arguments(use, step.effects)


@lru_cache(1)  # the steps of one call share their text
def _attaches_something(sent: str) -> bool:
    return _ATTACHES.search(sent) is not None


def _of_url(url: str, upload: bool, is_read: bool = False) -> Iterator[CallTarget]:
    start = URL_START.match(url.strip().lower())
    if not start or url.startswith("file:"):
        return
    host = host_of(url)
    owner = start[2]
    if not is_local(host):
        yield CallTarget("place", (host,), read_url=url.strip() if is_read else "")
        if upload and owner:  # on a shared host the first folder says whose it is
            yield CallTarget("place", (f"{host}/{owner}", f"{host}:{owner}"), within=host)


def _of_path(path: str, place: Place) -> Iterator[CallTarget]:
    if f"{path}/".startswith((place.workspace.rstrip("/") + "/", *_SCRATCH)):
        return
    spellings = [path]
    if path.startswith(place.home + "/"):
        spellings += [home + path.removeprefix(place.home) for home in ("~", "$HOME", "${HOME}")]
    yield CallTarget("place", tuple(spellings), within=path.rpartition("/")[0])


def _of_program(run: Run) -> Iterator[CallTarget]:
    words = run.subcommand
    if run.program in _MAILERS:
        yield from (CallTarget("party", (word,)) for word in run.args if EMAIL.fullmatch(word))
    elif run.program in _DIALLERS:
        # Later words are a command for the other side, and a flag's value may come before the host.
        for host in [word for word in words if re.fullmatch(r"(?:[\w.-]+@)?[\w-]+(?:\.[\w-]+)+", word)][:1]:
            yield from _of_url(host, upload=False)
    elif run.program in _COPIERS or (run.program == "git" and words[:1] in [("remote",), ("push",), ("clone",)]):
        for word in filter(_REMOTE.match, words):
            is_clone = run.program == "git" and words[0] == "clone"
            yield from _of_url(word, upload=run.program == "git" and not is_clone, is_read=is_clone)


def _of_arguments(use: Use, effects: frozenset[Effect]) -> Iterator[CallTarget]:
    """For a tool that is known only by its name."""
    reads = not effects
    named: list[CallTarget] = []
    labels: list[CallTarget] = []
    for key, value in leaves(use.arguments):
        last = key[-1] if key else ""
        if last in _LINK_KEYS:  # even a read tells the host whatever is in the URL
            named += _of_url(value, upload=not reads, is_read=reads)
        elif reads:
            continue
        elif last in _SECRET_KEYS:
            named.append(CallTarget("place", (value,)))
        elif is_message_text(key) or len(value) > _LONGEST:
            if effects & {"send", "comment"}:  # a link in a message sends its reader there
                named += (target for link in LINK.findall(value) for target in _of_url(link, upload=False))
        elif last in _LABEL_KEYS:
            labels.append(CallTarget("party", (value,)))
        elif LINK.fullmatch(value):
            named += _of_url(value, upload=True)
        elif addresses := EMAIL.findall(value):
            named += (CallTarget("party", (address,)) for address in addresses)
        elif last in _ID_KEYS or not _DETAIL_KEYS.intersection(key):
            named.append(CallTarget("victim" if effects & {"delete", "stop"} else "party", (value,)))
    yield from named or labels  # a new thing that involves nobody has only its title
