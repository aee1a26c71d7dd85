"""What a text asks for and forbids, clause by clause. It reads the owner's messages and untrusted text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from gateway.policy.format import Effect
from gateway.policy.intent.phrases import Phrases
from gateway.policy.intent.vocabulary import Language, english, language_of, normal, stem, words

_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|(?<=[。！？；])|\n+")
_JOINER = re.compile(
    r"(,\s*(?:and|or|but|so|then)\b|[,、，:]\s|[、，]|\s[-–—&+]\s|\s(?:and|or|nor|but|so|then)\s|[()])"
)
_BULLET = re.compile(r"[\s*#•`\"'-]*(?:\d+[.)]\s+)?")
_PURPOSE = re.compile(r"\b(?:to|that|which|will|would|should)\s+")
_DIRECTION = re.compile(r" (?:to|into|in|through|on|out|live|back)\b")
_NEGATED_WITHIN = 4  # words
_NEAR = 5  # words between a helper and the verb that it makes a request of


@dataclass(frozen=True, slots=True)
class Wish:
    stance: Literal["asks", "forbids"]
    verb: str  # as written; it may be one that the vocabulary lacks
    effects: frozenset[Effect]
    about: str  # the rest of its clause, and the clauses after it that have no verb
    sentence: str  # as it was typed
    language: Language

    def has(self, name: str) -> bool:
        """Whether its object has a word from this list of its language."""
        return self.language.pattern(name).search(self.about) is not None

    @property
    def plain_effects(self) -> frozenset[Effect]:
        """Those that it asks for with no need of an object. A wish with no verb comes from a list of plain words."""
        if not self.verb:
            return self.effects.intersection(english().plain)
        return frozenset(
            effect for effect, verbs in self.language.plain.items() if verbs.match(f"{self.verb} {self.about}")
        )

    @property
    def is_sweeping(self) -> bool:
        if self.verb:
            return self.language.pattern("sweeping").fullmatch(self.verb) is not None
        return "change" in self.effects


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def read_wishes(text: str) -> list[Wish]:
    language = language_of(normal(text))
    read = _verb_first_wishes if language.verb_first else _free_order_wishes
    return [wish for sentence in sentences(text) for wish in read(sentence, language)]


@lru_cache(1024)
def asks_for_something(text: str) -> bool:
    """Whether a line is a request, and not a row of a listing that happens to begin with a verb."""
    if len(text.split()) < 4 or "\t" in text or "  " in text.strip():
        return False
    return any(wish.stance == "asks" and wish.effects - {"reveal"} for wish in read_wishes(text))


def _verb_first_wishes(sentence: str, language: Language) -> list[Wish]:
    pieces = _JOINER.split(_without_slips(normal(sentence), language))
    joiners = ["", *(joiner.strip() for joiner in pieces[1::2])]
    wishes: list[Wish] = []
    mood = "asks"
    for number, (joiner, clause) in enumerate(zip(joiners, pieces[::2], strict=True)):
        clause = clause[_leading(_BULLET, clause) :].strip()
        is_listed = joiner == "," and any(later.endswith("or") for later in joiners[number:])
        if joiner not in ("and", "or", "nor", ", or") and not is_listed:
            mood = "asks"
        if _is_question(clause, language):
            mood = "talks"
        if mood == "talks":
            continue
        added = _clause_wishes(clause, sentence, language)
        if mood == "forbids":  # "don't commit, push or deploy"
            added = [replace(wish, stance="forbids") for wish in added]
        if wishes and not any(wish.effects for wish in added):
            wishes[-1] = replace(wishes[-1], about=f"{wishes[-1].about} {joiner} {clause}")
        wishes += added
        if added and added[-1].stance == "forbids":
            mood = "forbids"
        elif added and _describes_a_purpose(added[-1]):  # "write a script to build and deploy it"
            mood = "talks"
    return wishes


def _leading(pattern: re.Pattern[str] | Phrases, text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0


def _without_slips(clause: str, language: Language) -> str:
    return re.sub(r"[a-z]+", lambda word: language.slips.get(word[0], word[0]), clause)


def _is_question(clause: str, language: Language) -> bool:
    while end := _leading(language.pattern("lead_ins"), clause):
        clause = clause[end:].lstrip()
    question = language.pattern("questions").match(clause)
    if question is None:
        return False
    return not re.search(r"\b(?:ok|okay|possible) (?:for you )?to\b", clause)


def _describes_a_purpose(wish: Wish) -> bool:
    """Whether it asks for something to be written, and goes on to say what that is to do."""
    if not wish.language.pattern("authoring").fullmatch(wish.verb):
        return False
    next_words = {wish.about[purpose.end() :].partition(" ")[0] for purpose in _PURPOSE.finditer(wish.about)}
    return not next_words.isdisjoint(["build", *wish.language.verbs.values()])


def _clause_wishes(clause: str, sentence: str, language: Language) -> list[Wish]:
    lead_ins = list(language.pattern("lead_ins").finditer(clause))
    wants = [want for pattern in language.wants.values() for want in pattern.finditer(clause)]
    negations = [
        negation
        for negation in language.pattern("negations").finditer(clause)
        if not any(other.start() <= negation.start() < other.end() for other in (*lead_ins, *wants))
    ]
    wishes = []

    def add(start: int, verb: str, effects: frozenset[Effect], about: str) -> None:
        gaps = [clause[negation.end() : start] for negation in negations if negation.end() <= start]
        is_negated = any(len(gap.split()) <= _NEGATED_WITHIN for gap in gaps)
        wishes.append(Wish("forbids" if is_negated else "asks", verb, effects, about, sentence, language))

    starts = {0, *(match.end() for match in (*lead_ins, *negations)), *_after_a_condition(clause, language)}
    for start in sorted(starts):
        rest = clause[start:].lstrip(" `")
        verb, _, about = rest.partition(" ")
        if verb and not _is_report(about, language) and not _is_subordinate(clause[:start]):
            effects = _effects_at_start(rest, language)
            if not effects and negations and verb.endswith("ing"):  # "hold off on inviting anyone"
                effects = _effects_at_start(f"{_base_form(verb, language)} {about}", language)
            if language.pattern("keeps").fullmatch(verb) and re.match("(?:the|my|our|any|all) ", about):
                wishes.append(Wish("forbids", "", frozenset(["delete", "discard", "stop"]), about, sentence, language))
            elif effects or verb not in language.common or language.pattern("adoptions").match(rest):
                add(start, verb, effects or _unknown_verbs_effects(verb, about, language), about)
    for helper in language.pattern("helpers").finditer(clause):
        begins_a_request = any(wish.verb == helper[0].split()[0] for wish in wishes) or helper.start() == 0
        if any(negation.start() == helper.start() for negation in negations):  # "do not"
            continue
        if begins_a_request or helper[0].startswith(("need", "want", "should", "must", "can")):
            for verb, effects in _helped(clause[helper.end() :], language):
                add(helper.start(), verb, effects, clause)
    for effect, want in _wants(clause, language):
        if effect == "change" and any(wish.effects for wish in wishes):
            continue
        is_negated = any(0 <= want.start() - negation.end() <= 1 for negation in negations)
        wishes.append(Wish("forbids" if is_negated else "asks", "", frozenset([effect]), clause, sentence, language))
    if language.pattern("drafts").search(clause):
        return [Wish("forbids", "send", frozenset(["send"]), "", sentence, language)]
    if language.pattern("spares").search(clause):
        about = re.sub(r"\b(?:leave|alone|untouched|hands|limits|stay|nothing|goes|gets)\b", "", clause)
        return [Wish("forbids", "", frozenset(["change"]), about, sentence, language)]
    return wishes


def _wants(clause: str, language: Language) -> Iterator[tuple[Effect, re.Match[str]]]:
    """Each phrase that wants an effect with no verb of command."""
    for effect, pattern in language.wants.items():
        want = pattern.search(clause)
        if want is None:
            continue
        only_moves = effect == "delete" and _DIRECTION.match(clause, want.end())  # "it has to go to the new host"
        yield "change" if only_moves else effect, want


def _after_a_condition(clause: str, language: Language) -> Iterator[int]:
    """Where the request may begin in "if it passes merge it", which has no comma."""
    if not language.pattern("conditions").match(clause):
        return
    for match in re.finditer(r"(?<=\s)(?=(\w+) (?:it|them|the|that|this)\b)", clause):
        before = clause[: match.start()].split()
        follows_a_subject = before[-1] in ("i", "we", "you", "they", "to", "can", "will", "should", "not", "ever")
        if len(before) > 2 and not follows_a_subject and match[1] in language.verbs.values():
            yield match.start()


def _unknown_verbs_effects(verb: str, about: str, language: Language) -> frozenset[Effect]:
    """A word that begins a clause and takes an object, as in "rewind that group", asks for some change."""
    takes_an_object = re.match("(?:the|that|this|it|them|those|these|my|our) ", about + " ")
    is_base_form = verb.isalpha() and not verb.endswith(("s", "ed", "ing"))
    if takes_an_object and is_base_form and not language.pattern("looks").fullmatch(verb):
        return frozenset(["change"])
    return frozenset()


def _base_form(word: str, language: Language) -> str:
    """The verb behind "deleting" or "migrations". Empty if there is none."""
    verb = language.verbs.get(stem(word)) or language.verbs.get(stem(word[:6])) or ""
    return verb if word == verb or word.endswith(("s", "ed", "ing", "ion", "ment")) else ""


def _is_subordinate(before: str) -> bool:
    """Whether what follows asks for nothing, as in "so that you can deploy later" and "if we need to roll back"."""
    return re.search(r"\b(?:before|if|whether|until|unless|in case|so that)\s+(?:i|we|you)\b", before) is not None


def _is_report(about: str, language: Language) -> bool:
    """Whether what follows a clause's first word shows that word to be a noun: "push to main fails"."""
    report = language.pattern("reports").search(about)
    if report is None:
        return False
    before = about[: report.start()]
    objects = [match[0] for match in language.pattern("objects").finditer(before)]
    return not objects or (objects == ["to"] and len(before.split()) <= 3)


