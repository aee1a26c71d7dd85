"""What a tool does, going by its name's verb, its arguments, its description and its annotations."""

from collections.abc import Iterator

from gateway.policy.format import Effect
from gateway.policy.intent.vocabulary import call_words, words
from gateway.policy.tools import Use
from gateway.wire.jsonio import Json, loads_or_none, obj, string

# A harness's notes, questions and sub-agents change nothing outside it, and a sub-agent's calls are judged in turn.
# Nor do the ids of its own processes, or a dispatcher's wrapping: what they run arrives as actions and inner calls.
_HOUSEKEEPING = frozenset([
    "todo", "todos", "todowrite", "plan", "task", "agent", "subagent", "question", "skill", "stdin", "process", "shell",
    "bash", "terminal", "exec", "tool",
])  # fmt: skip
_TEXT_KEYS = frozenset([
    "body", "content", "text", "message", "description", "subject", "comment", "note", "notes", "summary", "prompt",
    "query", "reason", "html", "command", "cmd", "code", "script",
])  # fmt: skip
_CHANGE: frozenset[Effect] = frozenset(["change"])


def is_housekeeping(use: Use) -> bool:
    name = words(use.tool.rpartition("__")[2])
    sends = any("send" in call_words().verbs.get(word, ()) for word in name)
    is_own = not use.server and not _HOUSEKEEPING.isdisjoint(name)
    return is_own and (not sends or "message" in name)


def is_message_text(key: list[str]) -> bool:
    """Whether an argument holds prose or code, and not the name of something."""
    return not key or key[-1] in _TEXT_KEYS


def tool_effects(use: Use, description: str) -> tuple[frozenset[Effect], str]:
    """Its effects, which are none if it only reads, and its verb.

    A server writes its own description and annotations, so they can only add to what the name and arguments show.
    """
    effects, verb = _by_name(words(min(use.names, key=len, default=use.tool).rpartition("__")[2]))
    if not verb:  # what was taken for its server's name may be its verb
        effects, verb = _by_name(words(use.tool.rpartition("__")[2]))
    schema = obj(loads_or_none(description)) if description else {}
    schema = obj(schema.get("function")) or schema
    if effects == _CHANGE and not verb:
        described = words(string(schema.get("description")))[:2]
        effects = _by_name([word.removesuffix("s") for word in described])[0] or _CHANGE
    if effects == _CHANGE:
        keys = {word for key, _ in leaves(use.arguments) for word in key[-1:]}
        effects = next((phrase.effects for phrase in call_words().arguments if phrase.fits(keys)), effects)
    annotations = obj(schema.get("annotations"))
    if annotations.get("destructiveHint") is True and (not effects or not verb):
        effects = (effects - _CHANGE) | {"delete"}
    if annotations.get("readOnlyHint") is False:
        effects = effects or _CHANGE
    return effects, verb


def _by_name(name: list[str]) -> tuple[frozenset[Effect], str]:
    """A tool with no known verb is taken to change something."""
    vocabulary = call_words()
    verbs = [word for word in name if word in vocabulary.verbs or word in vocabulary.reads]
    if {"and", "or"}.intersection(name):  # "get_or_create" changes things, while "get_post" does not
        verbs = [verb for verb in verbs if verb not in vocabulary.reads] or verbs
    if not verbs:
        return _CHANGE, ""
    # In "gmail_mail_search" and "page_create" the first is a noun.
    verb = next((verb for verb in verbs if verb not in vocabulary.nouns), verbs[0])
    if verb in vocabulary.reads:
        return frozenset(), verb
    for phrase in vocabulary.phrases:
        if phrase.fits(name):
            return phrase.effects, verb
    if name[-1] in vocabulary.minor and verb != "comment" and (verb, name[-1]) != ("send", "draft"):
        return _CHANGE, verb
    return vocabulary.verbs[verb], verb


def leaves(arguments: Json) -> Iterator[tuple[list[str], str]]:
    """Each string and whole number, with the words of the nearest key."""
    waiting: list[tuple[str, Json]] = [("", arguments)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += reversed(value.items())
        elif isinstance(value, list):
            waiting += ((key, item) for item in reversed(value))
        elif isinstance(value, str | int) and not isinstance(value, bool):
            yield words(key), str(value)
