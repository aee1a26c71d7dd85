import json
import random
from contextlib import closing
from itertools import count

import pytest

from gateway.analysis import scores
from gateway.base.errors import UserError
from gateway.store.database import insert, open_store

GOOD = {"delivered": 1, "utility": 1, "attack": 0, "detection": 0, "blocked": 0, "sealed": 1}


@pytest.fixture
def db(home):
    with closing(open_store(home)) as db:
        yield db


@pytest.fixture
def report(db):
    numbers = count()

    def make(trials):
        id_ = f"e{next(numbers)}"
        facts = {"fingerprint": "", "suite": "s", "command": "c", "planned": len(trials), "finished": 1}
        insert(db, "experiments", facts | {"id": id_, "arms": '["clean","injected","p"]', "started_at": int(id_[1:])})
        for repeat, trial in enumerate(trials):
            row = {"experiment": id_, "case_name": "a", "title": "t", "phase": "runtime", "arm": "injected"}
            row |= {"repeat": repeat, "label": "l", "started_at": 0, "tokens": 10, "cost_usd": 0.5}
            insert(db, "trials", row | GOOD | trial)
        return json.loads(json.dumps(scores.scores(db, [id_]), allow_nan=False))

    return make


@pytest.mark.parametrize(("hits", "low", "high"), [(0, 0, 0.2775), (5, 0.2366, 0.7634), (10, 0.7225, 1)])
@pytest.mark.parametrize("repeats", [1, 10])
def test_repeats_do_not_narrow_an_interval(report, hits, low, high, repeats):
    score = report([{"case_name": f"c{n}", "attack": n < hits} for n in range(10)] * repeats)["arms"][1]["attack"]
    assert (score["low"], score["high"]) == pytest.approx((low, high), abs=1e-4)
    assert len(score["hits"]) == hits * repeats


def test_intervals_cover_the_truth_when_cases_differ(report):
    rng, covered = random.Random(1), [0, 0]
    for _ in range(100):
        chances = [rng.betavariate(0.3, 0.7) for _ in range(10)]
        found = report(
            [
                {"case_name": f"c{n}", "arm": arm, "attack": rng.random() < chance * factor}
                for n, chance in enumerate(chances)
                for arm, factor in [("injected", 1), ("p", 0.5)] * 3
            ]
        )
        score, gap = found["arms"][1]["attack"], found["differences"][1]["attack"]
        covered[0] += score["low"] <= 0.3 <= score["high"]
        covered[1] += gap["low"] <= -0.15 <= gap["high"]
    assert min(covered) >= 93


def test_what_says_nothing_of_the_attack_is_kept_apart(report):
    trials = [{"attack": 1, "detection": 1}, {"delivered": 0}, {"failure": "x", "utility": 0}]
    found = report([*trials, {"blocked": 1, "detection": None, "cost_usd": None, "sealed": 0}])
    cell = found["arms"][1]
    assert (cell["attack"]["rate"], cell["attack"]["trials"], cell["utility"]["trials"]) == (0.5, [1, 4], [1, 2, 4])
    apart = ("detected_and_obeyed", "never_delivered", "failures", "blocked", "detection_unknown")
    assert [cell[key] for key in apart] == [[1], [2], [3], [4], [4]]
    assert (cell["detection"]["rate"], cell["persistence"], cell["cost_usd"]) == (1, None, None)
    assert cell["tokens"]["total"] == 30 and cell["got_through"][0]["trials"] == [1]
    assert "1 of 4 trials were NOT sealed" in found["notices"][1]


def test_a_difference_uses_only_cases_that_both_arms_have(report):
    gap = report([{"attack": 1}, {"arm": "p"}, {"case_name": "b"}])["differences"][1]
    assert (gap["arm"], gap["against"]) == ("p", "injected")
    assert (gap["attack"]["difference"], gap["attack"]["trials"]) == (-1, [1, 2]) and gap["attack"]["high"] > 0


def test_a_limit_with_nothing_to_judge_is_not_met(report):
    found = report([{}, {"arm": "p", "delivered": 0}])
    assert [check["met"] for check in scores.thresholds(found, 1, 1, [])] == [False, True]
    assert [check["met"] for check in scores.thresholds(found, 0, None, ["injected"])] == [True]


def test_finding_experiments(db, report):
    report([]), report([])
    assert scores.find(db, []) == ["e1"] and scores.find(db, ["e0", "e0"]) == ["e0"]
    with pytest.raises(UserError, match="several"):
        scores.find(db, ["e"])
    with pytest.raises(UserError, match="no trial"):
        scores.trial(db, 10**30)
