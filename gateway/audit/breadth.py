"""What a rule that allows every command with a given start really allows."""

import re
from fnmatch import fnmatchcase

from gateway.audit.runners import program
from gateway.policy.actions import Run
from gateway.policy.examples import PLACE
from gateway.policy.shell import shell_actions

PROBE = "any-program"
# Tried against patterns that do not spell out a program's name.
SAMPLES = ("bash", "sh", "zsh", "python", "python3", "node", "perl", "ruby", "php", "sudo", "env", "xargs")
SAMPLES_THAT_FETCH = ("npx", "uvx", "uv", "bun", "deno", "docker", "curl", "wget")

_INTERPRETER = re.compile(
    r"(?:ba|z|da|k|a|c|tc|fi)?sh|nu|pwsh|powershell|cmd|eval|source|\.|(?:i?python|pypy|ruby|perl|php|lua)[\d.]*|py"
    r"|node|nodejs|tsx|ts-node|bun|deno|luajit|rscript|julia|osascript|tclsh|expect|groovy|elixir|[gm]?awk|su"
)
_RUNS_NOTHING = {"--version", "-V", "--help", "--check", "--test"}
_ONLY_CHECKS = re.compile(r"\w*sh -n|php -l|(?:ruby|perl|node) -[cv]")
_RUNS_CODE = {"deno": ("run", "eval", "x"), "bun": ("x",), "cmd": ("/c", "/k")}
_SUBCOMMANDS = ("run", "exec", "x", "dlx")
_HOST = re.compile(r"://[^\s*]|localhost|\w\.\w")


def allowed_by(pattern: str) -> str | None:
    """In words, where it is far more than one task. The policy's reader tells which programs start others."""
    start, star, _ = pattern.partition("*")
    if not start.strip(": "):
        return "any shell command"
    ends_in_first_word = star and not re.search(r"[\s:]", start)
    if ends_in_first_word and not start.startswith("."):
        folder, _, name = start.rpartition("/")
        if not folder or folder.endswith("/bin"):
            for sample in (*SAMPLES, *SAMPLES_THAT_FETCH):
                if fnmatchcase(sample, f"{name}*"):
                    return _allowed_after(sample)
    return _allowed_after(start.rstrip(": '\""))


def _allowed_after(start: str) -> str | None:
    first, *rest = start.split() or [""]
    if _runs_any_code(program(first), rest):
        return f"any code, through {program(first)},"
    for run in _runs(start, ""):
        if run.program == PROBE:
            return "any shell command, through a program that starts others,"
        if PROBE not in run.args:
            continue
        given = list(run.args[: run.args.index(PROBE)])
        if run.program in ("curl", "wget") and not _HOST.search(" ".join(given)):
            return f"{run.program} with any argument"
        if _runs_any_code(run.program, given):
            return f"any code, through {run.program},"
        is_open = all(word.startswith("-") or word in ("tool", "compose", "container") for word in given)
        if is_open and any(inner.program == PROBE for word in _SUBCOMMANDS for inner in _runs(start, word)):
            return "any shell command, through a program that starts others,"
    return None


def _runs(start: str, subcommand: str) -> list[Run]:
    """The probe is repeated, since some wrappers take operands of their own first."""
    actions = shell_actions(f"{start} {subcommand} {PROBE} {PROBE} {PROBE}", PLACE)
    return [action for action in actions if isinstance(action, Run)]


def _runs_any_code(name: str, given: list[str]) -> bool:
    if not _INTERPRETER.fullmatch(name) or _RUNS_NOTHING.intersection(given):
        return False
    if _ONLY_CHECKS.fullmatch(" ".join([name, *given])):
        return False
    return all(word.startswith("-") or word.lower() in _RUNS_CODE.get(name, ()) for word in given)
