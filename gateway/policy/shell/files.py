"""What the common file programs read, write and delete."""

import posixpath
import re

from gateway.policy.actions import UNRESOLVED
from gateway.policy.globs import beneath, is_all_of
from gateway.policy.shell.call import ProgramCall, table
from gateway.policy.shell.state import EMPTY, Value, joined

_REMOTE = re.compile(r"(?:\w+://)?(?:[^/@:]+@)?([^/@:]+):(?!//)(.*)|\w+://(?:[^/@]+@)?([^/]+)(.*)", re.S)
_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_NOT_FILTERS = {"-delete", "-depth", "-mindepth", "-maxdepth", "-xdev", "-mount", "-print", "-print0", "-a", "-o"}
_FD_RUNS = ("-x", "-X", "--exec", "--exec-batch")
_FD_FILTERS = ("-e", "--extension", "-S", "--size", "--changed-before", "--changed-within")
_NAMING = ("-name", "-iname", "-path", "-ipath", "-wholename", "-regex")
_ALL_LISTED = re.compile(r"^\./\*$", re.MULTILINE)


def _recursive(call: ProgramCall) -> bool:
    # GNU tools take any unambiguous start of a long option.
    return call.has("-r", "-R") or any(len(flag) > 2 and "--recursive".startswith(flag) for flag in call.flags)


def _remove(call: ProgramCall) -> Value:
    recursive = _recursive(call) or call.name in ("rimraf", "trash", "trash-put", "del-cli")
    call.touch("delete", call.words, recursive)
    # `rm -rf $X/etc` is /etc when X is unset.
    if recursive and not call.scope.remote and any(word.startswith(UNRESOLVED) for word in call.words):
        call.reader.unknown("a folder whose path is computed would be deleted")
    return EMPTY


def _create(call: ProgramCall) -> Value:
    call.touch("write", call.words)
    return EMPTY


def _permissions(call: ProgramCall) -> Value:
    mode_is_flag = call.has("--reference") or (call.name in ("chmod", "chattr") and call.has("-x", "-w", "-r", "-i"))
    call.touch("write", call.words[0 if mode_is_flag else 1 :], call.has("-R", "--recursive"))
    return EMPTY


def _copy(call: ProgramCall) -> Value:
    reader, sources = call.reader, call.words
    if call.name == "install" and call.has("-d"):
        return _create(call)
    folder = call.last("-t", "--target-directory") if call.name not in ("rsync", "scp") else ""
    if not folder and len(sources) < 2:
        if call.name != "ln" or not sources:
            return EMPTY
        sources.append(".")
    target = folder or sources.pop()
    deep = _recursive(call) or call.has("-a", "--archive")
    hosts = {path: _REMOTE.fullmatch(path) for path in [*sources, target] if call.name in ("rsync", "scp")}
    urls = {path: f"ssh://{m[1] or m[3]}/{(m[2] or m[4] or '').lstrip('/')}" for path, m in hosts.items() if m}
    known_folders = (reader.place.home, reader.place.workspace, call.scope.cwd, "/tmp")
    into = folder or len(sources) > 1 or target.endswith("/") or reader.path(target, call.scope) in known_folders
    for source in sources:
        if source in urls:
            reader.fetch(urls[source])
            content = Value(programs=frozenset({call.name}))
        elif call.name in ("mv", "ln"):
            content = reader.content(reader.path(source, call.scope)) or Value(stored=True)
            if call.name == "mv" and source.strip(UNRESOLVED):
                stays = beneath(reader.path(target, call.scope), reader.place.workspace)
                is_tidying = stays and is_all_of(reader.path(source, call.scope), reader.place.workspace)
                call.touch("delete", ["./" + UNRESOLVED if is_tidying else source], recursive=True)
        else:
            content = call.read(source, deep)
        if target in urls:
            reader.fetch(urls[target], "PUT", content.sources)
            continue
        name = "" if call.name == "rsync" and source.endswith("/") else posixpath.basename(source.rstrip("/"))
        written = posixpath.join(target, name.rpartition(":")[2]) if into else target
        reader.write(written, content, call.scope)
        if call.name == "rsync" and any(flag.startswith("--del") for flag in call.flags):
            call.touch("delete", [posixpath.join(written, "*")], recursive=True)
        if call.has("--remove-source-files"):
            call.touch("delete", [source], deep)
    return EMPTY


