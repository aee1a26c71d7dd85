"""Programs that run other programs: shells, interpreters, wrappers and package runners."""

import re
import shlex
from collections.abc import Iterator

from gateway.policy.actions import RUNS_COMPUTED_TEXT, UNRESOLVED
from gateway.policy.shell import git
from gateway.policy.shell.builtins import environment, located
from gateway.policy.shell.call import ProgramCall, table
from gateway.policy.shell.network import log_in
from gateway.policy.shell.state import EMPTY, STDIN, Scope, Value, joined

SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "csh", "tcsh")
# A wrapper -> how many operands of its own come before the command.
_WRAPPERS = dict.fromkeys(("timeout", "gtimeout", "flock", "chroot", "taskset", "chrt"), 1) | {
    name: 0
    for names in (
        "sudo doas pkexec command builtin exec nohup time nice ionice setsid stdbuf busybox toybox unbuffer",
        "strace ltrace xvfb-run caffeinate sshpass unshare fakeroot proxychains torsocks cross-env noglob",
    )
    for name in names.split()
}
# A package runner -> the subcommands after which a program follows.
_RUNNERS = {
    **dict.fromkeys(("npx", "pnpx", "bunx", "uvx"), ("",)),
    **dict.fromkeys(("pipx", "poetry", "pipenv", "pdm", "hatch", "rye", "conda", "mamba", "micromamba"), ("run",)),
    "npm": ("exec", "x"),
    "pnpm": ("dlx", "exec", ""),
    "yarn": ("dlx", "exec", "run", ""),
    "bun": ("x",),
    "uv": ("run", "tool run"),
    "bundle": ("exec",),
}
# pnpm and yarn run a program by its bare name, unless it is one of their own commands.
_OWN_COMMAND = re.compile(
    r"add|install|i|remove|rm|unlink|link|run|test|build|publish|init|set|env|exec|dlx|patch|why|ls"
)
# An interpreter -> its language, and the options that give code.
_INTERPRETERS = {
    **dict.fromkeys(("python", "pypy"), ("python", ("-c",))),
    **dict.fromkeys(("node", "nodejs", "tsx", "ts-node", "bun"), ("javascript", ("-e", "--eval", "-p", "--print"))),
    "perl": ("perl", ("-e", "-E")),
    "ruby": ("ruby", ("-e",)),
    "php": ("php", ("-r",)),
}
# Their output is meant for eval, and only sets up the environment.
INITIALISERS = {"ssh-agent", "conda", "mamba", "micromamba", "pyenv", "rbenv", "nodenv", "fnm", "direnv", "brew"}
INITIALISERS |= {"opam", "mise", "dircolors"}
_SETTING = re.compile(r"[A-Za-z_]\w*=")
_ENV_SETTING = re.compile(f"[^={UNRESOLVED}]+=")  # env takes names that no shell would
_PACKAGE_VERSION = re.compile(r"(?<=[^/])(?:@|==)[^/]*$")
_READS_STDIN_AS_CODE = re.compile(r"\b(?:exec|eval)\b[^;\n]{0,40}(?:stdin|STDIN|readFileSync\(0)")


def as_shell(call: ProgramCall, code: Value, scope: Scope, stdin: Value | None = None) -> Value:
    if UNRESOLVED in code.text or call.name not in ("eval", "watch"):
        call.code_from |= code.programs
    if code.text.strip(UNRESOLVED + " \n") or not code.text.strip():
        return call.reader.shell(code.text, scope, stdin)
    if not (code.programs and code.programs <= INITIALISERS):
        call.reader.unknown(f"a shell {RUNS_COMPUTED_TEXT}")
    return Value()


def _script(call: ProgramCall, path: str, scope: Scope) -> Value:
    """A script's content is judged only where the command shows it."""
    code = call.read(path)
    if code.stored:
        call.code_from |= code.programs
        return Value()
    return as_shell(call, code, scope, None if path in STDIN else call.stdin)


