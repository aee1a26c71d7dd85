"""What git deletes, discards and contacts, and on which branch."""

import re
from itertools import pairwise

from gateway.policy.actions import CURRENT_BRANCH, UNRESOLVED, Run
from gateway.policy.globs import is_all_of
from gateway.policy.shell.call import ProgramCall
from gateway.policy.shell.network import repository_url
from gateway.policy.shell.state import Value

_CONTACTS = {"clone", "fetch", "pull", "push", "ls-remote", "remote", "submodule", "subtree", "archive", "send-pack"}
_NARROWS_A_LIST = ("--diff-filter", "-d", "--deleted", "-u", "--unmerged", "-i", "--ignored", "-G", "-S")
_CUTS_COLUMNS = {"awk", "cut", "sed"}
_CREATES = re.compile(r"-[qf]?[bBcC]|--orphan|--create|--force-create")
_FILE_NAME = re.compile(r".*(?:\.[A-Za-z]\w*|[/*.])|\..*")


def read(call: ProgramCall) -> Value | None:
    if not call.words:
        return None
    verb = call.words[0]
    if verb in _CONTACTS:
        _contact(call)
    if verb == "push":
        call.branches = _pushed_branches(call)
    if verb in ("checkout", "switch", "branch"):
        _change_branch(call)
    if not _is_in_workspace(call):
        call.branches = tuple(branch or UNRESOLVED for branch in call.branches or (CURRENT_BRANCH,))
    if verb in ("checkout", "restore"):
        call.all_files = any(_means_everything(call, word) for word in _paths(call))
    if verb == "stash" and call.words[1:] in (["drop"], ["drop", "stash@{0}"]):
        call.all_files = _has_just_stashed_everything(call)
    if verb == "apply" and call.stdin and "git" in call.stdin.programs:
        call.all_files = _earlier(call)[-1:] in ([("diff",)], [("diff", "HEAD")])
    if verb == "rm" and not call.has("--cached", "-n", "--dry-run"):
        _remove(call)
    if verb == "ls-files" or call.has("--name-only"):
        return _listing(call)
    return None


def _is_in_workspace(call: ProgramCall) -> bool:
    folder = call.child("-C").cwd
    is_elsewhere = call.scope.remote or call.has("--git-dir") or UNRESOLVED in folder
    return not is_elsewhere and f"{folder}/".startswith(call.reader.place.workspace + "/")


def _paths(call: ProgramCall) -> list[Value]:
    listings = [call.read(path.text) for path in call.values("--pathspec-from-file")]
    return call.operands[1:] + [listing.saying(listing.text.strip()) for listing in listings]


def _means_everything(call: ProgramCall, word: Value) -> bool:
    if word.text == UNRESOLVED:  # as in `git status -s | cut -c4-`
        is_path = call.words[0] == "restore" or any(argument.text == "--" for argument in call.args)
        is_listing = "git" in word.programs and not _CUTS_COLUMNS.isdisjoint(word.programs)
        return is_path and is_listing and "grep" not in word.programs
    if word.text.startswith((":!", ":^", ":(exclude)")):  # everything else, if no path is named beside it
        return all(text.startswith(":") or text == "HEAD" for text in call.words[1:])
    if word.text.rstrip("*.") in (":", ":/", ":(top)"):
        return True
    scope = call.child("-C")
    path = call.reader.path(word.text, scope)
    folders = (scope.cwd, call.reader.place.workspace)
    return bool(word.text) and any(path == folder or is_all_of(path, folder) for folder in folders)


def _earlier(call: ProgramCall) -> list[tuple[str, ...]]:
    """The words of each git command that came before this one."""
    return [run.subcommand for run in call.reader.actions if isinstance(run, Run) and run.program == "git"]


def _has_just_stashed_everything(call: ProgramCall) -> bool:
    stashes = [words[1:] for words in _earlier(call) if words[:1] == ("stash",)]
    changes = [words for words in stashes if words[:1] not in (("list",), ("show",))]
    return bool(changes) and (changes[-1] in ((), ("push",), ("push", ".")) or changes[-1][0] == "save")


def _remove(call: ProgramCall) -> None:
    scope = call.child("-C")
    for word in call.operands[1:]:
        path = word.text
        if path.startswith(":/"):
            path = f"{call.reader.place.workspace}/{path[2:]}"
        if call.reader.path(path, scope) in (scope.cwd, call.reader.place.workspace):
            path += "/*"  # the repository itself stays
        call.reader.touch("delete", path, scope, recursive=call.has("-r") and not path.startswith(UNRESOLVED))


def _listing(call: ProgramCall) -> Value:
    paths = [word for word in call.words[1:] if word not in ("HEAD", ".")]
    if paths or call.has(*_NARROWS_A_LIST) or call.words[0] not in ("ls-files", "diff", "ls-tree"):
        return Value("./" + UNRESOLVED)
    return Value("./*")


def _contact(call: ProgramCall) -> None:
    is_push = not {"push", "send-pack"}.isdisjoint(call.words[:2])
    named = call.operands[1:2] if call.words[0] in ("push", "fetch", "pull") else call.operands[1:]
    for word in named + call.values("--repo", "--remote"):
        if url := repository_url(word.text):
            call.reader.connect(url, "POST" if is_push else "GET")


def _pushed_branches(call: ProgramCall) -> tuple[str, ...]:
    if call.has("--all", "--mirror", "--branches"):
        return (UNRESOLVED,)
    current = call.reader.branch
    names = [word.lstrip("+").rpartition(":")[2].removeprefix("refs/heads/") for word in call.words[2:]]
    branches = tuple(current if name in ("HEAD", "@") else name or UNRESOLVED for name in names)
    return branches or call.branches


def _change_branch(call: ProgramCall) -> None:
    if not _is_in_workspace(call):
        return
    verb, *names = call.words
    own = [word.text for word in call.args[call.args.index(call.operands[0]) :]]
    created = [name for flag, name in pairwise(own) if _CREATES.fullmatch(flag)]
    if verb == "branch":
        if call.has("-m", "-M", "--move") and len(names) + len(call.values("-m")) == 1:
            call.reader.branch = call.last("-m") or names[0]
    elif created:
        call.reader.branch = created[-1]
    elif len(names) == 1 and not any(argument.text == "--" for argument in call.args):
        if verb == "checkout" and _FILE_NAME.fullmatch(names[0]):
            return
        name = names[0].partition("/")[2] if call.has("-t", "--track") else names[0]
        call.reader.branch = UNRESOLVED if name == "-" or "@{" in name else name
