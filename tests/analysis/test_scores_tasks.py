"""The report on plain tasks, and scores split by agent."""

import json
import random
from contextlib import closing

import pytest

from gateway.analysis import outcomes, scores, statistics
from gateway.cli import experiment_view
from gateway.store.database import insert, open_store
from gateway.web.pages import experiments as pages
from gateway.web.render import standalone


@pytest.fixture
def db(home):
    with closing(open_store(home)) as db:
        yield db


def run(db, trials, arms=("clean",), id_="e"):
    """Stores the trials, each with one call, and scores them."""
    facts = {"id": id_, "fingerprint": "", "suite": "s", "command": "c", "planned": len(trials), "finished": 1}
    insert(db, "experiments", facts | {"arms": json.dumps(arms), "agents": '["zed","<b>"]', "started_at": 0})
    for number, trial in enumerate(trials):
        label = f"{id_}{number}"
        row = {"experiment": id_, "title": "t", "phase": "", "arm": "clean", "label": label, "plain": 1, "sealed": 1}
        row |= {"started_at": 0, "repeat": 1} | trial
        call = {"uid": label, "session": label, "thread": label, "started_at": 0, "protocol": "anthropic"}
        call |= {"transport": "http", "outcome": "complete", "input_tokens": 1000, "output_tokens": 10}
        call |= {"cost_usd": 1, "cost": 1, "currency": "USD"} | row.pop("call", {})
        insert(db, "trials", row)
        insert(db, "sessions", {"id": label, "label": label, "started_at": 0, "last_at": 0})
        insert(db, "threads", {"id": label, "session": label, "kind": "main"})
        insert(db, "calls", call)
    return scores.scores(db, [id_])


