import pytest

from gateway.harnesses.profile import load_profiles
from gateway.harnesses.recognise import identify
from gateway.wire.view import Block, Request

ASIDE = [("user", "<system-reminder>This is a side question from the user."), ("user", "why?")]


@pytest.mark.parametrize(("later", "purpose"), [([], "question"), ([("assistant", "So."), ("user", "go on")], None)])
def test_a_side_question_is_known_by_the_note_before_it(later, purpose):
    blocks = [Block(kind, (), text) for kind, text in [("tool", "Bash"), *ASIDE, *later]]
    assert identify(load_profiles()["claude-code"], {}, Request({}, blocks=blocks)).purpose == purpose
