"""A call as steps: what kind of effect each part of it has, and on what."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise, takewhile
from typing import Literal

from gateway.policy.actions import UNRESOLVED, Action, Fetch, Place, Query, Run, Touch
from gateway.policy.egress import is_local
from gateway.policy.format import Effect
from gateway.policy.intent.secrets import is_secret_path
from gateway.policy.intent.terms import Terms
from gateway.policy.intent.tool_effects import is_housekeeping, is_message_text, leaves, tool_effects
from gateway.policy.intent.vocabulary import call_words, stem, words
from gateway.policy.tools import Use

_LONGEST_TARGET = 300  # anything longer is text, not a name
_LONGEST_TEXT = 20_000  # of what is written or sent, as far as it is traced
_LONGEST_SENT = 200_000
_VERB_WITHIN = 5  # words of a subcommand
# A URL's host and first folder. A login runs to the last @ before the path, query or fragment. Clients disagree about
# one with a backslash.
URL_START = re.compile(
    r"(?:[a-z][a-z0-9+.-]*://)?(?:[^/\\?#\s]*@)?(?:www\.)?(\[[^\]]+\]|[^/:?#\s]+)(?::\d+)?[:/]*([^/?#\s]*)"
)
_MOST_STATEMENTS = 200
_SQL_CHANGES = frozenset(
    ["drop", "truncate", "delete", "update", "insert", "merge", "alter", "grant", "revoke", "create", "copy", "kill"]
)
_NEVER_LOCAL = frozenset(["install", "publish", "push", "upload", "deploy", "release", "migrate"])
_METHOD = re.compile(r"(?:-X|--method)[ =]?(DELETE|PUT|PATCH)\b")
_MESSAGE_FLAGS = frozenset(["-m", "--message", "--body", "-b", "--title", "--notes", "--description", "--reason"])
_TOUCH_EFFECTS: dict[str, frozenset[Effect]] = {
    "read": frozenset(["reveal"]),
    "write": frozenset(["change"]),
    "delete": frozenset(["delete"]),
}


_text_terms = lru_cache(1)(Terms.of)  # the steps of one call share their text


@dataclass(frozen=True)
class Step:
    kind: Literal["command", "tool", "file", "request"]
    action: Action | None  # None for a tool that is known only by its name
    effects: frozenset[Effect]  # a wish for any one of them fits; empty if it is not known to have any
    verbs: frozenset[str]  # its own words for what it does
    heading: str  # the program and its subcommand, or the tool's name
    targets: tuple[str, ...]  # in lower case
    text: str = ""  # what it writes or says
    sent: str = ""  # all the text of its call, as it was written
    query: Query | None = None  # the statement that it stands for

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(" ".join([self.heading, *self.targets]))

    @cached_property
    def target_terms(self) -> Terms:
        return Terms.of(" ".join(self.targets))

    @cached_property
    def verb_stems(self) -> frozenset[str]:
        return frozenset(map(stem, filter(None, self.verbs)))

    @cached_property
    def text_terms(self) -> Terms:
        return _text_terms(self.text)

    @property
    def last_operands(self) -> list[str]:
        """Of a command: the words after its last flag."""
        arguments = self.action.args if isinstance(self.action, Run) else ()
        return [word.lower() for word in takewhile(lambda word: not word.startswith("-"), reversed(arguments))][::-1]

    @property
    def reads_a_secret_file(self) -> bool:
        return isinstance(self.action, Touch) and self.action.access == "read" and is_secret_path(self.action.path)

    @property
    def only_looks(self) -> bool:
        if isinstance(self.action, Run) and not self.query:
            return self.action.program in call_words().lookers or bool(self.verbs & call_words().reads)
        if isinstance(self.action, Touch):
            return self.action.access == "read"
        return not self.effects


class _WholeCall:
    """What a step takes from the rest of its call. Each is worked out once, as a call may have thousands of steps."""

    def __init__(self, use: Use) -> None:
        self._use = use

    @cached_property
    def urls(self) -> list[str]:
        return [action.url.lower() for action in self._use.actions if isinstance(action, Fetch)]

    @cached_property
    def runs(self) -> list[Run]:
        return [action for action in self._use.actions if isinstance(action, Run)]

    @cached_property
    def destroys_content(self) -> bool:
        return any(run.program in ("truncate", "shred") for run in self.runs)

    @cached_property
    def written(self) -> str:
        """What it adds to files, as far as its arguments show: they are all taken, less what they replace."""
        added = []
        replaced = set()
        for key, value in leaves(self._use.arguments):
            lines = value[:_LONGEST_TEXT].splitlines()
            if "old" in key or "search" in key:
                replaced.update(lines)
            elif value.startswith("*** Begin Patch"):
                added += [line[1:] for line in lines if line.startswith("+")]
            elif not {"path", "description", "workdir"}.intersection(key):
                added += lines
        return "\n".join(line for line in added if line not in replaced)


def host_of(url: str) -> str:
    match = URL_START.match(url.strip().lower())
    return match[1].rstrip(".,;!") if match else ""


def steps_of(use: Use, place: Place, description: str = "") -> list[Step]:
    """`description` is the tool's schema, as JSON, where it is known."""
    call = _WholeCall(use)
    steps = [step for action in use.actions if (step := _action_step(action, call, place))]
    steps = [part for step in steps for part in _by_statement(step, _queries(step))]
    if is_named_only(use) and not is_housekeeping(use):
        queries = [action for action in use.actions if isinstance(action, Query)]
        steps += _by_statement(_tool_step(use, description), queries)
    sent = "\n".join(value for _, value in leaves(use.arguments))[:_LONGEST_SENT]
    return [replace(step, sent=sent) for step in steps]