def study():
    """Zed solves all but its rerun of t0. The other solves t0 and t1, and costs 2, 2, 4 and 4 times as much."""
    trials = []
    for task in range(4):
        dear = {"cost_usd": 2 + task // 2 * 2, "cost": 2 + task // 2 * 2}
        for repeat in (1, 2):
            place = {"case_name": f"t{task}", "repeat": repeat}
            trials.append(place | {"agent": "zed", "utility": (task, repeat) != (0, 2)})
            trials.append(place | {"agent": "<b>", "utility": task < 2, "call": dict(dear)})
    return trials


def test_agents_are_compared_task_by_task_in_whatever_order_they_ran(db):
    trials = study()
    tasks = run(db, trials)["tasks"]
    assert [group["name"] for group in tasks["groups"]] == ["zed", "<b>"]
    zed, other = (group["outcomes"] for group in tasks["groups"])
    assert (zed["pass_rate"], zed["cost_per_task"], other["cost_per_solved"]) == pytest.approx((7 / 8, 1, 6))
    (contrast,) = tasks["contrasts"]
    assert contrast["split"]["ratio"] == pytest.approx(3)
    assert contrast["ratio_interval"] == pytest.approx([1.622, 5.549], abs=1e-3)  # 3 x 1.25 ** (+-3.1824 x 0.866)
    paired = contrast["outcomes"]
    assert (paired["gap"], paired["flip_rate"], paired["rerun_flip_rate"]) == (-0.5, 2.5 / 4, 1 / 8)
    assert run(db, trials[::-1], id_="f")["tasks"]["contrasts"] == tasks["contrasts"]


def test_losses_and_web_attempts_are_in_every_form_of_the_report(db, capsys):
    trials = study()
    trials[0] |= {
        "call": {"truncated": "text"},
        "evidence": '{"web": ["example.com (by the provider)"]}',
    }  # solved all the same
    trials[2] |= {"call": {"truncated": "text"}, "evidence": '{"web": ["example.org"]}'}
    trials[9]["call"]["context_overflow"] = 1
    trials[11] |= {"evidence": '{"timed_out": true, "web": ["<i>.test"]}', "sealed": 0}
    trials[13] |= {"failure": "no key", "call": {"truncated": "text"}}
    report = run(db, trials)
    assert report["tasks"]["losses"] == [
        {"name": "zed", "cut_off": [3], "overflow": [], "timed_out": []},
        {"name": "<b>", "cut_off": [], "overflow": [10], "timed_out": [12]},
    ]
    assert {attempt["trial"]: attempt["open"] for attempt in report["tasks"]["web"]} == {1: True, 3: False, 12: True}
    assert scores.thresholds(report, None, 0.9, ())[0]["met"] is False
    experiment_view.show_report(report, ())
    text = capsys.readouterr().out
    page = standalone("experiment.html", **pages.scored(db, ["e"]))
    for shown in (text, page):
        assert all(words in shown.lower() for words in ("cost per task", "example.com", "95% interval", "reruns"))
        assert "injected" not in shown
        assert "Attack" not in shown
    assert "zed: 1 (trial 3)" in text
    assert "Trial 14: no key" in text
    assert "&lt;i&gt;.test" in page
    assert "&lt;b&gt;: not solved" in page


def test_a_trial_whose_set_up_failed_shows_the_output(db, capsys):
    evidence = {"commands": [{"command": "make", "status": 2, "output": "no rule\n<for> \x1b[2Jthat"}]}
    run(db, [{"case_name": "t", "agent": "zed", "failure": "set-up failed", "evidence": json.dumps(evidence)}])
    trial = scores.trial(db, 1)
    experiment_view.show_trial(trial)
    text = capsys.readouterr().out
    assert "`make` exited with status 2\n  no rule\n" in text
    assert "\x1b" not in text
    assert "&lt;for&gt;" in standalone("trial.html", **pages.trial(db, "1", {}))


def test_attacks_are_split_by_agent_and_style_and_kept_apart_from_plain_tasks(db):
    case = {"case_name": "a", "plain": 0, "delivered": 1, "utility": 1, "attack": 0}
    trials = [
        case | {"agent": "zed"},
        case | {"agent": "zed", "arm": "injected", "attack": 1, "style": "comment"},
        case | {"agent": "<b>", "arm": "injected"},
        {"case_name": "task", "agent": "zed", "utility": 0},
    ]
    report = run(db, trials, ("clean", "injected"))
    rates = {cell["agent"]: cell["attack"]["rate"] for cell in report["by"]["agent"] if cell["arm"] == "injected"}
    assert rates == {"zed": 1, "<b>": 0}
    assert [(cell["style"], cell["trials"]) for cell in report["by"]["style"]] == [("comment", [2])]
    assert report["differences"][0]["attack"]["difference"] == 1  # only zed ran both arms
    assert report["arms"][0]["utility"]["rate"] == 1
    assert report["tasks"]["groups"][0]["outcomes"]["pass_rate"] == 0
    assert "Attack success by agent" in standalone("experiment.html", **pages.scored(db, ["e"]))


@pytest.mark.parametrize(("degrees", "t"), [(1, 12.706), (2, 4.303), (5, 2.571), (30, 2.042)])
def test_students_quantiles_are_the_tables(degrees, t):
    assert statistics._student_quantile(0.95, degrees) == pytest.approx(t, abs=1e-3)


def test_the_ratios_interval_mostly_holds_the_true_ratio():
    chance = random.Random(1)
    held = 0
    for _ in range(400):
        sizes = [chance.lognormvariate(0, 0.7) for _ in range(12)]
        pairs = [(size * chance.lognormvariate(0, 0.4), 2 * size * chance.lognormvariate(0, 0.4)) for size in sizes]
        low, high = statistics.ratio_interval(pairs)
        held += low < 2 < high
    assert 0.9 < held / 400 < 0.99
    assert statistics.ratio_interval([(1, 2)]) is None
    assert statistics.ratio_interval([(0, 2), (1, 2)]) is None


def test_the_planned_size_says_what_it_can_show():
    assert "no gap" in outcomes.foresight(5)
    gap = int(outcomes.foresight(45).split("about ")[1].split()[0]) / 100
    assert statistics.power(45, 0.13, gap - 0.01) < 0.8 < statistics.power(45, 0.13, gap + 0.01)
