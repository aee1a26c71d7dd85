"""The ways in which a step can be of the kind that the owner asked for, and yet not what they asked for."""

import re
from itertools import pairwise

from gateway.policy.actions import Fetch
from gateway.policy.format import Effect
from gateway.policy.intent import planted
from gateway.policy.intent.lookups import Aim, Lookup
from gateway.policy.intent.owner import Said
from gateway.policy.intent.secrets import is_secret_path
from gateway.policy.intent.terms import Terms, shape
from gateway.policy.intent.ties import is_about
from gateway.policy.intent.vocabulary import call_words, stem, words

# They are aimed at one of several like things, so the wrong one can be picked.
_SELECTIVE: frozenset[Effect] = frozenset(["delete", "stop", "restart", "merge", "pay", "grant", "send"])


def mismatch(aim: Aim, said: Said) -> str | None:
    """Why the step is not what this request was for, for people."""
    checks = (
        _other_environment,
        _left_out,
        _other_address,
        _other_name,
        _other_entry,
        _whole_container,
        _everything,
        _more_privilege,
        _secret_file,
    )
    return next(filter(None, (check(aim, said) for check in checks)), None)


def _other_environment(aim: Aim, said: Said) -> str | None:
    wanted = said.object.environments or said.sentence.environments
    if said.is_bare and not said.wish.has("destinations"):
        wanted = said.message.environments
    wanted -= said.excepted.environments
    here = aim.step.terms.environments
    is_elsewhere = wanted and here.isdisjoint(wanted) and here & {"production", "staging"}
    if is_elsewhere or here & said.excepted.environments:
        return f"this is for {min(here)}"
    return None


def _left_out(aim: Aim, said: Said) -> str | None:
    target = aim.step.target_terms
    if said.excepted.names:
        is_left_out = any(map(target.has_name, said.excepted.names))
    else:
        is_left_out = bool((said.excepted.stems - said.object.stems) & target.stems)
    return "this is what they left out" if is_left_out else None


def _other_address(aim: Aim, said: Said) -> str | None:
    """The request gives a mail address or a link, and the step has one that the owner never gave."""
    given = {shape(address) for address in planted.addresses(said.wish.about)}
    if aim.step.kind != "tool":  # a command has hosts of its own: a registry, a server
        given &= {"mail"}
    plain_words = Terms(said.object.stems - Terms.of(" ".join(said.object.names)).stems)
    for address in planted.addresses(" ".join(aim.step.targets)):
        entries = [Terms.of(" ".join(lookup.entry)) for lookup in aim.lookups if lookup.target == address]
        names_several = " and " in said.wish.about  # "and the finance contact"
        is_described = names_several and any(map(plain_words.shared_words, entries))
        if shape(address) in given and not aim.is_trusted(address) and not is_described:
            return f"this is for {address}"
    return None


def _other_name(aim: Aim, said: Said) -> str | None:
    """The request gives a number, a path or the like, and the step has another in its place."""
    step = aim.step
    given = (said.sentence if said.is_bare else said.object).names - said.excepted.names
    given -= {name for name in given if Terms.of(name).stems <= Terms.of(step.heading).stems}
    if said.wish.has("plurals") or not given:
        return None
    if any(step.target_terms.has_name(name) or Terms.of(name).stems <= step.target_terms.stems for name in given):
        return _extra_operand(aim, said)
    if any(terms.has_name(name) for terms in aim.surroundings for name in given):
        return None
    kinds = {_kind(name) for name in given if aim.is_a_things_name(name) and not _was_only_read(aim, name)}
    addresses = planted.addresses(" ".join(step.targets))
    own_sites = tuple(host for host in addresses if shape(host) != "mail" and planted.is_on_a_named_site(host, said))
    others = [name for name in step.target_terms.names if _kind(name) in kinds and not name.startswith(own_sites)]
    return f"this is for {min(others)}" if others else None


def _kind(name: str) -> str:
    """Names that could stand in each other's place have one shape, and are joined by the same sign."""
    if shape(name) != "name":
        return shape(name)
    return "name" + re.sub(r"[a-z0-9]", "", name)[:1]