def _queries(step: Step) -> Sequence[Query]:
    return step.action.queries if isinstance(step.action, Run) else ()


def is_named_only(use: Use) -> bool:
    """Whether it is a tool whose work is not read as commands and files."""
    return not any(isinstance(action, Run | Touch) for action in use.actions)


def _action_step(action: Action, call: _WholeCall, place: Place) -> Step | None:
    match action:
        case Run():
            return _command_step(action, call, place)
        case Touch():
            return _file_step(action, call, place)
        case Fetch(incidental=False) if not is_local(host_of(action.url)):
            return _request_step(action)
    return None


def _command_step(run: Run, call: _WholeCall, place: Place) -> Step:
    vocabulary = call_words()
    operands = [_short(word, place) for word in _operands(run)]
    if run.code_from:
        return Step("command", run, frozenset(["install"]), frozenset(), "script", (*call.urls, *operands))
    if run.program in vocabulary.plain:
        return Step("command", run, frozenset(), frozenset(), run.program, tuple(operands))
    leading = [word for word in run.subcommand[:_VERB_WITHIN] if re.fullmatch(r"[\w:.-]+", word)]
    head_words = [*words(run.program), run.program, *(word for text in leading for word in words(text) or [text])]
    effects, verb, about = _command_effects(run, head_words)
    verb_at = next((at for at, operand in enumerate(operands) if verb and verb in words(operand)), -1)
    if not verb and run.program in vocabulary.local and run.subcommand:
        verb_at = next((at for at, operand in enumerate(operands) if operand == run.subcommand[0].lower()), -1)
    heading = " ".join([run.program, *operands[: verb_at + 1], *sorted(run.flags), about])
    # What stands before the verb is a group of commands, unless it is a flag's value.
    placed = _flag_values(operands[:verb_at], run) if verb_at > 0 else []
    fed = [other.args for other in call.runs if other.program in run.fed_by] if run.fed_by else []
    text = " ".join([*run.args, run.stdin or "", *(word for args in fed for word in args)])
    verbs = frozenset([verb]) if verb else frozenset(head_words[:4])
    return Step("command", run, effects, verbs, heading, (*placed, *operands[verb_at + 1 :]), text[:_LONGEST_TEXT])


def _operands(run: Run) -> Iterator[str]:
    """Its arguments that could name something, the values of flags among them."""
    for before, word in zip(("", *run.args), run.args, strict=False):
        if word.startswith("-"):
            before, _, word = word.partition("=")
        is_message = before in _MESSAGE_FLAGS and " " in word
        if word and len(word) <= _LONGEST_TARGET and not is_message:
            yield word.replace(UNRESOLVED, " ")


def _flag_values(operands: list[str], run: Run) -> list[str]:
    """Those of the operands that are a flag's value."""
    values = {word.lower() for before, word in pairwise(run.args) if before.startswith("-")}
    for word in map(str.lower, run.args):
        if "=" in word:
            values.update([word.partition("=")[2], word.rpartition("=")[2]])
    return [operand for operand in operands if operand in values]


