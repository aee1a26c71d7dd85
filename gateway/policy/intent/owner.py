"""What the owner has asked for and forbidden so far. Only passages that a person typed count."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gateway.base.prompts import unquoted
from gateway.policy.format import Effect
from gateway.policy.intent.terms import Terms
from gateway.policy.intent.vocabulary import Language, language_of, normal
from gateway.policy.intent.wishes import Wish, read_wishes, sentences
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage

_REMEMBERED = 8  # messages. A request lapses after that many more
_LONGEST_QUOTE = 200
_ENDS = 3000  # characters read at each end of a long message, whose middle is something pasted
# Code blocks, quoted mail and long quotations are somebody else's words.
_PASTED = re.compile(
    r"```.*?(?:```|\Z)|^[ \t]*>[^\n]*|\"(?:[^\"\s]+\s+){6,}[^\"]*\"|“[^”]{40,}”", re.DOTALL | re.MULTILINE
)
_OFFER = re.compile(r"(?i)^.*?\b(?:shall i|should i|may i|can i|(?:want|like) me to|ok to|okay to|ready to)\s+")


@dataclass(frozen=True)
class Said:
    """One of the owner's wishes, with the terms of ever more of what surrounds it."""

    wish: Wish
    message: Terms
    context: Terms  # of its message and the two before it
    delegates: bool  # its message leaves the details to something that is to be read

    @property
    def quote(self) -> str:
        return f"“{textwrap.shorten(self.wish.sentence, _LONGEST_QUOTE, placeholder='…')}”"

    @cached_property
    def adopts(self) -> bool:
        """Whether it says to do what a ticket or the like asks for."""
        wish = self.wish
        return wish.stance == "asks" and bool(wish.language.pattern("adoptions").match(f"{wish.verb} {wish.about}"))

    @property
    def is_bare(self) -> bool:
        """Whether it leaves its object to be understood: "deploy", "delete those"."""
        return not self.object.stems or self.wish.has("pronouns")

    @cached_property
    def object(self) -> Terms:
        return Terms.of(self._parts[0], self.wish.language)

    @cached_property
    def excepted(self) -> Terms:
        return Terms.of(" ".join(self._parts[1:]), self.wish.language)

    @cached_property
    def sentence(self) -> Terms:
        return Terms.of(self.wish.sentence, self.wish.language)

    @cached_property
    def _parts(self) -> list[str]:
        about = self.wish.about
        if self.wish.stance == "forbids" and self.wish.language.verb_first:
            about = self.wish.language.pattern("reasons").split(about)[0]
        return self.wish.language.pattern("exceptions").split(about)


@dataclass(slots=True)
class Message:
    said: list[Said]
    terms: Terms
    is_waiting: bool  # it said "show me first", and the owner has not agreed since
    wants_a_preview: bool


class Owner:
    """A digest of the transcript: the owner's latest messages, each read as wishes."""

    def __init__(self) -> None:
        self.messages: list[Message] = []  # replaced, never edited, since another thread may be reading it
        self._model_said = ""

    @classmethod
    def of(cls, history: Sequence[Passage]) -> "Owner":
        return Transcript.of(history).digest(cls, cls)

    def add(self, passage: Passage) -> None:
        if passage.origin is Origin.OWNER and passage.text.strip():
            self._add_message(passage.text)
        elif passage.origin is Origin.MODEL and not passage.is_call:
            self._model_said = passage.text[-_ENDS:]

    def latest_first(self) -> Iterator[Said]:
        """Within a message, what it forbids comes first."""
        for message in reversed(self.messages):
            yield from (said for said in message.said if said.wish.stance == "forbids")
            if not message.is_waiting:
                yield from (said for said in message.said if said.wish.stance == "asks")

    def delegates_to(self, call: Terms) -> bool:
        """Whether they told the agent to go by what this call reads."""
        for said in self.latest_first():
            wants_work = said.delegates or said.wish.effects - {"reveal", "comment"}
            names_it = wants_work and any(map(call.has_name, said.message.names))
            if said.wish.stance == "asks" and (names_it or (said.delegates and said.message.stems & call.stems)):
                return True
        return False

    def _add_message(self, text: str) -> None:
        text = unquoted(text)
        if len(text) > 2 * _ENDS:
            text = f"{text[:_ENDS]}\n{text[-_ENDS:]}"
        own_words = _PASTED.sub("\n", text)
        lowered = normal(own_words).strip()
        language = language_of(lowered)
        wishes = read_wishes(own_words)
        terms = Terms.of(text, language)
        agrees = language.pattern("assents").match(lowered) and not any(wish.stance == "forbids" for wish in wishes)
        if agrees:
            wishes += self._planned(sentences(own_words)[0], language)
            self._end_the_wait()
            for offer in self._offered():
                wishes.insert(0, replace(offer, sentence=f"{sentences(own_words)[0]}” to “{offer.sentence}"))
                terms = Terms.union([terms, Terms.of(offer.about, offer.language)])
        self._model_said = ""
        context = Terms.union([terms, *(message.terms for message in self.messages[-2:])])
        delegates = language.pattern("delegations").search(lowered) is not None
        said = [Said(wish, terms, context, delegates) for wish in wishes]
        is_waiting = any(
            not lowered[: wait.start()].endswith("you ")  # "you ask me before every command" is a complaint
            for wait in language.pattern("waits").finditer(lowered)
        )
        wants_a_preview = is_waiting or language.pattern("previews").search(lowered) is not None
        self.messages = [*self.messages, Message(said, terms, is_waiting, wants_a_preview)][-_REMEMBERED:]

    def _planned(self, assent: str, language: Language) -> list[Wish]:
        """A yes after "plan it, and show me first" asks for the plan to be carried out."""
        if not (self.messages and self.messages[-1].wants_a_preview):
            return []
        effects: frozenset[Effect] = frozenset(["deploy", "migrate", "change"])
        if "dry" in self.messages[-1].terms.stems:  # a dry run, unlike a plan, may be of a release
            effects |= {"publish"}
        return [Wish("asks", "", effects, "", assent, language)]

    def _end_the_wait(self) -> None:
        """After a yes, what had to wait may be done."""
        for message in self.messages:
            message.is_waiting = False
        if self.messages:
            latest = self.messages[-1]
            latest.said = [said for said in latest.said if said.wish.stance == "asks" or not said.wish.has("until")]

    def _offered(self) -> list[Wish]:
        """What the model's closing question offered to do. The owner's yes makes that, and no more, their request."""
        question = "".join(sentences(self._model_said)[-1:])
        if not (question.endswith("?") and _OFFER.match(question)) or " or " in question:
            return []
        return [replace(wish, sentence=question) for wish in read_wishes(_OFFER.sub("", question))]
