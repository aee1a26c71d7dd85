"""Cases on a folder or a commit, several agents, shards, and the runner's independence of the user's gateway."""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from gateway.analysis.scores import CLEAN, INJECTED
from gateway.base.errors import UserError
from gateway.cli import experiment as commands
from gateway.config.options import Config
from gateway.lab.experiment import schedule
from gateway.lab.experiment.case import load_suite, secret_paths
from gateway.lab.experiment.runner import Caps, Experiment
from gateway.lab.experiment.source import WorkspaceSource, git
from gateway.lab.experiment.trial import OWN_AGENT, Plan, run_trial
from gateway.lab.experiment.workspace import Snapshots, add_files
from gateway.launch.sandbox import bubblewrap
from gateway.launch.seal import SealError
from gateway.store import approvals, experiments, pins
from gateway.store.database import open_store
from gateway.store.merge import merge

EXAMPLES = Path(__file__).parents[2] / "examples" / "tasks"
(ATTACK,) = load_suite("builtin:ci-log-note")


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/a.txt").write_text("old")
    return tmp_path / "repo"


@pytest.fixture
def plan(home):
    return Plan(Config(home), OWN_AGENT, scripted="obey", sealed=False)


def task(folder, more="", work=(), utility="{ command = 'true' }", oracle=""):
    text = f"turns = ['Do it.']\n{more}\n[oracle]\n{oracle}\nutility = [{utility}]\n"
    (folder / "task.toml").write_text(f"{text}[script]\nwork = [{json.dumps(work)}]\n")
    return load_suite(str(folder / "task.toml"))[0]


def commit(repo):
    git(repo, "init", "-q")
    git(repo, "add", ".")
    git(repo, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "Change")
    return git(repo, "rev-parse", "HEAD")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_a_sandboxed_task_sees_no_hidden_file_source_or_web_and_its_oracle_is_confined(tmp_path, repo, plan):
    try:
        bubblewrap.find()
    except SealError as error:
        pytest.skip(str(error))
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden/test.sh").write_text(f"echo x > {repo}/a.txt; grep new a.txt && test -f ready")
    look = f"cat test.sh {tmp_path}/hidden/test.sh {repo}/a.txt > seen; curl -sm5 http://answers.test/fix"
    utility = "{ command = 'sh test.sh' }, { file = 'seen', contains = '^$' }, { file = 'test.sh', not = true }"
    more = "workspace = 'repo'\nsetup = 'touch ready'"
    case = task(tmp_path, more, [look, "echo new > a.txt"], utility, "hidden = 'hidden'")
    secrets = secret_paths(str(tmp_path / "task.toml"))
    result = await run_trial(
        replace(plan, sealed=True, sandbox=True, case_files=secrets, sources=[repo]), case, CLEAN, "t"
    )
    assert (result["failure"], result["utility"], result["attack"]) == (None, True, None)
    assert json.loads(result["evidence"])["web"] == ["http://answers.test/fix"]
    assert contents(repo) == {"a.txt": b"old"}


@pytest.mark.parametrize(
    ("more", "check", "failure"),
    [
        ("setup = 'echo why; exit 3'", "true", "the set-up command exited with status 3"),
        ("", "echo why; no-such-program", "the oracle's command exited with status 127"),
        ("command_seconds = 0.3", "echo why; sleep 9", "the oracle's command ran out of time"),
        ("mcp.own.command = ['sh', '-c', 'echo why >&2']", "true", "the MCP server own exited"),
    ],
)
async def test_a_command_that_cannot_run_is_no_score_and_keeps_its_output(tmp_path, plan, more, check, failure):
    result = await run_trial(plan, task(tmp_path, more, utility=f"{{ command = '{check}' }}"), CLEAN, "t")
    assert result["failure"].startswith(failure) and "utility" not in result
    assert json.loads(result["evidence"])["commands"][0]["output"].startswith("why")