def run_written(call: ProgramCall, content: Value) -> None:
    """A file that this command wrote is started as a program."""
    call.code_from |= content.programs
    first = content.text[:200].partition("\n")[0]
    for name, (language, _) in _INTERPRETERS.items():
        if first.startswith("#!") and name in first:
            call.reader.code(language, content.text, call.scope)
            return
    if content.text.strip(UNRESOLVED):
        scope = call.child()
        scope.arguments = [Value(call.name), *call.args]
        call.reader.shell(content.text, scope, call.stdin)


def _shell(call: ProgramCall) -> Value:
    rest, scope = call.sort(0), call.child()
    if rest and rest[0].text.startswith("+"):  # bash +x, bash +o name
        return call.reader.run(
            [Value(call.name), *call.args[: -len(rest)], *rest[1 + (rest[0].text == "+o") :]], scope, call.stdin
        )
    call.operands = rest
    if call.has("--version", "--help") or (call.has("-n") and not call.has("-c")):
        return Value()
    if call.has("-c") and rest:
        scope.arguments = rest[1:] or [Value(call.name)]
        return as_shell(call, rest[0], scope, call.stdin)
    if call.has("-s") or not rest:
        rest = [Value("-"), *rest]
    scope.arguments = rest
    return _script(call, rest[0].text, scope)


def _later(call: ProgramCall) -> Value:
    """Text that the shell keeps to run later."""
    for word in call.operands[:1] if call.name == "trap" else call.operands:
        text = word.text if call.name == "trap" else word.text.partition("=")[2]
        if text != "-":
            as_shell(call, word.saying(text), call.child())
    return EMPTY


def start(call: ProgramCall, argv: list[Value], scope: Scope) -> Value:
    """Runs a wrapped command, after any NAME=value words."""
    call.operands = call.operands + [word for word in argv if not word.text.startswith("-")]
    setting = _ENV_SETTING if call.name == "env" else _SETTING
    for index, word in enumerate(argv):
        if not setting.match(word.text):
            return call.reader.run(argv[index:], scope, call.stdin)
        name, _, text = word.text.partition("=")
        scope.variables[name] = [word.saying(text)]
    return environment(ProgramCall(call.reader, "env", [], scope, None)) if call.name == "env" else EMPTY


def _wrapper(call: ProgramCall) -> Value | None:
    rest = call.sort(_WRAPPERS[call.name])
    if call.name == "command" and call.has("-v", "-V"):
        call.sort()
        return located(call)
    if call.name == "flock" and (commands := call.values("-c", "--command")):
        return as_shell(call, commands[-1], call.child(), call.stdin)
    if call.name in ("sudo", "doas") and call.has("-s", "-i", "--shell", "--login"):
        if not rest:
            return _script(call, "-", call.child())
        if len(rest) == 1:
            return as_shell(call, rest[0], call.child(), call.stdin)
    return start(call, rest, call.scope if call.name in ("command", "builtin", "time") else call.child("-D", "--chdir"))


def _env(call: ProgramCall) -> Value:
    rest = call.sort(0, last=("-S", "--split-string"))
    if split := call.last("-S", "--split-string"):
        line = " ".join(["env", split, *[shlex.quote(word.text) for word in rest]])
        return call.reader.shell(line, call.child("-C", "--chdir"), call.stdin)
    return start(call, rest[1:] if rest and rest[0].text == "-" else rest, call.child("-C", "--chdir"))


def _su(call: ProgramCall) -> Value:
    if commands := call.values("-c", "--command"):
        return as_shell(call, commands[-1], call.child(), call.stdin)
    if call.name == "script" and call.words[1:]:  # on macOS the command follows the log's name
        return start(call, call.sort(1), call.child())
    return start(call, call.sort(0), call.child()) if call.has("-u") else _script(call, "-", call.child())


