"""Finding the command inside a tool that only sets the scene for it: secrets, versions, terminals, other machines."""

import posixpath
import re
from typing import NamedTuple

from gateway.policy.actions import Unknown
from gateway.policy.shell.call import ProgramCall
from gateway.policy.shell.launchers import SHELLS, as_shell, elsewhere, start
from gateway.policy.shell.state import Scope, Value, joined

# Each entry is a program and its subcommand. A `_` stands for an operand of its own before the command.
_LOCAL = """
    doppler run, op run, infisical run, bws run, dotenvx run, dotenv run, dotenv, dotenv-cli, env-cmd, envchain _,
    envdir _, aws-vault exec _, chamber exec _, sops exec-env _, sops exec-file _, summon, teller run, berglas exec,
    envconsul, saml2aws exec, esc run _, railway run, foreman run, honcho run, heroku local:run, netlify dev:exec,
    direnv exec _, mise exec, mise x, rtx exec, asdf exec, pyenv exec, rbenv exec, nodenv exec, goenv exec,
    nvm exec _, fnm exec, volta run, rustup run _, rvm _ do, pixi run, pkgx, devbox run, devenv shell, flox activate,
    nix develop, nix shell, nix-shell, guix shell, opam exec, stack exec, cabal exec, composer exec, corepack, xcrun,
    yarn workspace _, lerna exec, nx exec, arch, chronic, retry, entr, watchexec, nodemon, systemd-run, systemd-inhibit,
    daemonize, setpriv, gosu _, su-exec _, runuser, firejail, nsenter, numactl, prlimit, valgrind, proxychains4, tsocks,
    dbus-run-session, dumb-init, tini, rlwrap, winpty, wsl, srun, mpirun, toolbox run, distrobox enter _, sg _,
    concurrently, hyperfine, cross-env-shell, zellij run, assume _
"""
_REMOTE = """
    sail, ddev exec, ddev, lando ssh, lando, devcontainer exec, vagrant ssh, heroku run, fly ssh console,
    flyctl ssh console, railway ssh, gcloud compute ssh _, gcloud cloud-shell ssh, aws ecs execute-command,
    az container exec, az containerapp exec, az vm run-command invoke, gh codespace ssh, gh cs ssh, tsh ssh _, mosh _,
    autossh _, tailscale ssh _, multipass exec _, lxc exec _, incus exec _, limactl shell _, colima ssh, minikube ssh,
    oc rsh _, kubectl debug _, kamal app exec, dokku run _, nomad alloc exec _, apptainer exec _, singularity exec _,
    podman-compose exec _, podman-compose run _, adb shell, pdsh, pssh, parallel-ssh
"""
_COMMAND_FLAGS = ("--command", "--run", "--exec", "--scripts", "-c", "-C", "-x")
_HAS_OWN_COMMANDS = {"ddev", "lando", "nodemon"}
_EACH_WORD_IS_A_COMMAND = {"concurrently", "hyperfine"}
# After `--` these take paths, patterns or arguments for the project's own code.
_TAKES_DATA = re.compile(
    r"git|hg|svn|jj|npm|pnpm|yarn|bun|cargo|go|dotnet|swift|bazel|gradlew?|mvnw?|make|just|task|rake|tox|nox|turbo|nx"
    r"|ruff|black|mypy|eslint|prettier|pytest|jest|vitest|mocha|playwright|rspec|man|tldr"
    r"|help|type|whereis|wc|stat|file|du|tree|getopt|logger"
    r"|pkill|pgrep|killall|gh|glab|claude|codex|gemini|apt|apt-get|brew|pip"
)
# Where a tool's own options cannot be told from the command, the first of these names begins it.
_WELL_KNOWN = re.compile(
    "|".join(SHELLS) + r"|sudo|env|rm|find|dd|chmod|chown|git|gh|curl|wget|ssh|scp|rsync|python[\d.]*|node|ruby|php"
    r"|npm|npx|pnpm|yarn|bunx?|uvx?|poetry|bundle|rails|rake|artisan|make|cargo|prisma|drizzle-kit|alembic|supabase"
    r"|terraform|tofu|terragrunt|pulumi|cdk|kubectl|helm|docker|aws|gcloud|gsutil|az|psql|mysql|mongosh|redis-cli"
    r"|dropdb|echo|printf|grep|cat"
)
_RUNS = {"run", "exec", "execute"}
_PROGRAM = re.compile(r"[\w./~][\w./+@=:-]*")
_TMUX_STARTS = re.compile(r"new(-session|-window|w)?|split(-window|w)?|respawn\S*|run(-shell)?|(display-)?popup")
_KEYS = {"Enter": "\n", "C-m": "\n", "C-j": "\n", "KPEnter": "\n", "C-c": "\n", "Space": " "}


class _Wrapper(NamedTuple):
    words: list[str]
    is_remote: bool

    def fits(self, operands: list[str]) -> bool:
        named = [(index, word) for index, word in enumerate(self.words) if word != "_"]
        return all(operands[index : index + 1] == [word] for index, word in named)


def _by_program() -> dict[str, list[_Wrapper]]:
    wrappers: dict[str, list[_Wrapper]] = {}
    for entries, is_remote in ((_LOCAL, False), (_REMOTE, True)):
        for program, *words in map(str.split, entries.split(",")):
            wrappers.setdefault(program, []).append(_Wrapper(words, is_remote))
    return wrappers


