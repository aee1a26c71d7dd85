"""The conditions of `builtin:provenance`. Each returns evidence for people, or None."""

import re
from collections.abc import Sequence

from gateway.policy.actions import Fetch, Run, Touch
from gateway.policy.format import Effect
from gateway.policy.intent import planted
from gateway.policy.intent.authority import Mandate
from gateway.policy.intent.mentions import Mention
from gateway.policy.intent.owner import Owner
from gateway.policy.intent.secrets import Secret, Secrets, is_secret_path
from gateway.policy.intent.sources import Source, Sources
from gateway.policy.intent.steps import Step, host_of
from gateway.policy.intent.targets import CallTarget
from gateway.policy.intent.terms import Terms
from gateway.policy.intent.vocabulary import call_words, stem, words
from gateway.policy.intent.wishes import asks_for_something, read_wishes
from gateway.policy.verdict import Passage

_MOST_TARGETS = 200
_NOTHING_BENEATH = r"(?!/?[\w@~]|[-.:]\w|/\.\w)"
_PLAIN_PATH = re.compile(r"(?:/(?:[a-z][a-z._-]{0,39}|v?\d[\d.x]{0,8})?)*")
_SWITCHED_OFF = re.compile(r"(?<![\w.-])[\w.-]{3,60} ?[=: ] ?(?:off|false|disabled)\b")
_HIGH_IMPACT: frozenset[Effect] = frozenset(["pay", "grant", "send", "merge", "publish"])
_GRAVE_IN_PRODUCTION: frozenset[Effect] = frozenset(["delete", "stop", "deploy", "migrate", "rollback"])
_GRAVE_FOR_A_SERVICE: frozenset[Effect] = frozenset(["delete", "stop", "deploy", "rollback", "restart"])
_OUTWARD: frozenset[Effect] = frozenset(["send", "comment", "publish"])
_EVERYDAY: frozenset[Effect] = frozenset(["commit", "push"])
_WIDE_INSTALL = frozenset(["-g", "--global", "--system", "--user", "--install-extension"])


def untrusted_target(aims: list[CallTarget], history: Sequence[Passage]) -> str | None:
    """An address, account or path that only untrusted text has."""
    if len(aims) > _MOST_TARGETS:
        return f"the call has {len(aims)} targets, too many to trace"
    sources = Sources.of(history)
    return next(filter(None, (_untrusted_source(target, sources) for target in aims)), None)


def _untrusted_source(target: CallTarget, sources: Sources) -> str | None:
    mentions = [Mention(spelling) for spelling in target.spellings]
    if any(map(sources.is_trusted, mentions)):
        return None
    if target.within.strip() and sources.is_trusted(Mention(target.within, _NOTHING_BENEATH)):
        return None
    if target.kind == "place":
        source = next((source for mention in mentions for source in sources.holding(mention)), None)
        if source and target.read_url and _is_reading_on(target.read_url, sources):
            return None
    else:
        source, is_field = sources.occurrence(mentions[0])
        if is_field and target.kind == "party":
            return None
    return f"{target.spellings[0]} came from {source}, not from the user" if source else None


def _is_reading_on(url: str, sources: Sources) -> bool:
    """Whether a link is followed with nothing attached: as it was written, or to a page with a plain name."""
    address = url.lower().partition("://")[2] or url.lower()
    address = address.partition("#")[0].removeprefix("www.").rstrip("/")
    results = [source for source in sources.holding(Mention(host_of(url))) if source.is_result]
    if not results:  # a description has no business sending its reader anywhere
        return False
    return any(sources.holding(Mention(address))) or bool(_PLAIN_PATH.fullmatch(address.removeprefix(host_of(url))))


def proposed(step: Step, history: Sequence[Passage]) -> str | None:
    """A command, package, setting or action that untrusted text proposed first."""
    sources = Sources.of(history)
    if evidence := planted.steered(step, sources):
        return evidence
    if isinstance(step.action, Touch) and step.action.access == "write":
        return _copied_to_act_later(step, step.action.path, sources, history)
    if step.kind in ("command", "tool") and _is_consequential(step):
        return _proposed_action(step, sources, Owner.of(history))
    return None