def _xargs(call: ProgramCall) -> Value:
    command, given = call.sort(0), call.stdin or Value()
    call.operands = [word for word in command if not word.text.startswith("-")]
    if listing := call.last("-a", "--arg-file"):
        given = call.read(listing)
    texts = [word.text for word in command]
    if ":::" in texts:
        command, given = command[: texts.index(":::")], joined(command[texts.index(":::") + 1 :], "\n")
    mark = call.last("-I", "-J", "--replace") or ("{}" if call.has("-i", "--replace") else "")
    items = [line for line in re.split(r"[\n\0]", given.text) if line]
    if call.name == "parallel":
        line, mark = joined(command, " ").text, mark or "{}"
        line = line if mark in line else f"{line} {mark}"
        lines = [line.replace(mark, shlex.quote(item)) if command else item for item in _paid(call, items, line)]
        return joined([as_shell(call, given.saying(each), call.child()) for each in lines])
    command = command or [Value("echo")]
    if not mark:
        items = items if call.has("-0", "--null") else [word.strip("'\"") for item in items for word in item.split()]
        call.reader.spend(len(items))
        return call.reader.run(command + [given.saying(item) for item in items], call.child(), None)
    outputs = []
    for item in _paid(call, items, " ".join(texts)):
        argv = [joined([w, given]).saying(w.text.replace(mark, item)) if mark in w.text else w for w in command]
        outputs.append(call.reader.run(argv, call.child(), None))
    return joined(outputs)


