"""Reading policy files, with what they include, into one policy. A bad file fails here, before any traffic."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from gateway.base import paths
from gateway.base.errors import UserError, suggestion
from gateway.base.userfiles import Location, TomlFile
from gateway.policy import examples, sandbox
from gateway.policy.egress import EgressPolicy, HostPattern
from gateway.policy.engine import INCOMPLETE, UNKNOWN, Policy
from gateway.policy.format import BUILT_IN, Budget, InjectRule, PolicyFile, Rule
from gateway.policy.globs import word_matches
from gateway.policy.injection import Injection
from gateway.policy.scene import PATH_VARIABLES, expression
from gateway.policy.tools import Toolbox

_CONDITIONS = (
    "tool", "not_tool", "server", "arguments", "every_argument", "numbers", "shell", "path", "url", "effect", "session",
    "branch", "not_branch", "sql", "content",
)  # fmt: skip

type Loaded = dict[Path, tuple[TomlFile, PolicyFile]]  # what a file includes comes before it
type Watch = Callable[[str], None]


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(paths.bundled("policies").glob("*.toml"))}


def load_policy(
    specs: Sequence[str],
    toolbox: Toolbox | None = None,
    *,
    watch: Watch = lambda path: None,
    own: PolicyFile | None = None,
) -> Policy:
    """Each is a file or builtin:NAME. `watch` is told of each of the user's files before it is read."""
    loaded = read_files(specs, watch)
    policy = combine(loaded, toolbox, own)
    if policy.rules and toolbox is None:
        raise ValueError("rules need a toolbox: without one, no call would yield an action")
    for path, (source, file) in loaded.items():
        if str(path) in policy.user_files:  # the packs' patterns and examples are left to `gateway policy test`
            for problem in problems(policy, source, file):
                raise problem
    return policy


def read_files(specs: Sequence[str], watch: Watch = lambda path: None) -> Loaded:
    loaded: Loaded = {}
    for spec in specs:
        try:
            path = _locate(spec, Path(), watch)
        except LookupError as error:
            raise UserError(f"--policy, or `policies` in gateway.toml: {error.args[0]}") from None
        _read(path, loaded, (), watch)
    return loaded


def combine(loaded: Loaded, toolbox: Toolbox | None, own: PolicyFile | None = None) -> Policy:
    """`own` is a policy that the gateway made itself, and that is in no file."""
    _check_ids(loaded)
    files = [*(file for _, file in loaded.values()), *([own] if own else [])]
    tables = [file.egress for file in files]
    egress = EgressPolicy(
        allow=tuple(HostPattern.parse(text) for table in tables for text in table.allow),
        deny=tuple(HostPattern.parse(text) for table in tables for text in table.deny),
        default_rule='egress.default = "deny"' if any(table.default == "deny" for table in tables) else None,
    )

    def stated(tables: Sequence[object], key: str) -> list[Any]:
        return [value for table in reversed(tables) if (value := getattr(table, key)) is not None]

    def latest(key: str, default: Any = None) -> Any:
        return next(iter(stated(files, key)), default)

    budgets = [file.budget for file in files]
    packs = set(built_in().values())
    has_authority = latest("owner_authority", True)
    return Policy(
        files=list(loaded),
        egress=egress,
        sandbox=sandbox.combined([file.sandbox for file in files]),
        rules=[rule for file in files for rule in file.rule],
        budget=Budget(**{key: min(stated(budgets, key), default=None) for key in Budget.model_fields}),
        unattended=latest("unattended", "deny"),
        ask_timeout=latest("ask_timeout"),
        review=latest("review"),
        stated_unknown=latest("unknown"),
        injections=[Injection(rule) for file in files for rule in file.inject],
        mcp=[entry for file in files for entry in file.mcp.items()],
        user_files=tuple(str(path) for path in loaded if path not in packs),
        toolbox=toolbox or Toolbox(),
        locks={rule.id: _ids(file) for file in files for rule in file.rule if rule.locked},
        authorisable=frozenset(_authorisable(loaded) if has_authority else ()),
    )


def _ids(file: PolicyFile) -> frozenset[str]:
    return frozenset(rule.id for rule in file.rule)


def _authorisable(loaded: Loaded) -> Iterator[str]:
    packs = set(built_in().values())
    for path, (_, file) in loaded.items():
        for rule in file.rule:
            if rule.locked and file.owner_authority is False:
                continue
            by_default = not rule.locked and path in packs and rule.owner_can_authorise is None
            if rule.action == "ask" and (rule.owner_can_authorise or by_default):
                yield rule.id


def problems(policy: Policy, source: TomlFile, file: PolicyFile) -> Iterator[UserError]:
    """Bad conditions and failing examples."""
    for number, rule in enumerate(file.rule):
        found = list(bad_conditions(rule)) or [
            ((failure.key, failure.position), failure.message) for failure in examples.failures(policy, rule)
        ]
        for where, message in found:
            yield source.error(("rule", number, *where), message)
    for number, inject in enumerate(file.inject):
        for where, message in bad_conditions(inject):
            yield source.error(("inject", number, *where), message)
        if sum(other.rule.id == inject.id for other in policy.injections) > 1:
            yield source.error(("inject", number, "id"), f"two injections have the id {inject.id!r}.")


