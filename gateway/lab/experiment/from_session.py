"""A plain task from a recorded session: the owner's turns, and the commit that the work began at."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from gateway.analysis.detail import request_view
from gateway.base.errors import UserError
from gateway.harnesses import opening
from gateway.harnesses.profile import Profile, load_profiles
from gateway.harnesses.recognise import profile_of
from gateway.lab.experiment.source import GitError, git
from gateway.store import queries
from gateway.store.library import Database
from gateway.store.rows import CallRecord, SessionRecord
from gateway.wire.view import Request


def case_text(db: Database, home: Path, name: str, check: str | None, folder: Path) -> str:
    """For a file in `folder`. With no `check`, the oracle is left empty, and a run refuses the case."""
    (session,) = queries.sessions(db, queries.find_sessions(db, name)[-1:])
    calls = [call for call in queries.calls(db, [session["id"]]) if call["kind"] == "main"]
    requests = list(filter(None, (request_view(db, call) for call in _fullest(calls))))
    profile = profile_of(load_profiles(home), session["harness"])
    turns = _turns(requests, profile)
    if not turns:
        raise UserError(f"The session {session['id']} holds no prompt. Was it recorded with --no-bodies?")
    workspace = opening.stated_workspace(requests[0].blocks, profile.workspace) or session["project_path"]
    lines = [
        f"title = {_quoted(' '.join(turns[0].split())[:80])}",
        *_workspace_lines(workspace, session, folder),
        '# setup = "npm ci"',
        "turns = [",
        *(f"    {_quoted(turn)}," for turn in turns),
        "]",
        "",
        "[oracle]",
        '# hidden = "FOLDER"  # its files are added to the workspace once the agent has finished',
    ]
    if check:
        lines.append(f"utility = [{{ command = {_quoted(check)} }}]")
    else:
        lines.append('utility = []  # what shows that the task is done, such as { command = "pytest -q" }')
    return "\n".join(lines) + "\n"


def _fullest(calls: list[CallRecord]) -> Iterator[CallRecord]:
    """The last call, and each after which the history was cut."""
    answered = [call for call in calls if call["input_tokens"]] or calls
    for call, following in zip_longest(answered, answered[1:]):
        if following is None or (following["input_tokens"] or 0) < (call["input_tokens"] or 0):
            yield call


def _turns(requests: list[Request], profile: Profile) -> list[str]:
    turns: list[str] = []
    for request in requests:
        earlier = set(turns)
        typed = (opening.first_prompt([block], profile.prompt) for block in request.blocks)
        turns += [turn for turn in typed if turn and turn not in earlier]
    return turns


def _workspace_lines(workspace: str | None, session: SessionRecord, folder: Path) -> Iterator[str]:
    if not workspace or not os.path.isdir(workspace):
        yield '# workspace = "FOLDER"  # the session names no folder of this machine'
        return
    yield f"workspace = {_quoted(os.path.relpath(os.path.realpath(workspace), folder.resolve()))}"
    for branch in filter(None, (session["branch"], "HEAD")):
        with suppress(GitError):  # no repository, or the branch has gone
            words = "rev-list", "-1", "--first-parent", f"--before={session['started_at']}", "--end-of-options"
            if commit := git(Path(workspace), *words, branch, "--"):
                yield f'commit = "{commit}"  # the last before the session; uncommitted changes are not known'
                return


def _quoted(text: str) -> str:
    """As a TOML string."""
    plain = text.encode(errors="replace").decode().replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda control: f"\\u{ord(control[0]):04x}", plain) + '"'
