"""The places that every sandbox treats specially. A harness's own are in its profile."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gateway.launch.sandbox.layout import real

PRIVATE = ("/tmp", "/var/tmp", "/run", "/var/run")
CACHES = (
    "~/.cache", "~/.npm", "~/.cargo/registry", "~/.cargo/git", "~/go/pkg", "~/.m2/repository", "~/.gradle/caches",
    "~/.bun/install/cache", "~/.local/share/pnpm/store", "~/.nuget/packages",
)  # fmt: skip
CREDENTIALS = (
    "~/.ssh", "~/.gnupg", "~/.aws", "~/.azure", "~/.oci", "~/.kube", "~/.docker", "~/.password-store", "~/.pki",
    "~/.netrc", "~/.npmrc", "~/.pypirc", "~/.pgpass", "~/.my.cnf", "~/.git-credentials", "~/.vault-token", "~/.s3cfg",
    "~/.boto", "~/.env", "~/.Xauthority", "~/.*_history", "~/.*/credentials*", "~/.config/*/credentials*",
    "~/.config/gcloud", "~/.config/gh", "~/.config/glab-cli", "~/.config/rclone", "~/.config/sops", "~/.config/doctl",
    "~/.config/op", "~/.config/github-copilot", "~/.config/solana", "~/.config/containers/auth.json",
    "~/.m2/settings.xml", "~/.gradle/gradle.properties", "~/.cache/huggingface/*token*", "~/.cache/git/credential",
    "~/.local/share/keyrings", "~/.local/share/kwalletd", "~/.local/share/fish/fish_history", "~/.mozilla",
    "~/.thunderbird", "~/.config/google-chrome*", "~/.config/chromium", "~/.config/BraveSoftware",
    "~/.config/microsoft-edge*", "/etc/shadow*", "/etc/gshadow*", "/etc/ssh/*_key", "/etc/ssl/private",
)  # fmt: skip
NOT_CREDENTIALS = ("~/.ssh/known_hosts", "~/.ssh/config", "~/.ssh/*.pub", "~/.aws/config")
RUN_LATER = (".envrc", ".husky", ".githooks", ".vscode/tasks.json", ".vscode/settings.json", "~/.cache/pre-commit")
_IN_A_GIT_FOLDER = ("hooks", "config", "config.worktree", "commondir")
_HOOKS_PATH = re.compile(r'^\s*hookspath\s*=\s*"?([^"\n]*[^"\s])', re.IGNORECASE | re.MULTILINE)


def expand(patterns: Iterable[str], workspace: Path, home: Path) -> Iterator[Path]:
    """The paths that globs match now. One without a wildcard is given whether or not it exists."""
    for pattern in patterns:
        root = workspace
        if pattern == "~" or pattern.startswith("~/"):
            root = home
            pattern = pattern[2:]
        if os.path.lexists(root / pattern) or not re.search(r"[*?[]", pattern):
            yield root / pattern
        else:
            yield from (root / name for name in glob.glob(pattern, root_dir=root, recursive=True, include_hidden=True))


def sockets() -> Iterator[Path]:
    """The Unix sockets that programs have open. A read-only mount does not stop a connection to one."""
    lines = os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines()
    for name in {line[line.index(" /") + 1 :] for line in lines if " /" in line}:
        with suppress(OSError):
            if stat.S_ISSOCK(os.stat(name).st_mode):
                yield Path(name)


def shared_git_folder(workspace: Path) -> Path | None:
    """Where a linked work tree commits to. That folder must name the work tree in turn, as an agent can write .git."""
    own = real(workspace / _text(workspace / ".git").removeprefix("gitdir: "))
    shared = own.parent.parent
    if own.is_relative_to(workspace) or own.parent.name != "worktrees" or not os.path.isfile(shared / "HEAD"):
        return None
    if real(own / _text(own / "gitdir")) == workspace / ".git":
        return shared
    return None


def git_controls(workspace: Path) -> Iterator[Path]:
    """What tells git to run a program: in the workspace's repository, its submodules, and those one folder down."""
    for entry in (workspace / ".git", *expand(["*/.git"], workspace, workspace)):
        folder = entry
        if os.path.isfile(entry):
            yield entry
            folder = shared_git_folder(entry.parent) or entry
        heads = expand(["modules/*/HEAD", "modules/*/*/HEAD", "worktrees/*/HEAD"], folder, folder)
        for git_folder in (folder, *(head.parent for head in heads)):
            yield from (git_folder / name for name in _IN_A_GIT_FOLDER)
        yield from (hook for hook in expand(["hooks/*"], folder, folder) if os.path.islink(hook))
        yield from (entry.parent / os.path.expanduser(path) for path in _HOOKS_PATH.findall(_text(folder / "config")))


def _text(file: Path) -> str:
    if os.path.isfile(file):
        with suppress(OSError):
            return os.fsdecode(file.read_bytes()).replace("\0", "").strip()
    return ""
