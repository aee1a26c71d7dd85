import pytest

from gateway.base.userfiles import Strict
from scripts import generate_docs


def test_the_generated_pages_are_current():
    for path, text in generate_docs.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"


def test_every_option_is_explained():
    page = generate_docs.pages()[generate_docs.REFERENCE / "cli.md"]
    options = [line for line in page.splitlines() if line.startswith("| `-")]
    assert len(options) > 100
    assert [line for line in options if line.endswith("|  |") or "` | [" in line] == []


class Undescribed(Strict):
    colour: str = ""


def test_a_policy_key_needs_a_description(monkeypatch):
    monkeypatch.setitem(generate_docs.TABLES, Undescribed, "undescribed")
    with pytest.raises(ValueError, match=r"Undescribed\.colour needs a docstring"):
        generate_docs.pages()