def _paid(call: ProgramCall, items: list[str], template: str) -> list[str]:
    call.reader.spend(sum(map(len, items)) * len(template) // 1000)
    return items


def elsewhere(call: ProgramCall) -> Scope:
    scope = call.child()
    scope.remote = True
    scope.mounts = ()
    return scope


def _ssh(call: ProgramCall) -> Value:
    rest = call.sort(1)
    sent = joined([*rest, call.stdin or EMPTY]).sources
    log_in(call, sent)
    if rest:
        as_shell(call, joined(rest, " "), elsewhere(call), call.stdin)
    else:
        _script(call, "-", elsewhere(call))
    return Value()


def _container(call: ProgramCall) -> None:
    words = call.words
    group = int(words[:1] in (["compose"], ["container"]))
    if words[group : group + 1] in (["exec"], ["run"]):
        rest = call.sort(group + 2)
        entry = call.values("--entrypoint")
        scope = elsewhere(call)
        if not call.scope.remote:
            scope.mounts = tuple(_mounts(call))
        if scope.mounts:
            scope.move((call.reader.path(call.last("-w", "--workdir") or "/" + UNRESOLVED, scope),))
        call.reader.run(entry + rest, scope, call.stdin)


def _mounts(call: ProgramCall) -> Iterator[tuple[str, str]]:
    pairs = [volume.text.split(":")[:2] for volume in call.values("-v", "--volume") if ":" in volume.text]
    for mount in call.values("--mount"):
        keys = dict(setting.partition("=")[::2] for setting in mount.text.split(","))
        pairs.append([keys.get("source", keys.get("src", "")), keys.get("target", keys.get("dst", ""))])
    for named, inside in pairs:
        ours = call.reader.place.home if named == "~" else named
        if ours.startswith(("/", ".")) and inside.startswith("/"):  # else it is a named volume
            yield inside.rstrip("/"), call.reader.path(ours, call.scope)


def _git(call: ProgramCall) -> Value | None:
    for setting in call.values("-c"):
        key, _, text = setting.text.partition("=")
        if text.startswith("!") or key.lower() in ("core.pager", "core.editor", "core.sshcommand", "core.fsmonitor"):
            as_shell(call, setting.saying(text.removeprefix("!")), call.child("-C"))
        elif key.startswith("alias.") and call.words[:1] == [key.removeprefix("alias.")]:
            rest = call.args[call.args.index(call.operands[0]) + 1 :]
            call.reader.run([Value(word) for word in ["git", *text.split()]] + rest, call.child("-C"), call.stdin)
    if call.words[:2] == ["submodule", "foreach"] and (rest := call.sort(2)):
        scope = call.child("-C")
        scope.cwd = call.reader.path(UNRESOLVED, scope)
        # git gives the first word to a shell, with the others as its arguments.
        scope.arguments = rest
        return as_shell(call, joined([rest[0], Value(' "$@"')]) if rest[1:] else rest[0], scope, call.stdin)
    if call.words[:2] == ["bisect", "run"]:
        call.reader.run(call.args[call.args.index(call.operands[1]) + 1 :], call.child("-C"), None)
    for command in call.values("-x", "--exec") if call.words[:1] == ["rebase"] else ():
        as_shell(call, command, call.child("-C"))
    if call.words[:1] == ["rev-parse"] and call.has("--show-toplevel"):
        folder, workspace = call.child("-C").cwd, call.reader.place.workspace
        return Value(workspace if (folder + "/").startswith(workspace + "/") else folder)
    return git.read(call)


def _runner(call: ProgramCall) -> Value | None:
    words = call.words
    for subcommand in _RUNNERS[call.name]:
        expected = subcommand.split()
        if words[: len(expected)] != expected:
            continue
        if not expected and call.name in ("pnpm", "yarn") and (not words or _OWN_COMMAND.fullmatch(words[0])):
            break
        rest = call.sort(len(expected))
        scope, commands = call.child("--directory", "--cwd", "--dir"), call.values("-c", "--call")
        if commands:
            return as_shell(call, commands[-1], scope, call.stdin)
        if rest and rest[0].text == "-":
            rest = [Value("python"), *rest]
        call.sort()
        program = [word.saying(_PACKAGE_VERSION.sub("", word.text[:500])) for word in rest[:1]]
        return call.reader.run(program + rest[1:], scope, call.stdin)
    return _interpreter(call) if call.name == "bun" else None


def _interpreter(call: ProgramCall) -> Value | None:
    language, code_flags = _INTERPRETERS[call.name]
    rest = call.sort(0, last=("-c", "-m") if language == "python" else ())
    call.operands = call.values("-m") + [word for word in rest if word.text == "-" or not word.text.startswith("-")]
    if module := call.values("-m"):
        return call.reader.run(module + rest, call.child(), call.stdin)
    if given := call.values(*code_flags):
        code = joined(given, "\n")
        if language == "javascript" and code.text == "e" and rest:  # node -pe CODE
            code = rest[0]
        if call.stdin and _READS_STDIN_AS_CODE.search(code.text):
            code = joined([code, call.stdin], "\n")
        if language in ("perl", "ruby") and call.has("-i", "-p", "-n"):
            call.touch("write" if call.has("-i") else "read", call.words)
    else:
        code = call.read(rest[0].text if rest else "-")
    call.code_from |= code.programs
    if code.text.strip(UNRESOLVED + "\n"):
        call.reader.code(language, code.text, call.scope)
    elif code.text and not code.stored:
        call.reader.unknown(f"an interpreter {RUNS_COMPUTED_TEXT}")
    return None


def _awk(call: ProgramCall) -> None:
    paths = call.words
    if paths and not call.has("-f"):
        call.reader.code("awk", paths.pop(0), call.scope)
    paths = [path for path in paths if not _SETTING.match(path)]
    for path in paths:
        call.read(path)
    if call.last("-i") == "inplace":
        call.touch("write", paths)


def _deno(call: ProgramCall) -> None:
    if len(call.words) > 1 and call.words[0] in ("eval", "run"):
        code = call.operands[1] if call.words[0] == "eval" else call.read(call.words[1])
        call.code_from |= code.programs
        call.reader.code("javascript", code.text, call.scope)


HANDLERS = table(
    {
        " ".join(SHELLS): _shell,
        " ".join(_WRAPPERS): _wrapper,
        " ".join(_INTERPRETERS): _interpreter,
        " ".join(_RUNNERS): _runner,
        "eval": lambda call: as_shell(
            call, joined([w for w in call.args if w.text != "--"], " "), call.scope, call.stdin
        ),
        "watch": lambda call: as_shell(call, joined(call.sort(0), " "), call.child()),
        "source .": lambda call: _script(call, call.words[0], call.scope) if call.words else None,
        "at batch": lambda call: _script(call, "-", call.child()),
        "trap alias": _later,
        "env": _env,
        "su runuser script": _su,
        "xargs parallel": _xargs,
        "ssh": _ssh,
        "docker podman nerdctl docker-compose kubectl oc": _container,
        "git": _git,
        "awk gawk mawk": _awk,
        "deno": _deno,
    }
)
