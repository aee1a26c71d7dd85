"""Names that stand for commands kept elsewhere: aliases, Make targets, package scripts, modules and scripts on PATH."""

import json
import posixpath
import re
import shlex
from itertools import pairwise

from gateway.policy.actions import UNRESOLVED
from gateway.policy.databases import DIALECTS
from gateway.policy.edits import Edit
from gateway.policy.shell import launchers
from gateway.policy.shell.call import ProgramCall, table
from gateway.policy.shell.state import Scope, Value
from gateway.policy.shell.tasks import Recipes, package_scripts, settings_in, task_commands

# These are taken to be what they say, so that the history is not read for them.
_EVERYDAY = re.compile(
    r"ls|cat|head|tail|wc|grep|rg|find|echo|printf|pwd|which|true|false|test|\[|sleep|date|ps|git|pytest|python|node|"
    r"ruff|mypy|tsc|eslint|cargo|go|npm|pnpm|yarn|npx|uv|pip|sort|uniq|tr|cut|jq|sed|awk|diff|tree|docker|gh"
)
_GIT_COMMANDS = re.compile(
    r"status|diff|log|show|add|commit|push|pull|fetch|branch|checkout|switch|restore|merge|rebase|reset|stash|tag|"
    r"remote|config|clone|init|grep|blame|rev-parse|ls-files|worktree|clean|rm|mv|apply|cherry-pick|revert"
)
_GIT_ALIAS_SECTION = re.compile(r"^[ \t]*\[alias\]([^\[]*)", re.M)
_SUBSTITUTION = re.compile(r"s([/|#])(?>(.+?)\1)(.*)\1g?")
_GIT_HOOKS = {
    "commit": ["pre-commit", "prepare-commit-msg", "commit-msg", "post-commit"],
    "push": ["pre-push"],
    "merge": ["post-merge"],
    "pull": ["post-merge"],
    "checkout": ["post-checkout"],
    "switch": ["post-checkout"],
}
_PUSH_SETTING = re.compile(r"remote\..+\.push")
_IMPORTED = re.compile(r"\b(?:import|from) +([\w.]+)")
_SQL_FILE = re.compile(r"(?:^|[\s=])([^\s=]+\.sql);?$")
_INSTALL_SCRIPTS = ["preinstall", "install", "postinstall", "prepare"]
_MANIFESTS = {"composer": "composer.json", "deno": "deno.json"}


def follow(call: ProgramCall, word: str) -> None:
    """`word` is the program as it was written."""
    if call.scope.remote:
        return
    if handler := _HANDLERS.get(call.name):
        handler(call)
    if _EVERYDAY.fullmatch(word):
        return
    reader = call.reader
    if "/" in word:
        if target := _alias(call, reader.path(word, call.scope)):
            _run(call, word, _with_arguments(shlex.quote(target), call.args), call.scope)
        return
    reader.depends_on_past = True
    if word in reader.past.functions:
        reader.recalled.append(f"the function {word}")
    if text := _alias(call, word):
        _run(call, word, _with_arguments(text, call.args), call.scope)
    for path in [*reader.past.files, *reader.files]:
        if path.endswith(f"/bin/{word}"):
            _run_file(call, path)


def _run_file(call: ProgramCall, path: str) -> None:
    reader = call.reader
    if path not in reader.following and (script := reader.content(path)):
        reader.following.add(path)
        launchers.run_written(call, script)
        reader.following.discard(path)


def _link(call: ProgramCall) -> None:
    """A copy of an installed program is another name for it too."""
    if len(call.words) != 2 or (call.name == "cp" and "/bin/" not in call.words[0]):
        return
    target, name = call.words
    if name == "." or name.endswith("/"):
        name = posixpath.join(name, posixpath.basename(target))
    link = call.reader.path(name, call.scope)
    if call.name == "ln" and call.has("-s", "--symbolic"):
        target = posixpath.join(posixpath.dirname(link), target)
    if link not in (call.scope.cwd, call.reader.place.home, call.reader.place.workspace, "/tmp"):
        call.reader.aliases[link] = call.reader.path(target, call.scope)


def _alias(call: ProgramCall, name: str) -> str:
    reader = call.reader
    reader.depends_on_past = True
    if name in reader.past.aliases:
        reader.recalled.append(f"the alias {name}")
    return reader.aliases.get(name) or reader.past.aliases.get(name, "")


def _with_arguments(text: str, arguments: list[Value]) -> str:
    return " ".join([text, *(shlex.quote(argument.text) for argument in arguments)])


def _run(call: ProgramCall, name: str, text: str, scope: Scope) -> None:
    """What refers to itself is followed once."""
    reader = call.reader
    if name not in reader.following:
        reader.following.add(name)
        reader.shell(text, scope, call.stdin)
        reader.following.discard(name)