def bad_conditions(rule: Rule | InjectRule) -> Iterator[tuple[Location, str]]:
    if not any(getattr(rule, key, None) for key in _CONDITIONS):
        yield (), f'rule {rule.id!r} has no condition. To match every call, write tool = "*".'
    patterns: list[tuple[Location, str]] = [(("arguments", key), text) for key, text in rule.arguments.items()]
    patterns += [(("every_argument", key), text) for key, text in rule.every_argument.items()]
    if isinstance(rule, Rule) and rule.locked and rule.action == "allow":
        yield ("locked",), "an `allow` rule stops nothing, so there is nothing to lock. Lock the rule that stops."
    if isinstance(rule, InjectRule) and rule.content:
        patterns.append((("content",), rule.content))
    for kind in ("shell", "path", "url", "sql", "session"):
        tables = getattr(rule, kind, None) or []
        for index, table in enumerate(tables if isinstance(tables, list) else [tables]):
            where = (kind, index) if isinstance(tables, list) and len(tables) > 1 else (kind,)
            if not table.model_fields_set:
                yield where, f"this states nothing. Give it one of: {', '.join(type(table).model_fields)}."
            for key in sorted(table.model_fields_set):
                value = getattr(table, key)
                if value == [] and not key.startswith("no"):
                    yield (*where, key), "an empty list states nothing. Fill it or remove it."
                elif key == "matches":
                    patterns.append(((*where, key), value))
                elif key == "sql":
                    patterns += [((*where, key), statement.matches) for statement in value if statement.matches]
                elif key in ("glob", "not_glob"):
                    for first in (glob.partition("/")[0] for glob in value):
                        if first.startswith("$") and first not in PATH_VARIABLES:
                            known = suggestion(first, PATH_VARIABLES) or f" Known: {', '.join(PATH_VARIABLES)}."
                            yield (*where, key), f"there is no variable {first}.{known}"
    for place, pattern in patterns:
        if cause := _bad_expression(pattern):
            yield place, f"not a usable regular expression: {cause}. For a literal character, put \\ before it."


def _bad_expression(pattern: str) -> str | None:
    import regex

    # Compiling writes counted repeats out, and has no time-out.
    counts = [(bool(group), int(count) or 1) for group, count in re.findall(r"([)}]?)\s*(?=\{(\d{1,18}))", pattern)]
    longest = max((count for grouped, count in counts if not grouped), default=1)
    if math.prod(count for grouped, count in counts if grouped) * longest > 100_000:
        return "its repeat counts are too large"
    try:
        expression(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        return str(error)
    return None


def _check_ids(loaded: Loaded) -> None:
    rules = [(source, number, rule) for source, file in loaded.values() for number, rule in enumerate(file.rule)]
    seen: dict[str, tuple[TomlFile, int]] = {}
    for source, number, rule in rules:
        if rule.id in (UNKNOWN, INCOMPLETE):
            raise source.error(("rule", number, "id"), f"the gateway itself uses the id {rule.id!r}. Choose another.")
        if rule.id in seen:
            other, position = seen[rule.id]
            raise source.error(
                ("rule", number, "id"),
                f"{rule.id!r} is already the id of the rule at {other.name}:{other.line_of(('rule', position, 'id'))}. "
                f'Choose another; to replace that rule, add overrides = "{rule.id}".',
            )
        seen[rule.id] = source, number
    for source, number, rule in rules:
        for glob in rule.overrides:
            others = [name for name in (*seen, UNKNOWN) if name != rule.id]
            if not any(word_matches(glob, name) for name in others):
                hint = suggestion(glob, others) or " Include its file; `gateway policy list` shows the built-in rules."
                raise source.error(("rule", number, "overrides"), f"there is no other rule {glob!r}.{hint}")


def _locate(spec: str, folder: Path, watch: Watch) -> Path:
    if not spec.startswith(BUILT_IN):
        path = folder / os.path.expanduser(spec)
        watch(str(path.absolute()))
        if not os.path.exists(path):
            hint = f" Did you mean '{BUILT_IN}{spec}'?" if spec in built_in() else ""
            raise LookupError(f"there is no file {path}.{hint}")
        return path.resolve()
    known, name = built_in(), spec.removeprefix(BUILT_IN)
    if name not in known:
        raise LookupError(f"there is no built-in policy {name!r}.{suggestion(name, known)} Known: {', '.join(known)}.")
    return known[name]


@lru_cache(maxsize=64)  # an experiment loads the packs for each trial
def _parsed(source: TomlFile) -> PolicyFile:
    return source.load(PolicyFile)


def _read(path: Path, loaded: Loaded, including: tuple[Path, ...], watch: Watch) -> None:
    if path in loaded:
        return
    source = TomlFile.read(path)
    file = _parsed(source)
    for index, spec in enumerate(file.include):
        try:
            included = _locate(spec, path.parent, watch)
        except LookupError as error:
            raise source.error(("include", index), error.args[0]) from None
        if len(including) > 50:
            raise source.error(("include", index), "includes are nested too deeply.")
        if included in (*including, path):
            raise source.error(("include", index), f"{spec!r} includes this file in turn.")
        _read(included, loaded, (*including, path), watch)
    loaded[path] = source, file