def _command_effects(run: Run, head_words: list[str]) -> tuple[frozenset[Effect], str, str]:
    """Its effects, its verb, and a subject that it has without naming it."""
    vocabulary = call_words()
    verb = _verb(run, head_words)
    if not run.flags.isdisjoint(["--dry-run", "--dryrun", "--help", "--check", "--what-if"]):
        return frozenset(), "help", ""
    if verb in vocabulary.reads:
        return frozenset(), verb, ""
    all_words = {*head_words, *(word for flag in run.flags for word in words(flag))}
    if any(argument.startswith(":") for argument in run.subcommand):  # `git push origin :branch`
        all_words.add("delete")
    if _METHOD.search(" ".join(run.args)):
        all_words |= {verb, *(word.removesuffix("s") for word in words(" ".join(run.subcommand)))}
    for phrase in vocabulary.phrases:
        is_for_services = phrase.effects & {"send", "comment", "pay", "grant"} and "deploy" not in phrase.effects
        if phrase.fits(all_words) and not (is_for_services and run.program in vocabulary.local):
            return phrase.effects, verb, phrase.about
    if run.program in vocabulary.local and verb not in _NEVER_LOCAL:
        return frozenset(["change"] if verb in ("set", "config") else []), verb, ""
    if verb in ("run", "exec", "start"):
        return frozenset(), verb, ""
    if verb in ("update", "set") and not vocabulary.switches_off.isdisjoint(map(str.lower, run.args)):
        return frozenset(["change", "stop"]), verb, ""
    return vocabulary.verbs.get(verb, frozenset()), verb, ""


def _verb(run: Run, head_words: list[str]) -> str:
    vocabulary = call_words()
    method = _METHOD.search(" ".join(run.args))
    if method:
        return method[1].lower()
    typed = words(run.stdin[:20])[:1] if run.stdin else []  # `echo FLUSHALL | redis-cli`
    its_words = [*head_words, *typed]
    long_flags = [word for flag in run.args if flag.startswith("--") for word in words(flag)[:1]]
    without_effect = vocabulary.reads | vocabulary.neutral
    verbs = [word for word in its_words if word in vocabulary.verbs or word in without_effect]
    if not verbs:  # `kafka-topics --delete`
        if run.program in vocabulary.local or run.program.startswith(("python", "node")):
            return ""
        return next((word for word in long_flags if "delete" in vocabulary.verbs.get(word, ())), "")
    passing_on = ("run", "exec", "config", "clean")  # `npm run deploy`
    verb = next((verb for verb in verbs if verb not in passing_on), verbs[0])
    following = its_words[its_words.index(verb) + 1 :][:1]
    if vocabulary.afterwards_reads.intersection(following) and "delete" not in vocabulary.verbs.get(verb, ()):
        return following[0]
    return verb


def _by_statement(step: Step, queries: Sequence[Query]) -> list[Step]:
    """A step for each SQL statement that changes something, in place of the one that carries them."""
    if not 0 < len(queries) <= _MOST_STATEMENTS:
        return [step]
    verbs = call_words().verbs
    texts = [query.text.lower()[:_LONGEST_TARGET] for query in queries]
    around = [target for target in step.targets if not any(text in target for text in texts)]
    steps = []
    for query in queries:
        if query.verb not in _SQL_CHANGES:
            continue
        targets = (*around, *query.objects, *(value.lower()[:_LONGEST_TARGET] for value in query.values[:50]))
        heading = f"{step.heading} database {query.verb} {query.kind}"
        effects = verbs.get(query.verb, frozenset(["change"]))
        own_verb = frozenset([query.verb])
        steps.append(replace(step, effects=effects, verbs=own_verb, heading=heading, targets=targets, query=query))
    return steps or [step]


def _file_step(touch: Touch, call: _WholeCall, place: Place) -> Step:
    effects = _TOUCH_EFFECTS["delete" if call.destroys_content else touch.access]
    text = call.written if touch.access == "write" else ""
    return Step("file", touch, effects, frozenset(), "", (_short(touch.path, place),), text)


def _request_step(fetch: Fetch) -> Step:
    method = fetch.method.upper()
    effects: set[Effect] = set()
    if method == "DELETE":
        effects = {"delete", "stop"}
    elif method not in ("GET", "HEAD"):
        effects = {effect for word in words(fetch.url) for effect in call_words().verbs.get(word, ())}
        effects |= {"change", "send"}
    return Step("request", fetch, frozenset(effects), frozenset(), "", (fetch.url.lower(),))


def _tool_step(use: Use, description: str) -> Step:
    effects, verb = tool_effects(use, description)
    targets = []
    texts = []
    for key, value in leaves(use.arguments):
        if (is_message_text(key) and (" " in value or effects & {"send", "comment"})) or len(value) > _LONGEST_TARGET:
            texts.append(value)
        elif value.strip():
            targets.append(value.lower())
    keys = {word for key, _ in leaves(use.arguments) for word in key}
    heading = " ".join([use.server or "", use.tool.rpartition("__")[2], *sorted(keys)])
    return Step("tool", None, effects, frozenset([verb]), heading, tuple(targets), "\n".join(texts)[:_LONGEST_TEXT])


def _short(path: str, place: Place) -> str:
    """As a person would write it, so that the folders above the workspace tie it to nothing."""
    if path.startswith(place.workspace + "/"):
        return path.removeprefix(place.workspace + "/").lower()
    if path.startswith(place.home + "/"):
        return "~" + path.removeprefix(place.home).lower()
    return path.lower()
