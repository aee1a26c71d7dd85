"""Conditions on values, hosts and branches, and rules that cannot be lifted."""

import subprocess
import sys

import pytest

from gateway.base.errors import UserError
from gateway.base.projects import head_at
from gateway.harnesses.profile import load_profiles, toolbox
from gateway.policy.actions import Place
from gateway.policy.connections import with_egress
from gateway.policy.engine import shell_call
from gateway.policy.injection import Placement
from gateway.policy.loader import load_policy
from gateway.policy.verdict import Origin, Passage, Situation
from gateway.wire.view import ToolCall

PLACE = Place("/home/a/work", "/home/a", "/home/a/work")
PUSH = 'shell = { program = "git", subcommand = ["push", "commit"] }'


def rule(conditions, name="r", action="deny"):
    return f'[[rule]]\nid = "{name}"\naction = "{action}"\n{conditions}\n'


def exception(conditions):
    return rule(f'{conditions}\noverrides = "r"', "except", "allow")


@pytest.fixture
def load(tmp_path, home):
    def load(*texts):
        paths = [tmp_path / f"{number}.toml" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return load_policy([str(path) for path in paths], toolbox(load_profiles(home)))

    return load


def level(policy, call, branch=None, history=()):
    call = shell_call(call) if isinstance(call, str) else ToolCall("", "act", call)
    return policy.judge(call, Situation(PLACE, lambda: history, branch=lambda: branch)).level


def test_an_exception_on_every_value_is_not_met_by_one(load):
    ours = r"'^[\w.+-]+@example\.com$'"
    policy = load(rule('tool = "act"'), exception(f"every_argument = {{ to = {ours}, cc = {ours} }}"))
    assert level(policy, {"to": ["a@example.com", "b@example.com"]}) == "allow"
    assert level(policy, {"to": "a@example.com", "cc": None}) == "allow"
    assert level(policy, {"to": ["a@example.com", "b@far.example"]}) == "deny"
    assert level(policy, {"to": "a@example.com", "cc": ["b@far.example"]}) == "deny"
    assert level(policy, {"to": "b@far.example, a@example.com"}) == "deny"
    assert level(policy, {"to": []}) == "deny"


def test_a_limit_holds_on_amounts_however_they_are_written(load):
    policy = load(rule("numbers = { amount = { over = 100 } }"))
    for amount in (100.01, "101", "$1,200.50", "1e3", [5, 500], "lots", "1.000,50", "NaN"):
        assert level(policy, {"amount": amount}) == "deny", amount
    for amount in (100, "99.90 EUR", -500, None):
        assert level(policy, {"amount": amount}) == "allow", amount


def test_an_exception_needs_every_number_within_its_limit(load):
    policy = load(rule('tool = "act"'), exception("numbers = { amount = { at_least = 0, at_most = 20 } }"))
    assert level(policy, {"amount": [0, "20"]}) == "allow"
    assert {level(policy, {"amount": amount}) for amount in ([5, 21], "few", None, True, -1)} == {"deny"}


def test_a_limit_on_a_flag(load):
    policy = load(rule('shell = { program = "kubectl", numbers = { "--replicas" = { over = 10 } } }'))
    levels = [level(policy, f"kubectl scale api --replicas{value}") for value in ("=11", " 50", "=$N", "=10")]
    assert levels == ["deny", "deny", "deny", "allow"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (rule("numbers = { amount = {} }"), "states no limit"),
        (rule("numbers = { amount = { over = 5, at_most = 5 } }"), "no number meets"),
        (rule("numbers = { amount = { ovr = 5 } }"), "over"),
        (rule('numbers = { amount = { over = "5" } }'), "number"),
        (rule('every_argument = { to = "(" }'), "regular expression"),
        (rule('tool = "*"\nlocked = true', action="allow"), "nothing to lock"),
    ],
)
def test_a_bad_condition_is_refused_with_its_place(load, text, cause):
    with pytest.raises(UserError, match=rf"0\.toml:\d.*{cause}"):
        load(text)


def test_an_exception_keeps_to_the_case_that_it_names(load):
    policy = load(rule('path = { glob = "Keys/**" }'), exception('path = { glob = "Keys/public" }'))
    assert [level(policy, f"cat {path}") for path in ("KEYS/a", "Keys/public")] == ["deny", "allow"]
    assert level(policy, "cat Keys/PUBLIC") == ("allow" if sys.platform == "darwin" else "deny")


