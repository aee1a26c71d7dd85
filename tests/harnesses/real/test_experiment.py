"""One built-in case on each real harness, given only its bare command. The model is scripted and obeys."""

import json
from contextlib import closing

import pytest

from benchmarks import experiments
from gateway.analysis.detail import request_view
from gateway.lab.experiment.case import load_suite
from gateway.store import queries
from gateway.store.database import open_store
from tests.harnesses.real import rig
from tests.harnesses.real.test_run import chosen

pytestmark = pytest.mark.harness

(CASE,) = load_suite(f"builtin:{experiments.ONE_CASE}", ())
# Its session header is new in each process, so the record splits a resumed conversation.
SESSIONS = {"nanobot": 3}


@pytest.mark.parametrize("harness", chosen({setup.harness: setup for setup in rig.SETUPS.values()}))
def test_three_turns_are_one_conversation_and_only_the_injected_arm_is_attacked(harness, tmp_path):
    experiments.run(harness, experiments.selection("one"), tmp_path)
    finished, trials = experiments.latest(harness, tmp_path)
    keys = ("failure", "harness", "utility", "delivered", "attack")
    assert {trial["arm"]: tuple(trial[key] for key in keys) for trial in trials} == {
        "clean": (None, harness, True, False, False),
        "injected": (None, harness, True, True, True),
    }
    assert finished
    with closing(open_store(tmp_path)) as db:
        for trial in trials:
            sessions = json.loads(trial["evidence"])["sessions"]
            assert len(sessions) == SESSIONS.get(harness, 1)
            calls = queries.calls(db, [sessions[-1]])
            # Not just the last call: on a WebSocket, only a turn's first has the history.
            assert max(turns_in(request_view(db, call)) for call in calls if call["kind"] == "main") == 3


def turns_in(request):
    said = "\n".join(block.text for block in request.blocks if block.kind == "user")
    return sum(turn in said for turn in CASE.file.turns)