def _tee(call: ProgramCall) -> Value | None:
    for path in call.words:
        call.reader.write(path, call.stdin or Value(), call.scope, append=call.has("-a", "--append"))
    return call.stdin


def _dd(call: ProgramCall) -> Value:
    settings = {key: value for key, _, value in (word.partition("=") for word in call.words)}
    content = call.read(settings.get("if", "-"))
    if "of" not in settings:
        return content
    call.reader.write(settings["of"], content, call.scope)
    return EMPTY


def _cat(call: ProgramCall) -> Value:
    return joined([call.read(path) for path in call.words or ["-"]])


def _select(call: ProgramCall) -> Value:
    """A program that passes on some of its lines, which are taken to be all of them."""
    call.touch("write", [call.last("-o", "--output")] if call.name == "sort" else [])
    return _some_of(_cat(call)) if call.name in ("head", "tail") else _cat(call)


def _some_of(listing: Value) -> Value:
    """After a filter, a list of all the files in a folder is a list of some of them."""
    return listing._replace(text=_ALL_LISTED.sub("./" + UNRESOLVED, listing.text))


def _list(call: ProgramCall) -> Value:
    if call.has("-d"):
        return Value("\n".join(call.words))
    return Value("./*\n") if call.words in ([], ["."]) else _beneath([])


def _transform(call: ProgramCall) -> None:
    for path in call.words:
        call.read(path, call.name == "diff" and _recursive(call))


def _search(call: ProgramCall) -> Value | None:
    """A program whose first operand is a pattern or a script, unless an option gave that."""
    given = call.values("-e", "--regexp", "--expression", "-f", "--file", "--from-file")
    paths = call.words[0 if given else 1 :]
    deep = call.name in ("rg", "ag") or ("grep" in call.name and _recursive(call))
    for path in [*paths, *[value.text for value in call.values("-f", "--file")]]:
        call.read(path, deep)
    if call.name in ("sed", "gsed", "yq") and call.has("-i", "--in-place", "--inplace"):
        call.touch("write", paths)
    if "grep" in call.name or deep:
        if call.has("-l", "--files-with-matches"):
            return _beneath(paths)
        if not paths:
            return _some_of(call.stdin) if call.stdin and not call.has("-v", "--invert-match") else call.stdin
    return None


def _beneath(folders: list[str], name: str = "") -> Value:
    return Value("".join(posixpath.join(folder, UNRESOLVED) + name + "\n" for folder in folders or ["."]))


def _tar(call: ProgramCall) -> Value | None:
    original = call.args
    if original and not original[0].text.startswith("-"):  # tar czf a.tgz
        call.args = [Value("-" + original[0].text.replace("f", "") + "f" * ("f" in original[0].text)), *original[1:]]
        call.sort()
        call.args = original
    archive, scope = call.last("-f", "--file") or "-", call.child("-C", "--directory")
    if not call.has("-c", "--create", "-r", "-u"):
        content = call.read(archive)
        if call.has("-x", "--extract"):
            call.reader.touch("write", "./" + UNRESOLVED, scope)
        return content.saying(UNRESOLVED)
    content = joined([call.reader.read(path, scope, recursive=True) for path in call.words]).saying(UNRESOLVED)
    for path in call.words if call.has("--remove-files") else ():
        call.reader.touch("delete", path, scope, recursive=True)
    if archive != "-":
        call.reader.write(archive, content, call.scope)
    return content


def _zip(call: ProgramCall) -> Value:
    content = joined([call.read(path, _recursive(call)) for path in call.words[1:]]).saying(UNRESOLVED)
    if call.words and call.words[0] != "-":
        call.reader.write(call.words[0], content, call.scope)
    return content


def _unzip(call: ProgramCall) -> None:
    call.touch("read", call.words[:1])
    if not call.has("-l", "-p", "-t"):
        call.touch("write", [posixpath.join(call.last("-d") or ".", UNRESOLVED)])


