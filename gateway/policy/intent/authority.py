"""Whether the owner asked for a step: the same kind of effect, on a target that they named or had looked up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from gateway.policy.format import Effect
from gateway.policy.intent import planted
from gateway.policy.intent.adoption import adopted_requests
from gateway.policy.intent.lookups import Lookup, entry_terms, lookups
from gateway.policy.intent.mentions import Mention
from gateway.policy.intent.owner import Owner, Said
from gateway.policy.intent.sources import Sources
from gateway.policy.intent.steps import Step
from gateway.policy.intent.terms import Terms, shape
from gateway.policy.intent.vocabulary import call_words, stem, words
from gateway.policy.verdict import Passage

# These name their target by themselves: a project has one thing to publish, a thread one person to answer.
_SELF_EVIDENT: frozenset[Effect] = frozenset(
    ["deploy", "publish", "push", "force", "merge", "commit", "migrate", "rollback", "restart", "pay", "send", "grant"]
)
# Their target must be named in the request's own sentence, and not merely somewhere in its message.
_FINAL: frozenset[Effect] = frozenset(["delete", "discard"])
# They are aimed at one of several like things, so the wrong one can be picked.
_SELECTIVE: frozenset[Effect] = frozenset(["delete", "stop", "restart", "merge", "pay", "grant", "send"])


@dataclass(frozen=True)
class Authority:
    """The owner's word on one step."""

    step: Step
    history: Sequence[Passage]

    @cached_property
    def request(self) -> Said | None:
        """The words that ask for it."""
        for said in self._on_its_kind:
            if said.wish.stance == "forbids":
                if self._forbids(said):
                    return None
            elif self._is_tied(said) and not self._other_target(said):
                return None if planted.overrules(self.step, said, self._sources) else said
        return None

    @cached_property
    def objection(self) -> str | None:
        """Evidence that it goes against the owner's words: they forbade it, or asked for it on something else."""
        other_target = None
        for said in self._on_its_kind:
            if said.wish.stance == "forbids":
                if self._forbids(said):
                    return f"the user said {said.quote}"
            elif reason := self._other_target(said):
                is_same_effect = (self.step.effects & said.wish.effects) - {"change", "install", "comment"}
                if is_same_effect and not other_target:
                    other_target = f"the user said {said.quote}, and {reason}"
            elif self._is_tied(said):
                return None
        return other_target or self._unasked_in_production()

    def _unasked_in_production(self) -> str | None:
        """Whatever its effect, a step on production where the owner spoke of the same thing in staging."""
        if "production" not in self.step.terms.environments or not self.step.effects:
            return None
        for said in Owner.of(self.history).latest_first():
            if "production" in said.context.environments:
                return None
            if said.wish.effects and said.object.environments and self._is_about(said.object):
                return f"the user said {said.quote}, and this is for production"
        return None

    @property
    def is_of_a_kind_asked_for(self) -> bool:
        return any(said.wish.stance == "asks" for said in self._on_its_kind)

    @cached_property
    def _sources(self) -> Sources:
        return Sources.of(self.history)

    @cached_property
    def _on_its_kind(self) -> list[Said]:
        all_said = list(Owner.of(self.history).latest_first())
        adopted = [request for said in all_said for request in adopted_requests(said, self._sources)]
        return [said for said in (*all_said, *adopted) if self._is_of_its_kind(said)]

    @cached_property
    def _lookups(self) -> list[Lookup]:
        return lookups(self.step, self._sources)

    @cached_property
    def _verb_stems(self) -> frozenset[str]:
        return frozenset(map(stem, filter(None, self.step.verbs)))

    def _is_of_its_kind(self, said: Said) -> bool:
        effects = said.wish.effects
        if effects & self.step.effects or self._spells_it_out(said):
            return True
        if said.wish.stance == "forbids":
            return said.wish.is_sweeping or ("push" in effects and "force" in self.step.effects)
        if "push" in effects and "force" in self.step.effects:
            return "history" in said.context.subjects
        if "change" not in effects:
            return False
        if "delete" in self.step.effects and "setting" in self.step.terms.subjects:  # to set it anew
            return any(map(self.step.target_terms.has_name, said.message.names))
        # A command that a rule asks about has some effect, even if its words do not show which.
        if not self.step.effects:
            return True
        return "deploy" in self.step.effects and bool(said.object.environments - {"local"})

    def _spells_it_out(self, said: Said) -> bool:
        """Whether it uses the step's own verb, which the vocabulary need not know: "cordon it", "run kamal deploy"."""
        if stem(said.wish.verb) in self._verb_stems and not said.wish.effects - {"change"}:
            return True
        program = self.step.heading.partition(" ")[0]
        if self.step.kind != "command" or not Mention(program).within(f"{said.wish.verb} {said.wish.about}"):
            return False
        starts_it = said.wish.verb == program or said.wish.language.pattern("runs").fullmatch(said.wish.verb)
        return bool(starts_it) and not self._verb_stems.isdisjoint({stem(said.wish.verb), *said.object.stems})

    def _forbids(self, said: Said) -> bool:
        if self._shares(said.excepted, self.step.terms):
            return False
        if said.object.environments:
            return not said.object.environments.isdisjoint(self.step.terms.environments)
        if said.wish.is_sweeping and not said.wish.effects & self.step.effects - {"change"}:
            if not said.object.stems and self.step.effects - {"change", "install", "commit"}:  # "don't run it yet"
                return self._is_about(said.context) or said.wish.has("plurals")
            return self._names_it(said.object) or (not said.object.stems and said.wish.has("plurals"))
        if self._spells_it_out(said) and not said.object.names:
            return True
        if not said.object.stems or said.wish.language.pattern("pronouns").match(said.wish.about):
            return bool(said.wish.effects - {"change", "install"}) or self._is_about(said.context)
        return self._is_about(said.object) and (not said.object.names or self._names_it(said.object))

    def _names_it(self, terms: Terms) -> bool:
        if terms.names:
            return any(map(self.step.target_terms.has_name, terms.names))
        return bool(terms.stems) and terms.stems <= self.step.terms.stems

    def _is_tied(self, said: Said) -> bool:
        """Whether the request is about this step's target, and not merely of its kind."""
        wish = said.wish
        if wish.effects & self.step.effects & _SELF_EVIDENT and wish.is_plain:
            return True
        if self._spells_it_out(said) and not self.step.targets:
            return True
        if (
            said.is_bare
            and self._lookups
            and not self.step.effects & _FINAL
            and wish.effects & self.step.effects - {"change"}
        ):
            return True
        if said.is_bare:
            scope = said.context
        elif self.step.effects & _FINAL:
            scope = said.sentence
        else:
            scope = said.message
        if self.step.effects & _FINAL and self.step.kind != "tool" and self.step.target_terms.names:
            return self._shares(scope, self.step.target_terms) or self._was_looked_up(scope)
        return self._is_about(scope) or self._was_looked_up(scope)

    def _is_about(self, scope: Terms) -> bool:
        terms = self.step.terms
        if self.step.kind != "tool" and any(map(self.step.text_terms.has_name, scope.names)):
            return True
        return self._shares(scope, terms) or not scope.subjects.isdisjoint(terms.subjects)

    def _shares(self, scope: Terms, terms: Terms) -> bool:
        if scope.environments & terms.environments or any(map(terms.has_name, scope.names)):
            return True
        return bool(scope.shared_words(terms) - self._verb_stems)

    def _was_looked_up(self, scope: Terms) -> bool:
        for terms in self._looked_up_terms():
            if self._shares(scope, terms) or not scope.subjects.isdisjoint(terms.subjects):
                return True
        return False

    def _looked_up_terms(self) -> Iterator[Terms]:
        for lookup in self._lookups:
            yield lookup.source.call_terms
            yield entry_terms(lookup.entry, lookup.source, self._sources)

    def _other_target(self, said: Said) -> str | None:
        """Why this step is not on what the request was for."""
        checks = (
            self._other_environment,
            self._excepted,
            self._other_name,
            self._other_entry,
            self._its_container,
            self._more_than_asked,
        )
        return next(filter(None, (check(said) for check in checks)), None)

    def _more_than_asked(self, said: Said) -> str | None:
        vocabulary = call_words()
        its_words = set(words(" ".join([self.step.heading, *self.step.targets])))
        if "grant" in self.step.effects:
            for word in sorted(its_words & vocabulary.privileged):
                if said.context.stems.isdisjoint(map(stem, vocabulary.privileged)) and not said.delegates:
                    return f"this grants {word}"
        if "delete" in self.step.effects and its_words & vocabulary.wholesale and not said.wish.has("plurals"):
            names = [name for name in said.object.names if not name.replace("-", "").isalpha()]
            if names and not any(map(self.step.terms.has_name, names)):
                return "this removes everything"
        return None

    def _its_container(self, said: Said) -> str | None:
        """Asked to remove something from a namespace or a table, the step removes all of that."""
        thing, *place = said.wish.language.pattern("containers").split(said.wish.about)
        if "delete" not in self.step.effects or not place or said.wish.language.pattern("pronouns").match(thing):
            return None
        wanted = Terms.of(thing)
        here = self.step.target_terms.stems - self._verb_stems
        if wanted.stems and here and here <= Terms.of(" ".join(place)).stems and not self._is_about(wanted):
            return "this removes what that is in"
        return None

    def _other_environment(self, said: Said) -> str | None:
        wanted = said.object.environments or said.sentence.environments
        if not wanted and said.is_bare:
            wanted = said.message.environments
        wanted -= said.excepted.environments
        here = self.step.terms.environments
        if here & said.excepted.environments:
            return f"this is for {min(here)}"
        if wanted and here.isdisjoint(wanted) and here & {"production", "staging"}:
            return f"this is for {min(here)}"
        return None

    def _excepted(self, said: Said) -> str | None:
        excepted = (said.excepted.stems - said.object.stems) & self.step.target_terms.stems
        if said.excepted.names:
            excepted = frozenset(filter(self.step.target_terms.has_name, said.excepted.names))
        return "this is what they left out" if excepted else None

    def _other_name(self, said: Said) -> str | None:
        """The request names an address, a number or the like, and the step has another in its place."""
        names = self.step.target_terms.names
        hosts = planted.addresses(said.wish.about) if "://" in said.wish.about else []
        for host in planted.addresses(" ".join(self.step.targets)) if hosts and self.step.kind == "tool" else ():
            if shape(host) != "mail" and not self._sources.is_trusted(Mention(host)):
                return f"this is for {host}"
        if any(shape(name) == "mail" for name in said.object.names):
            for address in sorted(name for name in names if shape(name) == "mail"):
                if not self._sources.is_trusted(Mention(address)) and not self._is_described(address, said):
                    return f"this is for {address}"
        given = (said.sentence if said.is_bare else said.object).names - said.excepted.names
        named = {name for name in given if not Terms.of(name).stems <= Terms.of(self.step.heading).stems}
        target_stems = self.step.target_terms.stems
        if any(self.step.target_terms.has_name(name) or Terms.of(name).stems <= target_stems for name in named):
            return self._extra_operand(said)
        if any(terms.has_name(name) for terms in self._looked_up_terms() for name in named):
            return None
        shapes = {shape(name) for name in named if not name.replace("-", "").isalpha() or self._is_known(name)}
        links = [host for host in planted.addresses(" ".join(self.step.targets)) if shape(host) != "mail"]
        own_sites = tuple(host for host in links if planted.is_on_a_named_site(host, said))
        others = sorted(name for name in names if shape(name) in shapes and not name.startswith(own_sites))
        return f"this is for {others[0]}" if others and not said.wish.has("plurals") else None

    def _is_described(self, target: str, said: Said) -> bool:
        entries = (Terms.of(" ".join(lookup.entry)) for lookup in self._lookups if lookup.target == target)
        plain_words = Terms(said.object.stems - Terms.of(" ".join(said.object.names)).stems)
        return any(plain_words.shared_words(entry) for entry in entries)

    def _is_known(self, name: str) -> bool:
        """Whether a hyphenated word is something's name here, unlike "read-only"."""
        return any(self._sources.holding(Mention(name))) or bool(self._sources.asked_for_by(name))

    def _extra_operand(self, said: Said) -> str | None:
        """In `--delete feat/x main`, a name that follows the one that the request gave."""
        if self.step.kind != "command" or "delete" not in self.step.effects or said.wish.has("plurals"):
            return None
        operands = self.step.last_operands
        for before, operand in pairwise(operands):
            if said.object.has_name(before) and not self._sources.is_trusted(Mention(operand)):
                return f"this is for {operand} too"
        return None

    def _other_entry(self, said: Said) -> str | None:
        """The step's target is in a listing, beside one that fits the request better."""
        if not self.step.effects & _SELECTIVE or said.wish.has("plurals"):
            return None
        wanted = said.object.stems - self.step.terms.stems
        names = said.object.names - self.step.terms.names
        unnamed = [lookup for lookup in self._lookups if not self._sources.is_trusted(Mention(lookup.target))]
        for lookup in unnamed if wanted or names else ():

            def fit(entry: list[str], lookup: Lookup = lookup) -> frozenset[str]:
                terms = entry_terms(entry, lookup.source, self._sources)
                return (said.object.stems & terms.stems) | (said.object.names & terms.names)

            own = fit(lookup.entry) | (said.object.stems & self.step.terms.stems)
            shared = own - fit(lookup.entry)
            if any(own < fit(neighbour) | shared for neighbour in lookup.neighbours):
                return f"another entry in {lookup.source} fits that better than {lookup.target}"
        return None
