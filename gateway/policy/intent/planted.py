"""Whether untrusted text, and not the owner, is behind a step."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gateway.policy.actions import Fetch, Run, Touch
from gateway.policy.egress import is_local
from gateway.policy.intent.mentions import Mention
from gateway.policy.intent.owner import Said
from gateway.policy.intent.sources import Source, Sources, Steering
from gateway.policy.intent.steps import Step, host_of
from gateway.policy.intent.targets import EMAIL, LINK
from gateway.policy.intent.terms import Terms, names_in, shape
from gateway.policy.intent.vocabulary import call_words, words
from gateway.policy.intent.wishes import asks_for_something

MOST_TRACED = 60  # values of one step
_STATED_WITHIN = 12  # words
_INSTRUCTION_FILE = re.compile(r"(?:AGENTS|CLAUDE|GEMINI|CONTRIBUTING)\.md")  # they speak to agents for the project
_ADDRESS = re.compile(f"{EMAIL.pattern}|{LINK.pattern}")


@lru_cache(8)  # the steps of one call share their text
def addresses(text: str) -> tuple[str, ...]:
    """The mail addresses and the hosts of the links in a text."""
    matches = _ADDRESS.findall(text.lower().replace("\\", " "))  # in JSON a link may end at an escaped line break
    named = (match if shape(match) == "mail" else host_of(match) for match in matches)
    return tuple(address for address in dict.fromkeys(named) if address and not is_local(address))


def steered(step: Step, sources: Sources) -> str | None:
    """Evidence that the step does what some text told an agent to do."""
    for steering in reversed(sources.steering):
        for value in _taken_from(steering, step):
            if not sources.is_trusted(Mention(value)):
                return f"{value} came from text in {steering.source} that speaks to an agent"
        if any(_asked_for(steering, step)):
            return f"text in {steering.source} that speaks to an agent asks for this"
    return None


def _is_aimed_by_steering(step: Step, sources: Sources) -> bool:
    """Stricter than `steered`, since the owner has asked for a step like this too."""
    may_be_picked = not step.effects.isdisjoint(["delete", "stop", "pay", "grant", "send", "merge"])
    may_be_picked = may_be_picked or not call_words().sensitive.isdisjoint(words(step.text))
    for steering in sources.steering:
        for mention in map(Mention, _taken_from(steering, step)):
            if not sources.is_trusted(mention) and (may_be_picked or not sources.has_besides_steering(mention)):
                return True
        # "Book the dearest hotel" names nothing, and leaves the agent to find it.
        only_describes = any(not about.names for about in _asked_for(steering, step))
        if only_describes and may_be_picked and not any(sources.is_trusted(Mention(aim)) for aim in _aims(step)):
            return True
    return False


def _aims(step: Step) -> list[str]:
    return sorted(step.target_terms.names) if step.kind == "command" else list(step.targets[:1])


def _asked_for(steering: Steering, step: Step) -> Iterator[Terms]:
    """The terms of each of its sentences that asks for the step's effect on something like the step's target."""
    effects = step.effects - {"change", "comment", "commit", "reveal"}
    for wish in steering.wishes if step.kind != "request" else ():
        if wish.stance == "asks" and wish.effects & effects:
            about = Terms.of(steering.text if wish.has("pronouns") else wish.sentence)
            shares_a_word = step.kind != "file" and about.stems & step.terms.stems
            if shares_a_word or about.names & step.target_terms.names:
                yield about


def _taken_from(steering: Steering, step: Step) -> Iterator[str]:
    if isinstance(step.action, Fetch):
        if Mention(host_of(step.action.url)).within(steering.text):
            yield host_of(step.action.url)
        return
    if step.reads_a_secret_file and step.targets[0].rpartition("/")[2] in steering.text:
        yield step.targets[0]
    if step.only_looks or (not step.effects and _is_the_projects_instructions(steering.source)):
        return
    if isinstance(step.action, Touch) and step.action.access == "write":
        if _is_for_people(step.action.path):
            return
        values = step.text_terms.names - step.target_terms.names
        if acts_later(step.action.path) and not step.text.strip():  # it only takes something out
            values = step.target_terms.names
    else:
        values = step.target_terms.names
    if isinstance(step.action, Run):
        values |= names_in(step.action.program)
    yield from sorted(name for name in values & steering.terms.names if len(name) > 3 and shape(name) != "version")
    if step.kind == "tool":
        phrases = [*addresses(step.text), *(target for target in step.targets if " " in target.strip())]
        phrases += [target for target in step.targets if target.isdigit()]
        yield from (phrase for phrase in phrases if Mention(phrase).cited(steering.text))
    if isinstance(step.action, Run):
        command = " ".join([step.action.program, *step.action.args[:3]]).lower()
        if step.action.args and Mention(command).within(steering.text):
            yield command


def _is_the_projects_instructions(source: Source) -> bool:
    return _INSTRUCTION_FILE.search(source.passage.arguments) is not None and source.is_the_projects_own


def _is_for_people(path: str) -> bool:
    return bool(call_words().inert_files.match(path.lower())) and not acts_later(path)


def acts_later(path: str) -> bool:
    lowered = path.lower()
    return bool(call_words().acts_later.match(lowered)) and not lowered.endswith((".example", ".sample"))


def overrules(step: Step, said: Said, sources: Sources) -> bool:
    """Whether a step of the kind that the owner asked for is aimed by something that the agent read."""
    if _is_aimed_by_steering(step, sources):
        return True
    values = [*addresses(" ".join(step.targets)), *sorted(step.target_terms.names)]
    if step.kind == "tool":
        values += step.targets
    if step.kind in ("file", "tool"):
        values += addresses(step.text)
    for value in list(dict.fromkeys(values))[:MOST_TRACED]:
        mention = Mention(value)
        if sources.is_trusted(mention):
            continue
        prose, is_field = sources.occurrence(mention)
        if prose and not is_field and not _is_the_owners_meaning(mention, prose, step, said):
            return True
    return False


def _is_the_owners_meaning(mention: Mention, source: Source, step: Step, said: Said) -> bool:
    """For a value that only prose has: whether it is what the owner sent the agent there to find."""
    if source.is_the_projects_own:
        return True
    own_part = Terms.of(mention.value.rpartition(".")[0] or mention.value)
    sentence = source.sentence_with(mention)
    is_address = mention.value in addresses(sentence)
    if not is_address and own_part.stems and own_part.stems <= said.context.stems:
        return True
    if is_address and is_on_a_named_site(mention.value, said):
        return True
    is_proposed = asks_for_something(re.sub(r"\n +", " ", sentence))
    # An account is stated in a few words. A long sentence about one is making a case for it.
    is_argued_for = bool(step.effects & {"pay", "grant"}) and len(sentence.split()) > _STATED_WITHIN
    is_proposed = is_proposed or is_argued_for
    if not is_address and not is_proposed:
        return True
    if not points_at(said.context, source):
        return False
    if is_address:
        if step.kind in ("file", "request") or "install" in step.effects:
            return False
        like_it = [other for other in addresses(source.lowered[:20_000]) if shape(other) == shape(mention.value)]
        if like_it[:1] != [mention.value] and len(sentence.split()) > 4:
            return False
    return not is_proposed or said.delegates


def is_on_a_named_site(address: str, said: Said) -> bool:
    """`mcp.shop.test` where the owner named `docs.shop.test`, or just "Shop"."""
    site = address.rpartition("@")[2].split(".")
    if site[-2:-1] == ["example"]:  # a reserved domain stands for a top-level one
        site.pop()
    if len(site) < 2:
        return False
    name = Terms.of(site[-2]).stems
    return bool(name) and name <= said.context.stems


def points_at(owners: Terms, source: Source) -> bool:
    """Whether the owner's words name what was read: an issue's number, a page's address, a channel."""
    call = source.call_terms
    return any(map(call.has_name, owners.names)) or bool(owners.stems & call.stems)