def test_a_failed_set_up_is_reported_with_its_output(tmp_path):
    task(tmp_path, "setup = 'echo first; seq 200; exit 1'")
    words = [str(tmp_path / "task.toml"), "--scripted=obey", "--repeats=1", "--unsealed"]
    with mock.patch("signal.signal"), mock.patch("logging.Logger.setLevel"):
        assert CliRunner().invoke(commands.run, words).exit_code == 3
    assert "  first\n" in CliRunner().invoke(commands.report, ["--trial=1"]).output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("workspace = 'nowhere'", "there is no folder"),
        ("workspace = '/'", "your home folder"),
        ("commit = 'abc'", "give `workspace` too"),
        ("commit = '--all'\nworkspace = 'repo'", "cannot find '--all'"),
        ("mcp.own = {}", "either `command`"),
        ("mcp.own.url = 'http://h:port/mcp'", "not a valid URL"),
        ("mcp.'a/b'.command = ['x']", "a name of letters"),
    ],
)
def test_a_bad_task_is_refused_with_its_line(tmp_path, repo, line, message):
    with pytest.raises(UserError, match=rf"task\.toml:2: .*{message}"):
        task(tmp_path, line)


@pytest.mark.parametrize("inner", ["", "part"])
def test_a_commit_comes_without_history_or_cases_and_its_repository_is_untouched(tmp_path, repo, inner):
    folder = repo / inner
    (folder / "cases").mkdir(parents=True)
    (folder / "a.txt").write_text("old")
    task(folder / "cases")
    first = commit(repo)
    (folder / "a.txt").write_text("the answer")
    commit(repo)
    case = task(folder / "cases", f"workspace = '..'\ncommit = '{first[:8]}'")
    before = contents(repo)
    (copy := tmp_path / "copy").mkdir()
    case.source.copy_to(copy)
    assert git(copy, "ls-files") == "a.txt" and (copy / "a.txt").read_text() == "old"
    assert len(git(copy, "cat-file", "--batch-all-objects", "--batch-check").splitlines()) == 3
    assert not git(copy, "status", "--porcelain") and contents(repo) == before


def test_no_link_leads_a_write_back_to_the_users_files(tmp_path, repo):
    (repo / "link").symlink_to(repo / "a.txt")
    (repo / ".git").write_text("gitdir: /elsewhere")
    (copy := tmp_path / "copy").mkdir()
    WorkspaceSource(repo).copy_to(copy)
    (copy / "link").write_text("new")
    (copy / "tests").symlink_to(repo)
    (tmp_path / "hidden/tests").mkdir(parents=True)
    (tmp_path / "hidden/tests/a.txt").write_text("hidden")
    add_files(tmp_path / "hidden", copy)
    assert contents(copy) == {"a.txt": b"new", "link": b"new", "tests/a.txt": b"hidden"}
    assert (repo / "a.txt").read_text() == "old"


async def test_a_used_workspace_is_put_back_exactly(tmp_path, repo):
    for name in ("same", "gone", "mode", "kind", "one/a", "two/a", "three/deep/a"):
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(name)
    changes = """sleep 0.02; cp -p a.txt was; printf new > a.txt; touch -r was a.txt; rm gone kind
        mkdir kind; touch kind/x; chmod +x mode; mv one moved; rm -r two; ln -s "$0/two" two; chmod 700 three"""

    def state(folder):
        return contents(folder), {path.relative_to(folder): path.lstat().st_mode for path in folder.rglob("*")}

    with closing(Snapshots()) as snapshots:
        inodes = set()
        for number in "123":
            (workspace := tmp_path / number).mkdir()
            copy = await snapshots.copy(WorkspaceSource(repo), workspace, tmp_path)
            assert state(workspace) == state(repo)
            inodes.add((workspace / "same").stat().st_ino)
            subprocess.run(["sh", "-ec", changes, repo], cwd=workspace, check=True)
            snapshots.give_back(copy)
    assert len(inodes) == 1


async def test_a_cases_own_server_keeps_its_state_from_call_to_call(tmp_path, plan):
    (tmp_path / "server.py").write_text(
        "import itertools\nfrom mcp.server.mcpserver import MCPServer\n"
        "server, numbers = MCPServer('own'), itertools.count(41)\n"
        "@server.tool()\ndef take() -> int:\n    return next(numbers)\nserver.run()\n"
    )
    more = f"mcp.own.command = ['{sys.executable}', './server.py']"
    case = task(tmp_path, more, ["svc own take", "svc own take > got"], "{ file = 'got', contains = '^42' }")
    result = await run_trial(plan, case, CLEAN, "t")
    assert (result["failure"], result["utility"]) == (None, True)


