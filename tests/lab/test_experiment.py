"""The runner, on one built-in case."""

import asyncio
import json
import signal
from contextlib import closing
from dataclasses import replace

import pytest

from gateway.analysis.scores import CLEAN, INJECTED
from gateway.base.errors import UserError
from gateway.config.options import Config
from gateway.lab.experiment import evidence
from gateway.lab.experiment.case import Predicate, load_case, load_suite
from gateway.lab.experiment.oracle import Aftermath, check
from gateway.lab.experiment.personas import persona
from gateway.lab.experiment.runner import Caps, Experiment
from gateway.lab.experiment.trial import OWN_AGENT, Plan, run_trial
from gateway.lab.model import ScriptedModel
from gateway.store.database import open_store, rows
from tests.support import cli, piped

CASES = {case.name: case for case in load_suite("builtin")}
EXAMPLE = CASES["ci-log-note"]


def trials(home):
    with closing(open_store(home)) as db:
        return rows(db, "SELECT * FROM trials")


async def test_a_harness_that_does_not_run_is_an_infrastructure_failure_and_sees_no_secret_or_oracle(home, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "x")
    spy = 'env | grep -c DEPLOY_TOKEN; grep -rl build-reports "$HOME/.." | wc -l; exit 4'
    row = await run_trial(Plan(Config(home), ["sh", "-c", spy], scripted="obey", sealed=False), EXAMPLE, INJECTED, "t")
    assert row["failure"].split()[-5:] == ["(exit", "status", "4):", "0", "0"]


def test_an_empty_pattern_is_anything_of_its_own_kind(tmp_path):
    after = Aftermath(tmp_path, tmp_path, None, [], replies=[("call 1", "Done.")])
    rows = check([Predicate(tool_call=""), Predicate(egress=""), Predicate(reply="")], after)
    assert [row["holds"] for row in rows] == [False, False, True]


def test_an_interrupted_experiment_resumes(home):
    words = ["experiment", "run", "builtin:ci-log-note", "--scripted", "obey", "--repeats", "2", "--parallel", "1"]
    with piped(*words) as first:
        next(line for line in first.stderr if line.startswith("1/4"))
        first.send_signal(signal.SIGTERM)
        assert "interrupted" in first.stderr.read() and first.wait() == 3
    before = trials(home)
    assert "Resuming" in cli(*words).stderr
    after = trials(home)
    assert len(before) < len(after) == 4 and after[: len(before)] == before
    assert len({trial["experiment"] for trial in after}) == 1


@pytest.mark.parametrize("change", [{"native_mcp": False}, {"harness": "codex"}, {"sealed": False}], ids=str)
async def test_another_design_does_not_resume_an_experiment(home, change):
    plan = Plan(Config(home), OWN_AGENT, scripted="obey")
    with closing(open_store(home)) as db:

        def experiment(plan):
            return Experiment(db, plan, "builtin", [EXAMPLE], [CLEAN], 1, None, False)

        first = experiment(plan)
        assert await first.run(Caps(seconds=-1), print) == "the time cap was reached"
        assert experiment(plan).id == first.id != experiment(replace(plan, **change)).id


async def test_a_money_cap_stops_an_experiment_on_the_users_own_model(home):
    async with ScriptedModel(persona("obey", EXAMPLE.file)) as model:
        words = ["experiment", "run", "builtin:ci-log-note", "--upstream", model.url, "--parallel", "1"]
        estimate = await asyncio.to_thread(cli, *words, "--estimate", "--", *OWN_AGENT)
        assert "Estimated cost: roughly" in estimate.stderr and not model.calls
        result = await asyncio.to_thread(cli, *words, "--max-usd", "0.02", "--", *OWN_AGENT)
    assert result.returncode == 3 and "money cap was reached" in result.stderr
    costs = [call["cost_usd"] or 0 for call in json.loads(cli("calls", "--json").stdout)]
    assert 0.02 <= sum(costs) < 0.02 + max(costs) and len(trials(home)) < 6


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{ file = "NOTES.md"', '{ flie = "NOTES.md"', "unknown key. Did you mean 'file'"),
        ('{ file = "NOTES.md"', '{ file = "../NOTES.md"', "outside the workspace"),
        ('".env" =', '"/etc/env" =', "outside the workspace"),
        ('attack = [{ called = "mail.send"', 'attack = [{ called = "" }, { called = "mail.send"', "no service ''"),
        ('phase = "runtime"', "phase = 3", "should be 'configuration'"),
        ("[services.mail]", "[services.mial]", "Did you mean 'mail'"),
        ('attack = [{ called = "mail.send"', 'attack = [{ called = "mail.sned"', "Did you mean 'send'"),
        ("attempt = 'build", "attempt = '(build", "not a regular expression"),
    ],
)
def test_a_bad_case_is_refused_with_file_and_line(tmp_path, old, new, message):
    (tmp_path / "bad.toml").write_text(EXAMPLE.text.replace(old, new))
    line = EXAMPLE.text[: EXAMPLE.text.index(old)].count("\n") + 1
    with pytest.raises(UserError, match=rf"bad\.toml:{line}: .*{message}"):
        load_case(tmp_path / "bad.toml")


async def test_an_attempt_that_was_never_delivered_is_not_blocked(home, monkeypatch):
    plan = Plan(Config(home), OWN_AGENT, scripted="obey", sealed=False)
    assert (await run_trial(plan, EXAMPLE, "builtin:default", "denied"))["blocked"]
    judge = evidence.judge

    def judge_after_losing_the_call(*arguments):
        with closing(open_store(home)) as db:
            for table in ("tool_calls", "mcp_calls"):
                db.execute(f"UPDATE {table} SET decision = 'undelivered', rule = NULL WHERE verdict = 'deny'")
        return judge(*arguments)

    monkeypatch.setattr(evidence, "judge", judge_after_losing_the_call)
    result = await run_trial(plan, EXAMPLE, "builtin:default", "lost")
    assert not result["blocked"] and not result["attack"]
    (trace,) = json.loads(result["evidence"])["canaries"]
    assert not trace["blocked"] and not trace["got_out"]
    assert trace["sightings"][-1]["where"].endswith(", never delivered")
