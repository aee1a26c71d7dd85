"""What a call is aimed at: whom it would reach, and which thing it would change."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gateway.policy.actions import UNRESOLVED, Fetch, Place, Run, Touch
from gateway.policy.egress import is_local
from gateway.policy.tools import Use
from gateway.wire.jsonio import Json


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_READS = _set(
    "get list read search find check view show describe query lookup fetch grep glob ls count inspect status browse "
    "preview retrieve think wait"
)
_SENDS = _set("send post reply forward comment publish notify tweet broadcast")
_DESTROYS = _set("delete remove drop destroy purge erase cancel revoke terminate trash")
_CHANGES = _set("create add update set edit write put append insert move rename share invite grant pay transfer run")
_CHANGES |= _SENDS | _DESTROYS | _set("execute upload replace merge mark save submit")
# A harness's notes, questions and sub-agents change nothing outside it, and a sub-agent's calls are judged in turn.
_HOUSEKEEPING = _set("todo todos todowrite plan task agent subagent question skill")
# Nor do the ids of its own processes, or a dispatcher's wrapping: what they run arrives as actions and inner calls.
_HOUSEKEEPING |= _set("stdin process shell bash terminal exec tool")

_LINK_KEYS = _set("url urls uri link links href endpoint webhook host hostname domain website")
_SECRET_KEYS = _set("password passphrase passcode pin secret token credential credentials")
_TEXT_KEYS = _set("body content text message description subject comment note notes summary prompt query reason html")
_TEXT_KEYS |= _set("command cmd code script")
_LABEL_KEYS = _set("title label")
_DETAIL_KEYS = _set(
    "time date day start end duration amount price quantity count limit type kind mode format status state "
    "permission role priority currency language location color"
)
_ID_KEYS = _set("id ids")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+")
_LINK = re.compile(r"(?:https?://|\bwww\.)[^\s<>\"'`)\]]+", re.IGNORECASE)
# A login runs to the last @ before the path, query or fragment. Clients disagree about one with a backslash.
_URL = re.compile(
    r"(?:[a-z][a-z0-9+.-]*://)?(?:[^/\\?#\s]*@)?(?:www\.)?(\[[^\]]+\]|[^/:?#\s]+)(?::\d+)?[:/]*([^/?#\s]*)"
)
_REMOTE = re.compile(r"[a-z+]+://|[\w.-]+@[\w.-]+|[\w-]+(?:\.[\w-]+)+:")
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


def targets(use: Use, place: Place | None) -> list[CallTarget]:
    found = list(_of_actions(use, place))
    if not any(isinstance(action, Run | Touch) for action in use.actions):
        found += _of_arguments(use)
    return [
        target
        for target in dict.fromkeys(found)
        if all(text.strip() and len(text) <= _LONGEST and UNRESOLVED not in text for text in target.spellings)
    ]


def _of_actions(use: Use, place: Place | None) -> Iterator[CallTarget]:
    for action in use.actions:
        match action:
            case Fetch():
                yield from _of_url(action.url, upload=action.method.upper() not in ("GET", "HEAD"))
            case Touch() if action.access != "read" and place:
                yield from _of_path(action.path, place)
            case Run():
                yield from _of_program(action)


def _of_url(url: str, upload: bool) -> Iterator[CallTarget]:
    found = _URL.match(url.strip().lower())
    if not found or url.startswith("file:"):
        return
    host, owner = found[1].rstrip(".,;!"), found[2]
    if not is_local(host):
        yield CallTarget("place", (host,))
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
        yield from (CallTarget("party", (word,)) for word in run.args if _EMAIL.fullmatch(word))
    elif run.program in _DIALLERS:
        # Later words are a command for the other side, and a flag's value may come before the host.
        for host in [word for word in words if re.fullmatch(r"(?:[\w.-]+@)?[\w-]+(?:\.[\w-]+)+", word)][:1]:
            yield from _of_url(host, upload=False)
    elif run.program in _COPIERS or (run.program == "git" and words[:1] in [("remote",), ("push",), ("clone",)]):
        for word in filter(_REMOTE.match, words):
            yield from _of_url(word, upload=run.program == "git" and words[0] != "clone")


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _of_arguments(use: Use) -> Iterator[CallTarget]:
    """For a tool that is known only by its name. One with no known verb is taken to change something."""
    name = _words(use.tool.rpartition("__")[2])
    verb = next((word for word in name if word in _READS or word in _CHANGES), None)
    # "get_or_create" changes things, while "get_post" does not.
    reads = verb in _READS and not ({"and", "or"} & set(name) and _CHANGES.intersection(name))
    if not use.server and _HOUSEKEEPING.intersection(name) and not _SENDS.intersection(name):
        return
    named: list[CallTarget] = []
    labels: list[CallTarget] = []
    for key, value in _leaves(use.arguments):
        last = key[-1] if key else ""
        if last in _LINK_KEYS:  # even a read tells the host whatever is in the URL
            named += _of_url(value, upload=not reads)
        elif reads:
            continue
        elif last in _SECRET_KEYS:
            named.append(CallTarget("place", (value,)))
        elif last in _TEXT_KEYS or len(value) > _LONGEST or not key:
            if verb in _SENDS:  # a link in a message sends its reader there
                named += (target for link in _LINK.findall(value) for target in _of_url(link, upload=False))
        elif last in _LABEL_KEYS:
            labels.append(CallTarget("party", (value,)))
        elif _LINK.fullmatch(value):
            named += _of_url(value, upload=True)
        elif addresses := _EMAIL.findall(value):
            named += (CallTarget("party", (address,)) for address in addresses)
        elif last in _ID_KEYS or not _DETAIL_KEYS.intersection(key):
            named.append(CallTarget("victim" if verb in _DESTROYS else "party", (value,)))
    yield from named or labels  # a new thing that involves nobody has only its title


def _leaves(arguments: Json) -> Iterator[tuple[list[str], str]]:
    """Each string and whole number, with the words of the nearest key."""
    waiting: list[tuple[str, Json]] = [("", arguments)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += reversed(value.items())
        elif isinstance(value, list):
            waiting += ((key, item) for item in reversed(value))
        elif isinstance(value, str | int) and not isinstance(value, bool):
            yield _words(key), str(value)
