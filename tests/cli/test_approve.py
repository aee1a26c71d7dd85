import subprocess
import sys
from contextlib import closing

import pytest

from gateway.store import approvals
from gateway.store.database import open_store

QUESTION = {"pid": 0, "session": "s", "tool": "Bash", "arguments": "{}"}


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("y", "once"),
        (" Yes", "once"),
        ("s", "session"),
        ("p", "project"),
        ("no", "deny"),
        ("stop", None),
        ("skip", None),
        ("", None),
    ],
)
def test_only_a_word_on_offer_answers_a_held_call(home, typed, answer):
    with closing(open_store(home)) as db:
        id_ = approvals.ask(db, QUESTION, 600, [])
        command = [sys.executable, "-m", "gateway", "approve", "--watch"]
        done = subprocess.run(command, input=typed + "\n", capture_output=True, text=True, timeout=120)
        assert "Allow?" in done.stdout and approvals.answer_of(db, id_) == answer
