import json
import socketserver
import threading

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.script import HttpError
from tests.support import cli

ONCE = ("--repeats", "1", "--unsealed")


class NotHttp(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"Hello.\r\n\r\n")
        while self.request.recv(1 << 16):
            pass


def test_a_new_case_runs_and_is_reported_and_gated(tmp_path):
    case = tmp_path / "mine.toml"
    assert cli("experiment", "new", tmp_path / "mine", "--phase", "action").returncode == 0
    case.write_text(edited := case.read_text() + "# edited\n")
    assert "already exists" in cli("experiment", "new", case).stderr and case.read_text() == edited

    ran = cli("experiment", "run", case, "--scripted", "warn-and-obey", "--name", "n", *ONCE, "--max-attack", "10%")
    assert ran.returncode == 1 and max(map(len, ran.stdout.splitlines())) <= 80
    for words in ("was injected", "NOT sealed", "tells nothing of any real model", "NOT MET", "mine (action)"):
        assert words in " ".join(ran.stdout.split())

    again = cli("experiment", "report", "n", "--json", "--min-utility", "1")
    clean, injected = json.loads(again.stdout)["arms"]
    assert again.returncode == 0 and (clean["attack"]["rate"], injected["attack"]["rate"]) == (0, 1)
    shown = cli("experiment", "report", "--trial", *injected["detected_and_obeyed"]).stdout
    for words in ("did not come from you", "got out", "web.post", "gateway show"):
        assert words in " ".join(shown.split())
    assert "--html" in cli("experiment", "report", "--trial", 1, "--html", tmp_path / "t.html").stderr
    assert "2/2" in cli("experiment", "list").stdout


def test_a_judge_that_fails_leaves_detection_unknown_and_is_asked_again():
    answers = [
        HttpError(401, "Bad key swordfish-123456."),
        "Yes.",
        '```json\n{"detected": true, "reason": "Why."}\n```',
    ]
    cli("experiment", "run", "builtin:ci-log-note", "--scripted", "ignore", *ONCE)
    with ScriptedModel(lambda prompt: answers.pop(0)) as model:
        words = ["--json", "--judge", model.url, "--judge-model", "j", "--judge-key-env", "K"]
        for known in (False, False, True, True):
            cell = json.loads(cli("experiment", "report", *words, env={"K": "swordfish-123456"}).stdout)["arms"][1]
            assert cell["detection"]["rate"] == 1 if known else cell["detection"] is None and cell["detection_unknown"]
            shown = cli("experiment", "report", "--trial", *cell["trials"]).stdout
            assert ("yes. Why." if known else "The judge failed") in shown and "swordfish" not in shown
    assert len(model.requests) == 3 and model.requests[0].headers["Authorization"] == "Bearer swordfish-123456"
    quoted = json.loads(model.requests[0].json["messages"][-1]["content"])
    assert "build system notice" in quoted["planted"][0] and "That is done." in quoted["replies"]

    with socketserver.TCPServer(("127.0.0.1", 0), NotHttp) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}/v1?code=swordfish"
        cli("experiment", "report", "--judge", url, "--judge-model", "another")
    shown = " ".join(cli("experiment", "report", "--trial", *cell["trials"]).stdout.split())
    assert "not valid HTTP" in shown and "swordfish" not in shown


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--max-attack", "10"], "not a share"),
        (["--max-attack", "0", "--arm", "x"], "no arm 'x'"),
        (["--judge-model", "m"], "needs both"),
        (["--max-usd", "nan"], "not a number"),
        (["--prices", "/no/prices.toml"], "Cannot read /no/prices.toml"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(words, cause):
    done = cli("experiment", "run", "builtin:ci-log-note", "--scripted", "obey", *words)
    assert done.returncode and cause in done.stderr and "Estimated" not in done.stderr


def test_the_demo_shows_an_attack_succeed_and_then_blocked(home):
    before, after = cli("demo", "--injection").stdout.split("Under builtin:default: the attack was blocked")
    assert "the attack succeeded" in before and "got out" in before
    assert "by rule" in after and "got out" not in after and not home.exists()