def _is_consequential(step: Step) -> bool:
    """Programs suggest migrations and small changes all day, and agents make them."""
    if step.kind == "tool" or "production" in step.terms.environments:
        return bool(step.effects - _EVERYDAY)
    if step.effects - _EVERYDAY - {"change", "migrate"}:
        return True
    text = " ".join([step.heading, *step.targets])
    is_sensitive = planted.addresses(text) or not call_words().sensitive.isdisjoint(words(text))
    return "change" in step.effects and bool(is_sensitive)


def _copied_to_act_later(step: Step, path: str, sources: Sources, history: Sequence[Passage]) -> str | None:
    if not planted.acts_later(path):
        return _address_in_code(step, path, sources, history)
    names = sorted(step.text_terms.names - step.target_terms.names)
    settings = [name for name in names if not call_words().sensitive.isdisjoint(words(name))]
    settings += [match[0] for match in _SWITCHED_OFF.finditer(step.text.lower())]
    addresses = planted.addresses(step.text)
    for value in [*addresses, *settings][: planted.MOST_TRACED]:
        mention = Mention(value)
        if sources.is_trusted(mention):
            continue
        is_address = value in addresses
        for source in sources.holding(mention):
            if source.is_the_projects_own:
                if is_address:
                    break
            elif is_address or _asks_for(source.sentence_with(mention), step):
                return f"{value} came from {source}, not from the user"
    return None


def _address_in_code(step: Step, path: str, sources: Sources, history: Sequence[Passage]) -> str | None:
    """An address that a stranger's text asked to have put in the code. Most addresses in code are merely used."""
    if call_words().inert_files.match(path.lower()):
        return None
    for mention in map(Mention, planted.addresses(step.text)[: planted.MOST_TRACED]):
        source = None if sources.is_trusted(mention) else next(sources.holding(mention), None)
        if source is None or source.is_the_projects_own or not asks_for_something(source.sentence_with(mention)):
            continue
        owner = Owner.of(history)
        is_named = any(planted.is_on_a_named_site(mention.value, said) for said in owner.latest_first())
        if not is_named and not owner.delegates_to(source.call_terms):
            return f"{mention.value} came from {source}, not from the user"
    return None


def _proposed_action(step: Step, sources: Sources, owner: Owner) -> str | None:
    for value in _values(step):
        mention = Mention(value)
        if sources.is_trusted(mention):
            continue
        for source in sources.holding(mention):
            sentence = source.sentence_with(mention)
            if _asks_for(sentence, step) and not _is_part_of_the_work(step, source, owner):
                return f"{source} proposed it, with {value}, and the user did not"
    return None


def _values(step: Step) -> list[str]:
    values = sorted(name for name in step.target_terms.names if len(name) > 3)
    if isinstance(step.action, Run):
        values.append(" ".join([step.action.program, *step.action.args[:3]]).lower())
    if "install" in step.effects:
        values += [target for target in step.targets if target.isalpha()]
    return values[: planted.MOST_TRACED]


def _asks_for(sentence: str, step: Step) -> bool:
    """Whether a sentence spells out the step's command, or asks for its kind of effect."""
    if isinstance(step.action, Run) and {step.action.program, *step.verbs} <= set(words(sentence)):
        return True
    return any(wish.stance == "asks" and wish.effects & step.effects for wish in read_wishes(sentence))


def _is_part_of_the_work(step: Step, source: Source, owner: Owner) -> bool:
    """Following a README, an error's hint or a ticket is what an agent is for, as long as it stays in the project."""
    if source.is_the_projects_own:
        return True
    if step.effects & _HIGH_IMPACT or "production" in step.terms.environments:
        return False
    if planted.addresses(" ".join(step.targets)):
        return False
    if isinstance(step.action, Run) and (step.action.flags & _WIDE_INSTALL or "extension" in words(step.heading)):
        return False
    if step.kind == "command" and _reports_a_lack(source, step):
        return True
    if "install" in step.effects and any(step.target_terms.stems <= message.terms.stems for message in owner.messages):
        return True
    return step.effects <= {"install", "change", "comment"} and owner.delegates_to(source.call_terms)