def _text(call: ProgramCall, path: str, scope: Scope) -> str:
    content = call.reader.content(call.reader.path(path, scope))
    if content is None:
        return ""
    call.reader.spend(len(content.text) // 100)
    return content.text.strip(UNRESOLVED)


def _define(call: ProgramCall) -> None:
    call.reader.aliases.update(settings_in(call.words))


def _git(call: ProgramCall) -> None:
    words = call.words
    if words[:1] == ["config"]:
        for key, text in pairwise(words):
            if key.startswith("alias."):
                call.reader.aliases["git " + key.removeprefix("alias.")] = text
            elif _PUSH_SETTING.fullmatch(key):  # a refspec for each push that names none
                call.reader.aliases["git push"] = text
    if words[:1] == ["push"] and len(words) < 3 and (refspec := _alias(call, "git push")):
        _run(call, "git push", _with_arguments("git", [*call.args, Value(refspec)]), call.scope)
    for hook in _GIT_HOOKS.get(words[0], []) if words else []:
        for folder in (".git/hooks", ".githooks", ".husky"):
            _run_file(call, f"{call.reader.place.workspace}/{folder}/{hook}")
    if not words or _GIT_COMMANDS.fullmatch(words[0]):
        return
    name = f"git {words[0]}"
    if text := _alias(call, name) or _configured_alias(call, words[0]):
        command = text[1:] if text.startswith("!") else f"git {text}"
        rest = call.args[call.args.index(call.operands[0]) + 1 :]
        _run(call, name, _with_arguments(command, rest), call.child("-C"))


def _configured_alias(call: ProgramCall, name: str) -> str:
    for path in (".git/config", call.reader.place.home + "/.gitconfig"):
        for section in _GIT_ALIAS_SECTION.findall(_text(call, path, call.scope)):
            for key, _, text in (line.partition("=") for line in section.splitlines()):
                if key.strip() == name:
                    return str(text).strip().strip('"')
    return ""


def _recipes(call: ProgramCall) -> None:
    if call.has("-n", "--dry-run", "--just-print", "--list", "--show", "--version", "--help"):
        return
    is_just = call.name == "just"
    scope = call.child("-C", "--directory")
    named = call.last("-f", "--file", "--justfile")
    usual = ["justfile", "Justfile", ".justfile"] if is_just else ["GNUmakefile", "makefile", "Makefile"]
    goals = [word for word in call.words if not word.isdecimal()]  # make -j 4
    for path in [named] if named else usual:
        text = call.stdin.text if path == "-" and call.stdin else _text(call, path, scope)
        for command in Recipes(text, is_just).commands(goals):
            _run(call, f"{scope.cwd} {command}", command, call.reader.fork(scope))


def _task(call: ProgramCall) -> None:
    for path in ("Taskfile.yml", "Taskfile.yaml"):
        for command in task_commands(_text(call, path, call.scope), call.words or ["default"]):
            _run(call, f"{call.scope.cwd} {command}", command, call.child())


def _package(call: ProgramCall) -> None:
    call = ProgramCall(call.reader, call.name, call.args, call.scope, call.stdin)  # with all its words sorted
    words = call.words or ["install"]
    scope = call.child("--prefix", "-C", "--dir", "--cwd")
    manifest = _MANIFESTS.get(call.name, "package.json")
    if words[:2] == ["pkg", "set"]:
        _set_scripts(call, call.reader.path(manifest, scope))
        return
    is_named = words[0] in ("run", "run-script", "task") and len(words) > 1
    name = words[is_named]
    names = [f"pre{name}", name, f"post{name}"]
    if not is_named and name in ("install", "i", "ci"):
        names = [] if call.has("--ignore-scripts") else _INSTALL_SCRIPTS
    scripts = package_scripts(_text(call, manifest, scope))
    after_name = call.args[call.args.index(call.operands[is_named]) + 1 :] if call.operands else []
    arguments = [argument for argument in after_name if argument.text != "--"]
    for script in filter(scripts.__contains__, names):
        command = _with_arguments(scripts[script], arguments if script == name else [])
        _run(call, f"{scope.cwd} {script}", command, call.reader.fork(scope))
    if call.name == "bun" and is_named:
        _source_file(call, name, "javascript")


def _set_scripts(call: ProgramCall, manifest: str) -> None:
    scripts = package_scripts(_text(call, manifest, call.scope))
    scripts |= settings_in([word.removeprefix("scripts.") for word in call.words if word.startswith("scripts.")])
    call.reader.files[manifest] = Value(json.dumps({"scripts": scripts}))


def _source_file(call: ProgramCall, path: str, language: str) -> None:
    if code := _text(call, path, call.scope):
        call.reader.code(language, code, call.scope)


def _python(call: ProgramCall) -> None:
    modules = [call.last("-m"), *_IMPORTED.findall(call.last("-c"))]
    for module in modules:
        if not module or _EVERYDAY.fullmatch(module):
            continue
        for ending in (".py", "/__main__.py"):
            _source_file(call, module.replace(".", "/") + ending, "python")


def _uv(call: ProgramCall) -> None:
    if call.words[:1] == ["run"] and call.words[1:] and call.words[1].endswith(".py"):
        _source_file(call, call.words[1], "python")


def _database(call: ProgramCall) -> None:
    """A file of SQL that an argument names counts as the client's input."""
    named = filter(None, (_SQL_FILE.search(argument.text[-500:]) for argument in call.args))
    scripts = [text for name in named if (text := _text(call, name[1], call.scope))]
    if scripts:
        _run(call, call.name, f"{call.name} <<< {shlex.quote(';\n'.join(scripts))}", call.child())


def _sed(call: ProgramCall) -> None:
    """A substitution in place is taken as an edit of literal text."""
    words = [word for word in call.words if word]
    scripts = [value.text for value in call.values("-e", "--expression")] or words[:1]
    if not words or not call.has("-i", "--in-place"):
        return
    path = call.reader.path(words[-1], call.scope)
    for substitution in filter(None, (_SUBSTITUTION.fullmatch(script[:2000]) for script in scripts)):
        content = call.reader.content(path) or Value("")
        call.reader.spend(len(content.text) // 1000)
        edit = Edit(path, substitution[3].replace("\\/", "/"), substitution[2].strip("^$"))
        call.reader.files[path] = content.saying(edit.applied_to(content.text))


_HANDLERS = table(
    {
        "alias": _define,
        "git": _git,
        "ln cp": _link,
        "task": _task,
        " ".join(DIALECTS): _database,
        "make gmake just": _recipes,
        "npm pnpm yarn bun composer deno": _package,
        "python": _python,
        "uv": _uv,
        "sed gsed": _sed,
    }
)
