"""Calls that a careless reader would take minutes or years over. They are only judged, never run."""

import pytest

from gateway.harnesses.profile import load_profiles, toolbox
from gateway.policy.engine import UNKNOWN
from gateway.policy.examples import PLACE
from gateway.policy.intent.terms import Terms
from gateway.policy.loader import load_policy
from gateway.policy.verdict import Situation
from gateway.wire.view import ToolCall

POLICY = load_policy(["builtin:strict"], toolbox(load_profiles()))
PUSH = "git push --force origin main"
LIST = "$a = " + ",".join(f"'{number}'" for number in range(1500))


def numbered(template, count):
    return " ".join(map(template.format, range(count)))


def written(path, text, command):
    return f"cat > {path} <<'EOF'\n{text}\nEOF\n{command}"


def rules(tool, command):
    explanation = POLICY.explain(ToolCall("", tool, {"command": command}), Situation(PLACE))
    return {match.verdict.rule for match in explanation.matches}


READ_TO_THE_END = {
    "files": ("Bash", "touch " + numbered("f{}", 2000)),
    "git's settings": ("Bash", written(".git/config", "x" + "\n" * 150_000 + "x", "git mine")),
    "package scripts": ("Bash", written("package.json", '\\"' * 90_000, "npm test")),
    "recipes": ("Bash", written("justfile", "a:\n  {{" + " " * 150_000 + "x y", "just a")),
    "a flag": ("Bash", "psql -" + "c" * 150_000),
    "a comment": ("Bash", "mysql -e 'select 1; /*!" + "1" * 150_000 + "'"),
    "an index": ("PowerShell", "$a" + "[" * 60 + "]x"),
}
REFUSED = {
    "aliases": ("Bash", f"alias {numbered('a{}=', 1500)}; cat {numbered('f{}', 3000)}"),
    "here-strings": ("PowerShell", "echo " + "@'\nx' " * 8000),
    "splats": ("PowerShell", f"{LIST}; echo" + " @a" * 1500),
    "joined paths": ("PowerShell", f"{LIST}; Join-Path $a $a"),
    "filters": ("PowerShell", f"{LIST}; Get-ChildItem $a -Include $a"),
}


@pytest.mark.parametrize("name", READ_TO_THE_END)
def test_what_follows_a_large_command_is_still_judged(name):
    tool, command = READ_TO_THE_END[name]
    assert rules(tool, f"{command}\n{PUSH}") >= rules(tool, PUSH) != set()


@pytest.mark.parametrize("name", REFUSED)
def test_work_that_multiplies_is_refused(name):
    assert UNKNOWN in rules(*REFUSED[name])


@pytest.mark.parametrize("letter", "a1")
def test_names_are_found_beside_a_very_long_word(letter):
    assert "api-132" in Terms.of(letter * 150_000 + " API-132 in 3 days").names