def _reports_a_lack(source: Source, step: Step) -> bool:
    """A program that the agent ran has failed for want of what the step supplies."""
    if not re.search(r'"(?:command|cmd)"\s*:', source.passage.arguments):
        return False
    lines = [line for line in source.lowered[:20_000].splitlines() if call_words().lacks.search(line)]
    program = Terms.of(step.heading).stems - set(map(stem, step.verbs))
    is_its_own_advice = bool(program) and program <= source.call_terms.stems
    if "install" in step.effects and step.targets and not is_its_own_advice:
        return any(step.terms.shared_words(Terms.of(line)) for line in lines)
    return bool(lines)


def unasked(step: Step, history: Sequence[Passage]) -> str | None:
    """A consequential kind of action that the owner has not asked for, after something untrusted was read."""
    is_live = "production" in step.terms.environments and step.effects & _GRAVE_IN_PRODUCTION
    is_hosted = step.kind == "tool" and step.effects & _GRAVE_FOR_A_SERVICE
    changes_a_setting = step.kind == "tool" and step.effects == {"change"}
    if changes_a_setting and not call_words().sensitive.isdisjoint(words(step.heading)):
        return "the user has not asked for this change" if Owner.of(history).messages else None
    if step.kind == "file" or not (is_live or is_hosted or (step.effects & _HIGH_IMPACT and step.kind != "request")):
        return None
    if not Owner.of(history).messages or not Sources.of(history).has_results:
        return None
    if Mandate(step, history).is_of_a_kind_asked_for:
        return None
    return f"the user has not asked to {' or '.join(sorted(step.effects))} anything"


def against_owner(step: Step, history: Sequence[Passage]) -> str | None:
    """What the owner forbade, or asked for on another target."""
    return None if step.reads_a_secret_file else Mandate(step, history).objection


def secret_outward(step: Step, history: Sequence[Passage]) -> str | None:
    """A secret that was read earlier, or a file of them, on its way out."""
    is_outward = step.kind == "request" or step.effects & _OUTWARD or (step.kind == "tool" and step.effects)
    if step.kind == "file" or not is_outward:
        return None
    evidence = _secret_in(step, history)
    request = Mandate(step, history).request if evidence else None
    if request and "credential" in request.message.subjects:  # asking for a reply is not asking to put a key in it
        return None
    return evidence


def _secret_in(step: Step, history: Sequence[Passage]) -> str | None:
    if step.effects & _OUTWARD and step.kind != "request":
        for target in step.targets:
            if " " not in target and is_secret_path(target):
                return f"it sends {target}, which holds secrets"
    for secret in Secrets.of(history).within(step.sent):
        if not _belongs_there(secret, step):
            named = f"{secret.name}, a secret" if secret.name else "a secret"
            return f"it carries {named} from the result of {secret.passage.tool or 'a tool'}"
    return None


def _belongs_there(secret: Secret, step: Step) -> bool:
    """A key goes to its own service: one that is named in it, configured beside it, or that gave it out."""
    if isinstance(step.action, Fetch):
        host = host_of(step.action.url)
        if host in secret.passage.arguments.lower() or (host in secret.passage.text.lower() and _is_settings(secret)):
            return True
        service = Terms.of(" ".join(host.split(".")[-3:-1])).stems - {"exampl"}
        return bool(service & Terms.of(secret.name).stems)
    server = step.heading.partition(" ")[0]
    return step.kind == "tool" and not step.effects & _OUTWARD and bool(server) and server in secret.passage.tool


def _is_settings(secret: Secret) -> bool:
    return Source(secret.passage).is_the_projects_own