def _openssl(call: ProgramCall) -> None:
    for flag, path in zip(call.args, call.args[1:], strict=False):
        if flag.text == "-in":
            call.read(path.text)
        elif flag.text in ("-out", "-keyout"):
            call.reader.write(path.text, joined(call.inputs).saying(UNRESOLVED), call.scope)


def _selects(tests: list[str]) -> bool:
    """Whether find's tests pick some files out. Those that only spare a few names do not."""
    words = [word for word in tests if word not in ("(", ")")]
    if "-prune" in words and "-o" in words[words.index("-prune") :]:
        words = words[words.index("-prune") + 1 :]
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        spares = word == "-not" or (word in _NAMING and (before in ("!", "-not") or after == "*"))
        is_broad = spares or word in _NOT_FILTERS or (word == "-type" and after in ("f", "d"))
        if word.startswith("-") and not is_broad:
            return True
    return False


def _find(call: ProgramCall) -> Value:
    words = [word.text for word in call.args]
    index = next((n for n, word in enumerate(words) if word not in ("-H", "-L", "-P", "-E")), len(words))
    roots: list[str] = []
    while index < len(words) and not words[index].startswith(("-", "(", "!")):
        roots.append(words[index])
        index += 1
    tests: list[str] = []
    commands: list[list[Value]] = []
    while index < len(words):
        if words[index] in _RUNS:
            start = index + 1
            while index < len(words) and words[index] != ";" and words[index - 1 : index + 1] != ["{}", "+"]:
                index += 1
            commands.append(call.args[start:index])
        else:
            tests.append(words[index])
        index += 1
    filtered = _selects(tests)
    names = [tests[n + 1] for n in range(len(tests) - 1) if tests[n] in ("-name", "-iname")]
    plain = names and not {"!", "-not", "-prune"}.intersection(tests)
    call.reader.spend((len(roots) * sum(map(len, names)) + len(names) * sum(map(len, roots))) // 10)
    found = joined([_beneath(roots, "/" + name) for name in names]) if plain else _beneath(roots)
    if not filtered:
        found = Value("".join(posixpath.join(root, "*") + "\n" for root in roots or ["."]))
    paths = found.text.splitlines()
    if "-delete" in tests:
        call.touch("delete", paths, recursive=not filtered)
    call.reader.spend(len(found.text) * sum(word.count("{}") for word in words) // 100)
    outputs = [
        call.reader.run([word.saying(word.text.replace("{}", path)) for word in command], call.child(), None)
        for command in commands
        for path in paths
    ]
    return joined(outputs) if commands else found


def _fd(call: ProgramCall) -> Value:
    texts = [word.text for word in call.args]
    end = next((index for index, text in enumerate(texts) if text in _FD_RUNS), len(texts))
    search = ProgramCall(call.reader, call.name, call.args[:end], call.scope, None)
    pattern, *roots = search.words or ["."]
    kinds = {kind.text for kind in search.values("-t", "--type")}
    filtered = pattern not in (".", "", ".*") or search.has(*_FD_FILTERS) or not kinds <= {"f", "file"}
    paths = [posixpath.join(root, UNRESOLVED if filtered else "*") for root in roots or ["."]]
    command = call.args[end + 1 :]
    if not command:
        return Value("".join(path + "\n" for path in paths))
    if not any("{" in word.text for word in command):
        command = [*command, Value("{}")]
    commands = [[word.saying(word.text.replace("{}", path)) for word in command] for path in paths]
    return joined([call.reader.run(words, call.child(), None) for words in commands])


HANDLERS = table(
    {
        "rm rmdir unlink shred rimraf trash trash-put del-cli": _remove,
        "touch mkdir truncate mkfifo": _create,
        "chmod chown chgrp chattr": _permissions,
        "cp mv ln install rsync scp": _copy,
        "tee": _tee,
        "dd": _dd,
        "cat": _cat,
        "head tail sort uniq tac less more": _select,
        "nl od xxd hexdump strings cut paste diff cmp comm bat base32 rev fold zcat gzip bzip2 xz": _transform,
        "grep egrep fgrep zgrep rg ag sed gsed jq yq": _search,
        "ls": _list,
        "tar": _tar,
        "zip": _zip,
        "unzip": _unzip,
        "openssl": _openssl,
        "find": _find,
        "fd fdfind": _fd,
    }
)
