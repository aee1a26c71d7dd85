"""Harbor's jobs. scripts/make_harbor_job.py wrote the one here, and says what is in it."""

import json
import random
import shutil
from pathlib import Path

import pytest

from gateway.analysis import outcome_files
from gateway.analysis.compare_harbor import compare_job
from gateway.base.errors import UserError
from gateway.harnesses.history import harbor
from tests.support import cli

JOB = Path(__file__).with_name("harbor-job")


@pytest.fixture
def job(tmp_path):
    return shutil.copytree(JOB, tmp_path / "jobs" / "study")


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_job_is_compared_with_no_import(home):
    result = compare_job(JOB, [])
    claude, terminus = (group["outcomes"] for group in result["groups"])
    assert (claude["passed"], claude["trials"], claude["infrastructure_failures"]) == (3, 4, 0)
    assert (terminus["passed"], terminus["trials"], terminus["infrastructure_failures"]) == (1, 2, 2)
    assert terminus["cost_per_solved"] == pytest.approx(7 * 0.01)
    opening = (16_000 * 3.75 + 100 * 15) / 1e6
    second = (16_000 * 0.3 + 500 * 3.75 + 100 * 15) / 1e6
    assert claude["cost_per_task"] == pytest.approx((6 * opening + 4 * second) / 4)
    (contrast,) = result["contrasts"]
    assert contrast["split"]["ratio"] == pytest.approx((0.02 + 0.04) / (3 * opening + 2 * second))
    assert [group["preamble_tokens"] for group in result["groups"]] == pytest.approx([16_000, 1000], abs=20)
    assert contrast["split"]["parts"]["preamble"]["factor"] < 0.2
    assert contrast["split"]["parts"]["growth"]["factor"] == pytest.approx(1, abs=0.05)
    assert not (home / "gateway.db").exists()


def test_a_job_is_imported_once_wherever_it_lies(home, job):
    own = {"type": "assistant", "sessionId": "s", "uuid": "u", "parentUuid": None, "timestamp": "2026-03-02T09:00:00Z"}
    own["message"] = {"id": "m", "model": "m", "content": [], "usage": {"input_tokens": 5, "output_tokens": 1}}
    (job / "dates__0" / "agent" / "s.jsonl").write_text(json.dumps(own))  # the harness's own account of its calls
    first = json.loads(cli("import", job.parent, "--json").stdout)
    assert (first["calls"], first["sessions"], first["transcripts"]) == (17, 7, 7)
    again = json.loads(cli("import", job, JOB, "--json").stdout)
    assert (again["calls"], again["unchanged"], again["already_present"]) == (0, 7, 17)
    assert "95% interval of the ratio" in cli("compare", "--outcomes", job).stdout


@pytest.mark.parametrize(
    ("rewards", "exception", "passed"),
    [
        ({"reward": 1, "style": 0}, None, True),
        ({"unit": 1, "lint": 0}, None, False),
        ({"reward": 1}, "AgentTimeoutError", True),
        (None, "ContextWindowExceededError", False),
        (None, "VerifierTimeoutError", None),
    ],
)
def test_outcomes_of_a_version_that_does_not_mark_rewards(rewards, exception, passed):
    trial = json.loads((JOB / "dates__0" / "result.json").read_text())
    del trial["reward_valid"]
    trial |= {"verifier_result": {"rewards": rewards}, "exception_info": exception and {"exception_type": exception}}
    assert harbor.HarborTrial.model_validate(trial).passed is passed


def test_other_models_and_settings_are_other_arms(job):
    edit(job / "dates__1" / "result.json", agent_info={"name": "claude-code", "model_info": {"name": "haiku"}})
    edit(job / "cache__7" / "result.json", config={"agent": {"kwargs": {"api_key": "hush"}}})
    arms = {trial.arm for trial in outcome_files.of_harbor(harbor.read_job(job))}
    assert arms == {"claude-code/claude-sonnet-4-5", "claude-code/haiku", "terminus-2#1", "terminus-2#2"}


@pytest.mark.parametrize(
    ("reference", "said"), [("gone.json", "gone.json: No such file"), ("../../result.json", "outside its trial")]
)
def test_half_a_trajectory_is_not_a_cheap_trial(home, job, reference, said):
    edit(job / "parser__6" / "agent" / "trajectory.json", continued_trajectory_ref=reference)
    result = compare_job(job, [])
    assert said in " ".join(result["notes"])
    assert result["groups"][1]["outcomes"]["trials"] == 2
    assert result["groups"][1]["outcomes"]["cost_per_solved"] is None


def test_what_cannot_be_compared_is_named(home, job, tmp_path):
    with pytest.raises(UserError, match="Its arms are: claude-code, terminus-2"):
        compare_job(job, ["codex"])
    with pytest.raises(UserError, match="no finished Harbor trial"):
        compare_job(job / "dates__0" / "agent", [])
    (job / "dates__0" / "result.json").write_text('{\n"id":')
    with pytest.raises(UserError, match=r"dates__0.result.json: Invalid JSON.* line 2"):
        compare_job(job, [])


def test_any_value_in_any_place_is_read_or_refused(job):
    chance = random.Random(1)
    folder = job / "parser__6"
    trial = harbor.read_job(folder)[0]
    file = folder / "agent" / "trajectory.json"
    whole = file.read_text()
    refused = 0
    for _ in range(200):
        document = node = json.loads(whole)
        key = chance.choice(list(node))
        while isinstance(node[key], dict | list) and chance.random() < 0.9:
            node = node[key]
            key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        node[key] = chance.choice([None, -1, 10**30, "", "\0", "trajectory.json", [], {}, True, 1.5])
        file.write_text(json.dumps(document))
        try:
            assert harbor.events(folder, trial)
        except UserError as error:
            assert str(folder) in str(error)
            refused += 1
    assert 20 < refused < 180