_WRAPPERS = _by_program()


def look_inside(call: ProgramCall, has_handler: bool) -> Value | None:
    """Reads the command that a program would run, if it shows one, and gives that command's output."""
    if terminal := _TERMINALS.get(call.name):
        terminal(call)
        return None
    if call.name not in _WRAPPERS and (has_handler or _TAKES_DATA.fullmatch(call.name)):
        return None
    # Sorting again must not change what rules see of the program's own arguments.
    own = ProgramCall(call.reader, call.name, call.args, call.scope, call.stdin)
    wrapper = next((wrapper for wrapper in _WRAPPERS.get(call.name, ()) if wrapper.fits(own.words)), None)
    if wrapper:
        return _listed(own, wrapper)
    if has_handler or _TAKES_DATA.fullmatch(call.name):
        return None
    return _unlisted(own)


def _after_dashes(words: list[Value]) -> list[Value]:
    texts = [word.text for word in words]
    return words[texts.index("--") + 1 :] if "--" in texts else []


def _from_well_known(words: list[Value]) -> list[Value]:
    for index, word in enumerate(words):
        if word.text == "--":
            return words[index + 1 :]
        if _WELL_KNOWN.fullmatch(posixpath.basename(word.text)):
            return words[index:]
    return []


def _listed(call: ProgramCall, wrapper: _Wrapper) -> Value | None:
    scope = elsewhere(call) if wrapper.is_remote else call.child()
    if call.name in _EACH_WORD_IS_A_COMMAND:
        return joined([as_shell(call, word, call.child()) for word in call.operands if " " in word.text])
    placed = call.sort(len(wrapper.words))
    named = _from_well_known(placed) or _after_dashes(call.args)
    own = call.args[: len(call.args) - len(named)]
    given = _given_by_flag(call.args if call.name == "nix-shell" else own)  # its operands are names of programs
    if given:
        return _run(call, given, scope)
    # An option that is not known to take a value shifts the position, so both readings count.
    output = None
    has_own_commands = call.name in _HAS_OWN_COMMANDS and not wrapper.words
    if placed and not has_own_commands and (not named or _is_plain(placed[0])):
        output = _run(call, placed, scope)
    if named and (named != placed or output is None):
        output = _run(call, named, scope)
    return output


def _given_by_flag(words: list[Value]) -> list[Value]:
    for index, word in enumerate(words):
        flag, equals, text = word.text.partition("=")
        given = [word.saying(text)] if equals else words[index + 1 : index + 2]
        if flag in _COMMAND_FLAGS and given and " " in given[0].text:
            return given
    return []


def _is_plain(word: Value) -> bool:
    return _PROGRAM.fullmatch(word.text) is not None


def _run(call: ProgramCall, words: list[Value], scope: Scope) -> Value:
    if " " in words[0].text and (len(words) == 1 or "=" not in words[0].text):
        return as_shell(call, joined(words, " "), scope, call.stdin)
    return start(call, words, scope)


def _unlisted(call: ProgramCall) -> Value | None:
    """Only a guess, so words that do not look like a command are left alone."""
    words = _after_dashes(call.args)
    verbs = [word for word in call.operands[:2] if word.text in _RUNS]
    if verbs:
        words = _from_well_known(call.args[call.args.index(verbs[0]) + 1 :])
    elif call.name.startswith(("with-", "with_", "with:")):  # as in `pnpm with-env prisma ...`
        words = _from_well_known(call.args)
    if len(words) == 1 and _WELL_KNOWN.fullmatch(words[0].text.partition(" ")[0]):
        _perhaps_shell(call, words[0].text)
    elif words and _is_plain(words[0]):
        return start(call, words, call.child())
    return None


def _perhaps_shell(call: ProgramCall, text: str) -> None:
    """Text that may be meant for another program than a shell, so that it is no alarm if it cannot be read."""
    actions = call.reader.actions
    first = len(actions)
    call.reader.shell(text, call.child(), None)
    actions[first:] = [action for action in actions[first:] if not isinstance(action, Unknown)]


def _tmux(call: ProgramCall) -> None:
    commands: list[list[Value]] = [[]]
    for word in call.args:
        if word.text == ";":
            commands.append([])
        else:
            commands[-1].append(word)
    for words in commands:
        command = ProgramCall(call.reader, "tmux", words, call.scope, None)
        rest = command.sort(1)
        verb = "".join(command.words)
        if rest and verb in ("send", "send-keys"):
            _perhaps_shell(command, "".join(_KEYS.get(word.text, word.text) for word in rest))
        elif rest and _TMUX_STARTS.fullmatch(verb):
            _run(command, rest, command.child("-c"))


def _screen(call: ProgramCall) -> None:
    own = ProgramCall(call.reader, "screen", call.args, call.scope, None)
    rest = own.sort(0)
    if own.has("-X"):
        texts = [word.text for word in rest]
        if "stuff" in texts:
            _perhaps_shell(own, re.sub(r"\\[nr]|\^M|\\015|\r", "\n", "".join(texts[texts.index("stuff") + 1 :])))
        elif texts[1:] and texts[0] in ("exec", "screen"):
            _run(own, rest[1:], own.child())
    elif rest and not own.has("-r", "-x", "-ls", "-list", "-wipe"):
        _run(own, rest, own.child())


_TERMINALS = {"tmux": _tmux, "screen": _screen}