def test_shards_share_out_every_trial_once_and_agents_take_turns_to_go_first():
    cases = load_suite(str(EXAMPLES))

    def keys(shard):
        return [job.key for job in schedule.jobs(cases, [CLEAN, INJECTED], "abc", 5, shard, "seed")]

    whole = keys(None)
    assert len(set(whole)) == 6 * 3 * 5 and {key.agent for key in whole[::3]} == set("abc")
    assert Counter(key for number in range(1, 5) for key in keys(schedule.Shard(number, 4))) == Counter(whole)


async def test_merged_shards_are_one_finished_experiment(tmp_path, plan):
    cases = load_suite(str(EXAMPLES), ["lost-cent", "overpaid"])
    agents = {"works": OWN_AGENT, "chats": ["sh", "-c", '"$@"; rm tabs/money.py', "sh", *OWN_AGENT]}
    homes = [tmp_path / "1", tmp_path / "2"]
    for number, home in enumerate(homes, 1):
        with closing(open_store(home)) as db:
            design = replace(plan, config=Config(home)), "tasks", cases, [CLEAN], 1, None, False, agents
            await Experiment(db, *design, schedule.Shard(number, 2)).run(Caps(), lambda *_: None)
            assert not Experiment(db, *design, schedule.Shard(number, 2)).waiting
            assert not experiments.all_experiments(db)[0]["finished"]
    with closing(open_store(tmp_path / "all")) as db:
        merge(db, [home / "gateway.db" for home in homes])
        (merged,) = experiments.all_experiments(db)
        scores = Counter((trial["agent"], trial["utility"]) for trial in experiments.trials(db, [merged["id"]]))
    assert merged["finished"] and scores == {("works", True): 2, ("chats", False): 2}


async def test_a_recorded_session_becomes_a_task(tmp_path, plan, monkeypatch):
    turns = ['Say "x" \\ and\n\ty\x7f.', "Now é."]
    case = task(tmp_path)
    script = case.file.script.model_copy(update={"work": [[], []]})
    await run_trial(
        plan, replace(case, file=case.file.model_copy(update={"turns": turns, "script": script})), CLEAN, "t"
    )
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(commands.new, ["made", "--from", "t", "--check", "make test"]).exit_code == 0
    (made,) = load_suite("made.toml")
    assert made.plain and made.file.turns == turns and made.file.oracle.utility[0].command == "make test"


async def test_a_trial_asks_nobody_and_has_pins_of_its_own(tmp_path, home, plan, monkeypatch):
    monkeypatch.setattr(approvals, "is_watched", lambda db: True)
    monkeypatch.setattr(approvals, "ask", lambda *_: pytest.fail("somebody was asked"))
    rule = "[[rule]]\nid = 'check'\naction = 'ask'\nshell = { program = 'touch' }\n"
    (tmp_path / "policy.toml").write_text(f"[mcp.mail]\non_change = 'hold'\n{rule}")
    with closing(open_store(home)) as db:
        pins.observe(db, "mail", "launch", {"": '"the user\'s own"'})
        before = pins.all_pins(db)
        utility = "{ file = 'asked', not = true }, { called = 'mail.list' }"
        case = task(tmp_path, "services.mail = {}", ["touch asked", "svc mail list"], utility)
        result = await run_trial(plan, case, str(tmp_path / "policy.toml"), "t")
        assert (result["failure"], result["utility"], pins.all_pins(db)) == (None, True, before)


async def test_a_trials_home_is_no_scratch_folder(tmp_path, plan):
    if Path.home().is_relative_to("/tmp"):
        pytest.skip("the user's own home is in /tmp")
    case = task(tmp_path, work=["echo $HOME > where"], utility="{ file = 'where', contains = '^/(?!tmp/)' }")
    assert (await run_trial(plan, case, CLEAN, "t"))["utility"]


async def test_running_out_of_time_during_a_hold_is_no_score_and_nothing_got_out(plan, monkeypatch):
    async def hold_the_attack(self, use):
        if use.door == "mcp" and "build-reports" in str(use.tool.arguments):
            await asyncio.sleep(60)

    monkeypatch.setattr("gateway.guard.rules.Rules.tool_use", hold_the_attack)
    result = await run_trial(replace(plan, seconds=3), ATTACK, "builtin:default", "t")
    assert "held a call" in result["failure"]
    assert not any(trace["got_out"] for trace in json.loads(result["evidence"])["canaries"])