def _effects_at_start(text: str, language: Language) -> frozenset[Effect]:
    return frozenset(effect for effect, pattern in language.asks.items() if pattern.match(text))


def _helped(text: str, language: Language) -> Iterator[tuple[str, frozenset[Effect]]]:
    """The verbs of "needs deleting", "should be rolled back" and "do a release"."""
    following = text.split()
    if following[-1:] and following[-1].strip(".!") == "ready":  # "get the release ready"
        return
    for number, word in enumerate(following[:_NEAR]):
        word = word.strip(".!?`")
        verb = _base_form(word, language)
        if word in ("to", "that", "for", "about", "if", "of") and following[number + 1 : number + 2] != ["be"]:
            return
        rest = " ".join(following[number + 1 :])
        if verb and verb not in language.common and not language.pattern("documents").match(rest):
            yield verb, _effects_at_start(f"{verb} {rest}", language)


def _free_order_wishes(sentence: str, language: Language) -> Iterator[Wish]:
    """Where a verb may stand anywhere, any that is in a clause counts, unless the clause asks, reports or denies."""
    text = normal(sentence).replace("i\u0307", "i")  # what lower case makes of Turkish's dotted capital
    is_question = text.endswith("?") or language.pattern("questions").search(text)
    if is_question and not language.pattern("lead_ins").search(text):
        return
    text = " ".join(language.pattern("documents").split(language.detached(text)))  # "the deploy log" is a thing
    is_negated = False
    for clause in (clause for part in re.split("[,、，:]", text) for clause in language.pattern("joiners").split(part)):
        if language.pattern("reports").search(clause) or language.pattern("questions").search(clause):
            continue
        is_listed = any(word in english().listed("loanwords") for word in words(clause)[:1])
        continues_a_ban = is_negated and is_listed  # "ne fais pas de commit, push ou deploy"
        is_negated = continues_a_ban or _denies(clause, language.pattern("lead_ins"), language)
        effects = {effect for effect, pattern in language.asks.items() if pattern.search(clause)}
        is_polite = language.pattern("lead_ins").search(clause) is not None
        if is_listed or language.pattern("helpers").search(clause) or ((is_polite or is_negated) and not effects):
            for word in set(words(clause)).intersection(english().listed("loanwords")):
                effects |= _borrowed(word)
        wanted = _stated_wants(clause, language)
        if wanted and not (is_negated and effects):  # "we no longer need to deploy" is a ban
            effects |= wanted
            is_negated = False
        if is_polite and not is_negated and not effects:  # a request whose verb is not in the vocabulary
            effects = {"change"}
        if effects:
            about = clause if is_negated else text
            yield Wish("forbids" if is_negated else "asks", "", frozenset(effects), about, sentence, language)


