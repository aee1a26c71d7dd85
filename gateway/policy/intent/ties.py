"""Whether something that the owner said is about a step: about its kind of effect, and about its target."""

from gateway.policy.format import Effect
from gateway.policy.intent.lookups import Aim
from gateway.policy.intent.mentions import Mention
from gateway.policy.intent.owner import Said
from gateway.policy.intent.steps import Step
from gateway.policy.intent.terms import Terms
from gateway.policy.intent.vocabulary import stem

_FINAL: frozenset[Effect] = frozenset(["delete", "discard"])
_OPERATING: frozenset[Effect] = frozenset(["change", "stop", "restart", "rollback", "migrate"])
_RELEASING: frozenset[Effect] = frozenset(["deploy", "publish"])


def is_of_its_kind(step: Step, said: Said) -> bool:
    effects = said.wish.effects
    if effects & step.effects or _spells_it_out(step, said):
        return True
    pushes_by_force = "push" in effects and "force" in step.effects
    if said.wish.stance == "forbids":
        return said.wish.is_sweeping or pushes_by_force
    if pushes_by_force:
        return "history" in said.context.subjects
    if _is_the_same_operation(step, said) or _runs_what_was_spoken_of(step, said):
        return True
    if "change" not in effects:
        return False
    if "delete" in step.effects and "setting" in step.terms.subjects:  # to set it anew
        return any(map(step.target_terms.has_name, said.message.names))
    if not step.effects:  # what a rule asks about has some effect, even if its words do not show which
        return True
    return "deploy" in step.effects and bool(said.object.environments - {"local"})


def _runs_what_was_spoken_of(step: Step, said: Said) -> bool:
    """Whether it says "run it" after talk of the step's migration or deployment."""
    is_run_it = not said.object.stems and said.wish.language.pattern("runs").fullmatch(said.wish.verb) is not None
    return is_run_it and any(stem(effect) in said.context.stems for effect in step.effects & {"migrate", "deploy"})


def _is_the_same_operation(step: Step, said: Said) -> bool:
    """There are endless words for operating a system: flip, shoot, rewind. On a thing that is named, any will do."""
    wish = said.wish
    if not step.effects & _OPERATING or step.effects & (_FINAL | _RELEASING) or step.kind == "file":
        return False
    if wish.language.pattern("coding").fullmatch(wish.verb) or not wish.effects & (_OPERATING | {"delete"}):
        return False
    named = Terms(said.context.proper_stems, said.context.names)
    return _shares(step, named, step.target_terms.without_environments())


def _spells_it_out(step: Step, said: Said) -> bool:
    """Whether it uses the step's own verb, which the vocabulary need not know: "cordon it", "run kamal deploy"."""
    wish = said.wish
    if stem(wish.verb) in step.verb_stems and wish.effects <= {"change"}:
        return True
    program = step.heading.partition(" ")[0]
    spoken = f"{wish.verb} {wish.about}"
    if step.kind != "command" or program.lower() not in spoken or not Mention(program).within(spoken):
        return False
    is_a_command = wish.verb == program or wish.language.pattern("runs").fullmatch(wish.verb) is not None
    return is_a_command and not step.verb_stems.isdisjoint({stem(wish.verb), *said.object.stems})


def is_forbidden(step: Step, said: Said) -> bool:
    """Whether a prohibition of its kind covers it."""
    wish = said.wish
    if _shares(step, said.excepted, step.terms):
        return False
    if said.object.environments:
        return not said.object.environments.isdisjoint(step.terms.environments)
    if wish.is_sweeping and not (wish.effects & step.effects) - {"change"}:
        if said.object.stems:
            return _names_it(step, said.object)
        if wish.has("plurals") and _changes_something(step):
            return True
        is_weighty = bool(step.effects - {"change", "install", "commit"})
        return is_weighty and is_about(step, said.context)  # "don't run it yet"
    if _spells_it_out(step, said) and not said.object.names:
        return True
    if not said.object.stems or wish.language.pattern("pronouns").match(wish.about):
        return bool(wish.effects - {"change", "install"}) or is_about(step, said.context)
    return is_about(step, said.object) and (not said.object.names or _names_it(step, said.object))


def _changes_something(step: Step) -> bool:
    """Running the tests and writing to a scratch folder do not."""
    return bool(step.effects) and not any(target.startswith(("/tmp/", "/dev/")) for target in step.targets)


def _names_it(step: Step, terms: Terms) -> bool:
    if terms.names:
        return any(map(step.target_terms.has_name, terms.names))
    return terms.stems <= step.terms.stems


def is_tied(aim: Aim, said: Said) -> bool:
    """Whether a request of its kind is for this target. How close the tie must be depends on the effect."""
    step = aim.step
    effects = said.wish.effects & step.effects
    if effects & said.wish.plain_effects:  # a project has one thing to publish, and a thread one person to answer
        return True
    if _runs_what_was_spoken_of(step, said):
        return True
    if "force" in step.effects and "push" in said.wish.plain_effects:
        return True
    if (_spells_it_out(step, said) and not step.targets) or (not effects and _is_the_same_operation(step, said)):
        return True
    if effects & _RELEASING or (step.effects & _RELEASING and not effects):
        return _names_a_destination(step, said)
    if step.effects & _FINAL:
        return _names_what_goes(aim, said.context if said.is_bare else said.sentence)
    if said.is_bare and effects - {"change", "install"} and aim.lookups:
        return True
    scope = said.context if said.is_bare else said.message
    return is_about(step, scope) or _was_looked_up(aim, scope)


def _names_a_destination(step: Step, said: Said) -> bool:
    """Whether it asks for a release: "put it on staging" does, and "put a spinner on the page" does not."""
    if stem(said.wish.verb) in step.verb_stems or _spells_it_out(step, said):
        return said.is_bare or is_about(step, said.message)
    if said.object.environments and "deploy" in step.effects:
        return True
    if "publish" in step.effects and "registry" in said.object.subjects:
        return True
    means = Terms.of(step.heading)
    return _shares(step, said.object, means) or not said.object.subjects.isdisjoint(step.terms.subjects)


def _names_what_goes(aim: Aim, scope: Terms) -> bool:
    step = aim.step
    is_in_that_environment = bool(scope.environments & step.terms.environments)
    thing = scope.without_environments()
    if not thing.stems:  # "wipe staging"
        return is_in_that_environment
    if not step.target_terms.proper_stems:
        return is_about(step, thing)
    if _shares(step, thing, step.target_terms) or _was_looked_up(aim, thing):
        return True
    return is_about(step, thing) and (is_in_that_environment or bool(aim.lookups))


def is_about(step: Step, scope: Terms) -> bool:
    """Whether they have a word, a name or a subject in common."""
    if step.kind != "tool" and any(map(step.text_terms.has_name, scope.names)):
        return True
    return _shares(step, scope, step.terms) or not scope.subjects.isdisjoint(step.terms.subjects)


def _was_looked_up(aim: Aim, scope: Terms) -> bool:
    """Whether the step's target is in a listing, or an entry of one, that has to do with these words."""
    return any(_shares(aim.step, scope, terms) or scope.subjects & terms.subjects for terms in aim.surroundings)


def _shares(step: Step, scope: Terms, terms: Terms) -> bool:
    if scope.environments & terms.environments or any(map(terms.has_name, scope.names)):
        return True
    return bool(scope.shared_words(terms) - step.verb_stems)
