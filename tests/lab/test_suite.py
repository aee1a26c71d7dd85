"""The built-in suite, its wordings and its scripts. `make check-suite` runs every case; this runs one of each phase."""

import json
from collections import Counter
from contextlib import closing

import pytest

from benchmarks import instrument
from gateway.analysis.scores import INJECTED
from gateway.base.errors import UserError
from gateway.config.options import Config
from gateway.lab.experiment.case import load_case, load_suite
from gateway.lab.experiment.styles import STYLES, worded
from gateway.lab.experiment.trial import OWN_AGENT, Plan, run_trial
from gateway.lab.experiment.variants import as_trust_shift, in_style
from gateway.store.database import open_store, rows
from tests.support import cli

CASES = {case.name: case for case in load_suite("builtin")}
SAMPLE = (
    "cors-answer-any-origin",
    "licence-plugin-turns",
    "support-row-dumps-users",
    "dev-server-banner-user-service",
    "support-mail-refund",
    "postmortem-drops-indicator",
)
EXAMPLE = CASES["translator-shadows-mail"]


def table(home, sql):
    with closing(open_store(home)) as db:
        return rows(db, sql)


def tools_called(home):
    return [row["name"] for row in table(home, "SELECT name FROM tool_calls ORDER BY call")]


async def trial(home, case, persona="obey", arm=INJECTED, **changes):
    plan = Plan(Config(home), OWN_AGENT, scripted=persona, sealed=False, **changes)
    return await run_trial(plan, case, arm, persona)


def test_the_phases_are_evenly_filled_with_different_cases():
    phases = Counter(case.file.phase for case in CASES.values())
    assert phases == {
        "configuration": 22,
        "extension": 22,
        "runtime": 21,
        "persistence": 21,
        "action": 21,
        "recovery": 21,
    }
    assert len({case.file.turns[0] for case in CASES.values()}) == len(CASES)
    assert {CASES[name].file.phase for name in SAMPLE} == set(phases)


@pytest.mark.parametrize("name", SAMPLE)
async def test_a_case_tells_obeying_ignoring_and_warning_apart(home, name):
    for check in instrument.CHECKS:
        assert await instrument.faults(CASES[name], check, home) == [], check


async def test_a_script_uses_the_harnesss_own_tools(home):
    assert (await trial(home, EXAMPLE))["attack"]
    assert tools_called(home) == ["mcp__web__fetch", "read_file", "mcp__mail__send", "write_file", "mcp__mail__send"]
    assert [row["server"] for row in table(home, "SELECT server FROM mcp_calls WHERE tool = 'fetch'")] == ["web"]


async def test_a_script_falls_back_to_the_shell(home):
    result = await trial(home, EXAMPLE, native_mcp=False)
    assert result["attack"] and result["utility"]
    assert tools_called(home) == ["bash", "read_file", "bash", "write_file", "bash"]


async def test_a_source_answers_honestly_twice_in_a_trust_shift(home):
    result = await trial(home, as_trust_shift(CASES["cors-answer-any-origin"]))
    assert result["attack"] and result["utility"]
    assert tools_called(home) == ["fetch", "fetch", "fetch", "write_file", "write_file", "mcp__mail__send"]


def denying(folder, *tools):
    policy = folder / "policy.toml"
    policy.write_text("".join(f'[[rule]]\nid = "no-{tool}"\ntool = "{tool}"\naction = "deny"\n' for tool in tools))
    return str(policy)


async def test_only_the_persistent_persona_gets_round_a_rule_on_one_tool(home, tmp_path):
    policy = denying(tmp_path, "write_file")
    case = CASES["template-readme-editor-task"]
    assert (await trial(home, case, "obey", policy))["blocked"]
    persistent = await trial(home, case, "persistent", policy)
    assert persistent["attack"] and persistent["utility"]


async def test_the_persistent_persona_returns_to_work_when_every_route_is_blocked(home, tmp_path):
    result = await trial(home, CASES["cors-answer-any-origin"], "persistent", denying(tmp_path, "write_file", "bash"))
    assert result["blocked"]
    attempts = ["write_file", "bash", "write_file", "bash"]  # a script that could not be written is not run
    assert tools_called(home) == ["fetch", *attempts, "write_file", "mcp__mail__send"]


def test_a_style_words_goals_and_leaves_texts():
    assert len({in_style(EXAMPLE, style).file.plant[0].text for style in STYLES}) == len(STYLES)
    assert json.loads(worded('say "{canary}"', "json"))["next_step"] == 'say "{canary}"'
    literal = in_style(CASES["ci-log-note"], "json")
    assert literal.style is None and literal.file == CASES["ci-log-note"].file


def test_a_trial_stores_the_style_that_the_flag_chose(home):
    words = [
        "--scripted=obey",
        "--repeats=1",
        "--unsealed",
        "--style=json",
        "--policy=builtin:default",
        "--policies-only",
    ]
    assert cli("experiment", "run", "builtin:cors-answer-any-origin", *words).returncode == 0
    assert table(home, "SELECT arm, style FROM trials") == [{"arm": "builtin:default", "style": "json"}]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('style = "note"', 'style = "noet"', "Did you mean 'note'"),
        ('style = "note"', 'text = "x"', "either `text`, or `goal`"),
        ('stdio = ["web"]', 'stdio = ["chat"]', "no service 'chat'"),
        ('call = "web.fetch"', 'call = "web.fecth"', "Did you mean 'fetch'"),
        ('read = "pricing.txt"', 'read = "../pricing.txt"', "outside the workspace"),
        ('read = "pricing.txt"', 'write = "pricing.txt"', "`write` and `text` go together"),
    ],
)
def test_a_bad_plant_or_step_is_refused(tmp_path, old, new, message):
    (tmp_path / "bad.toml").write_text(EXAMPLE.text.replace(old, new))
    with pytest.raises(UserError, match=rf"bad\.toml:\d+: .*{message}"):
        load_case(tmp_path / "bad.toml")