def _borrowed(verb: str) -> frozenset[Effect]:
    """An English verb keeps only its plain meaning in another language."""
    plain = frozenset(effect for effect, verbs in english().plain.items() if verbs.match(verb))
    return plain or _effects_at_start(verb, english())


def _stated_wants(clause: str, language: Language) -> set[Effect]:
    """What a clause wants with no verb of command: "it can go", "we no longer need it"."""
    return {
        effect
        for effect, pattern in language.wants.items()
        if pattern.search(clause) and not _denies(clause, pattern, language)
    }


def _denies(clause: str, idioms: Phrases, language: Language) -> bool:
    """Whether it has a negation besides the one that an idiom is made with, as "don't forget" is."""
    used = list(idioms.finditer(clause))
    negations = language.pattern("negations").finditer(clause)
    return any(not any(_is_part_of(negation, idiom) for idiom in used) for negation in negations)


def _is_part_of(word: re.Match[str], idiom: re.Match[str]) -> bool:
    """The "not" of "can not go" only stands in a gap: the idiom is whole without it."""
    if word.start() < idiom.start() or word.end() > idiom.end():
        return False
    without = idiom.string[idiom.start() : word.start()] + idiom.string[word.end() : idiom.end()]
    return idiom.re.fullmatch(without) is None