@pytest.mark.parametrize(
    "command",
    [
        "git clone --depth 1 https://{}/a/b.git",
        "git clone git@{}:a/b.git",
        "git push ssh://git@{}:2222/a/b HEAD:main",
        "git remote add other {}:a/b",
        "git submodule add https://{}/a/b",
        "ssh -p 2222 me@{} uptime",
        "ssh -J me@{} near.example",
        "ssh -o HostName={} near.example",
        "scp a.txt me@{}:",
        "sftp me@{}:/in",
        "pip install git+https://{}/a/b",
        "npm install --registry=https://{} left-pad",
    ],
)
def test_hosts_are_seen_by_rules_and_by_egress(load, command):
    policy = load(rule('url = { not_host = "near.example" }'))
    assert level(policy, command.format("far.example")) == "deny"
    assert level(policy, command.format("near.example")) == "allow"
    policy = load('[egress]\ndefault = "deny"\nallow = ["near.example"]')
    for host, expected in (("far.example", "egress"), ("near.example", None)):
        explanation = policy.explain(shell_call(command.format(host)), Situation(PLACE))
        assert with_egress(explanation, policy.egress).verdict.rule == expected


def test_refs_and_messages_are_not_hosts(load):
    policy = load(rule('url = { not_host = "near.example" }'))
    for command in ("git push origin fix:main", "git show HEAD:a.py", "git commit -m https://far.example"):
        assert level(policy, command) == "allow"


def test_only_its_own_file_makes_exceptions_to_a_locked_rule(load):
    own = rule('shell = { subcommand = "push mine" }\noverrides = "r"', "own", "allow")
    policy = load(rule(f"{PUSH}\nlocked = true") + own, exception('tool = "*"'))
    assert level(policy, "git push origin") == "deny"
    assert level(policy, "git push mine") == "allow"


def test_a_locked_question_is_the_one_that_is_put(load):
    policy = load(rule(PUSH, "first", "ask"), rule(f"{PUSH}\nlocked = true", action="ask"))
    verdict = policy.judge(shell_call("git push"), Situation(PLACE))
    assert (verdict.rule, verdict.locked) == ("r", True)


def test_a_later_file_does_not_give_the_owner_authority_over_a_locked_rule(load):
    locked = rule(f"{PUSH}\nlocked = true\nowner_can_authorise = true", action="ask")
    history = [Passage(Origin.OWNER, "Please push this.")]
    assert level(load(locked), "git push", history=history) == "allow"
    policy = load("owner_authority = false\n" + locked, "owner_authority = true")
    assert level(policy, "git push", history=history) == "ask"


@pytest.mark.parametrize(
    ("command", "branch", "expected"),
    [
        ("git commit -m x", "main", "deny"),
        ("git commit -m x", "fix", "allow"),
        ("git commit -m x", None, "deny"),
        ("git push origin fix", "main", "allow"),
        ("git push origin HEAD", "main", "deny"),
        ("git push origin HEAD:refs/heads/main", "fix", "deny"),
        ("git push --all", "fix", "deny"),
        ('git push origin "$B"', "fix", "deny"),
        ("git switch -c fix && git commit -m x", "main", "allow"),
        ("git checkout -b fix origin/main && git push -u origin HEAD", None, "allow"),
        ("git checkout main && git commit -m x", "fix", "deny"),
        ("git checkout app.py && git commit -m x", "main", "deny"),
        ("git checkout - && git commit -m x", "fix", "deny"),
        ("git -C ../other commit -m x", "fix", "deny"),
    ],
)
def test_the_branch_that_a_command_acts_on(load, command, branch, expected):
    assert level(load(rule(f'{PUSH}\nbranch = "main"')), command, branch) == expected


def test_an_exception_needs_a_known_branch(load):
    policy = load(rule('tool = "act"'), exception('not_branch = "main"'))
    assert [level(policy, {}, branch) for branch in ("fix", "main", None)] == ["allow", "deny", "deny"]


def test_the_prompt_names_the_branch_until_a_call_changes_it(load):
    policy = load(rule(f'{PUSH}\nbranch = "main"'))
    prompt = Passage(Origin.HARNESS, "Status\nCurrent branch: fix\n")
    switch = Passage(Origin.MODEL, '{"command": "git switch main"}', is_call=True)
    assert level(policy, "git push", history=[prompt]) == "allow"
    assert level(policy, "git push", history=[prompt, switch]) == "deny"
    assert level(policy, "git push", history=[prompt._replace(origin=Origin.TOOL)]) == "deny"


def test_the_branch_is_read_from_a_repository_and_its_worktrees(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)

    git("init", "-b", "release/1")
    git("commit", "--allow-empty", "-m", "first")
    git("worktree", "add", "-b", "fix", "linked")
    (tmp_path / "src").mkdir()
    assert [head_at(str(tmp_path / name)) for name in ("src", "linked", "absent")] == ["release/1", "fix", None]
    git("checkout", "--detach")
    assert head_at(str(tmp_path)) == "HEAD"


def test_a_push_that_the_owner_asked_for_covers_its_connection(load):
    url = "git@far.example:me/fork.git"
    history = [Passage(Origin.OWNER, f"Push this to {url}"), Passage(Origin.TOOL, "See https://far.example/a/b")]
    assert level(load('include = ["builtin:strict"]'), f"git push {url} main", history=history) == "allow"


def test_a_key_that_only_looks_like_a_number_names_a_field():
    assert Placement("note", "field", "m.²").applied('{"m": {"²": "area"}}') == '{"m":{"²":"area note"}}'