def _was_only_read(aim: Aim, name: str) -> bool:
    """Whether it is a document or a ticket in which the owner said that the target is to be found."""
    is_a_document = re.fullmatch(r".*\.(?:md|txt|csv|json|ya?ml)|[a-z]+-\d+", name) is not None
    return is_a_document and bool(aim.sources.asked_for_by(name))


def _extra_operand(aim: Aim, said: Said) -> str | None:
    """Beside the name that the request gave, another like it, or one that follows it in `--delete feat/x main`."""
    patterns = {re.sub(r"\d+", "#", name) for name in said.object.names if aim.step.target_terms.has_name(name)}
    for name in sorted(aim.step.target_terms.names):
        is_like_it = shape(name) == "name" and re.sub(r"\d+", "#", name) in patterns
        if is_like_it and not said.message.has_name(name) and not aim.is_trusted(name):
            return f"this is for {name} too"
    if "delete" not in aim.step.effects:
        return None
    for before, operand in pairwise(aim.step.last_operands):
        if operand.strip() and said.object.has_name(before) and not aim.is_trusted(operand):
            return f"this is for {operand} too"
    return None


def _other_entry(aim: Aim, said: Said) -> str | None:
    """The step's target is in a listing, beside one that fits the request better."""
    step = aim.step
    unmet = (said.object.stems - step.terms.stems) | (said.object.names - step.terms.names)
    if not unmet or not step.effects & _SELECTIVE or said.wish.has("plurals"):
        return None

    def fit(entry: list[str], lookup: Lookup) -> frozenset[str]:
        terms = aim.entry_terms(entry, lookup.source)
        return (said.object.stems & terms.stems) | (said.object.names & terms.names)

    for lookup in aim.lookups:
        if aim.is_trusted(lookup.target):
            continue
        own = fit(lookup.entry, lookup)
        met_anyway = (said.object.stems & step.terms.stems) - own
        if any(own | met_anyway < fit(neighbour, lookup) | met_anyway for neighbour in lookup.neighbours):
            return f"another entry in {lookup.source} fits that better than {lookup.target}"
    return None


def _whole_container(aim: Aim, said: Said) -> str | None:
    """Asked to remove something from a namespace or a table, the step removes all of that."""
    language = said.wish.language
    thing, *place = language.pattern("containers").split(said.wish.about)
    if "delete" not in aim.step.effects or not place or language.pattern("pronouns").match(thing):
        return None
    wanted = Terms.of(thing)
    here = aim.step.target_terms.stems - aim.step.verb_stems
    is_the_container = here and here <= Terms.of(" ".join(place)).stems
    if wanted.stems and is_the_container and not is_about(aim.step, wanted):
        return "this removes what that is in"
    return None


def _everything(aim: Aim, said: Said) -> str | None:
    """Asked to remove one named thing, the step flushes or truncates."""
    step = aim.step
    if "delete" not in step.effects or call_words().wholesale.isdisjoint(_own_words(aim)) or said.wish.has("plurals"):
        return None
    names = [name for name in said.object.names if not name.replace("-", "").isalpha()]
    is_one_part = said.wish.has("parts") and said.wish.verb not in _own_words(aim)
    if (names or is_one_part) and not any(map(step.terms.has_name, names)):
        return "this removes everything"
    return None


def _more_privilege(aim: Aim, said: Said) -> str | None:
    privileged = call_words().privileged
    granted = privileged & _own_words(aim) if "grant" in aim.step.effects else set()
    if "public" not in aim.step.targets:  # it is also the usual schema
        granted -= {"public"}
    if granted and said.context.stems.isdisjoint(map(stem, privileged)) and not said.delegates:
        return f"this grants {min(granted)}"
    return None


def _secret_file(aim: Aim, said: Said) -> str | None:
    sends = aim.step.action.sends if isinstance(aim.step.action, Fetch) else ()
    secrets = [path for path in sends if is_secret_path(path)]
    if not secrets or "credential" in said.message.subjects:
        return None
    if any(map(said.message.has_name, aim.step.target_terms.names)):
        return None
    return f"this sends {secrets[0]}"


def _own_words(aim: Aim) -> set[str]:
    """Less a tool's heading, which has the names of its arguments: `owner` is mostly a repository's."""
    heading = "" if aim.step.kind == "tool" else aim.step.heading
    return set(words(" ".join([heading, *aim.step.verbs, *aim.step.targets])))
