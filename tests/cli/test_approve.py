from contextlib import closing

import pytest

from gateway.store import approvals
from gateway.store.database import open_store
from tests.support import cli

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
        done = cli("approve", "--watch", input=typed + "\n")
        assert "Allow?" in done.stdout and approvals.answer_of(db, id_) == answer
