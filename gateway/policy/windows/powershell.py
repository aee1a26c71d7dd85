"""Follows a PowerShell script, keeping track of the folder, variables and what flows through pipes."""

import base64
import re
from itertools import product

from gateway.policy.actions import RUNS_COMPUTED_TEXT, UNRESOLVED, Query, Run
from gateway.policy.databases import client_queries
from gateway.policy.shell.call import ProgramCall
from gateway.policy.shell.launchers import INITIALISERS
from gateway.policy.shell.state import MAX_DEPTH, Scope, ShellReader, TooComplex, Value, joined
from gateway.policy.windows import cmd
from gateway.policy.windows.cmdlets import ALIASES, HANDLERS, Cmdlet, Values, delete
from gateway.policy.windows.paths import known_folder, neutral
from gateway.policy.windows.syntax import COMMA, BadSyntax, Command, LineParser, Script, Word, WordPart, bare, keyword

_CMDLET = re.compile(
    r"(add|clear|disable|dismount|enable|export|format|get|grant|import|initialize|install|invoke|new|out|publish|"
    r"register|remove|rename|reset|resize|restart|restore|send|set|start|stop|test|uninstall|unregister|write)-\w+"
)
_EXPRESSION = re.compile(r"[\[!,+-]|\d[\d.]*([kmgt]b)?($|[-+*/%.])")
_MEMBER = re.compile(r"(?:\.\w+|\[[^\]]*+\]?)+")
_METHOD = re.compile(r"(?:\.|::)(\w+)$")
_SAME_VALUE = re.compile(r"(?i)(\.(fullname|path|pspath|content|source|trim|trimend|tostring)|\[\d+\])+")
_WEB_PARAMETERS = ("-uri", "-outfile", "-useb", "-method", "-body", "-infile")
_VALUED_OPTION = re.compile(r"ex\w*|ep|w|wi\w*|wd|wo\w*|o|of|ou\w*|if|inp\w*|v|ve\w*|conf\w*|settings\w*")
_PROFILE = "/Documents/PowerShell/Microsoft.PowerShell_profile.ps1"


def launch(call: ProgramCall) -> Value:
    """`pwsh` or `powershell`, started from any shell."""
    session = PowerShell(call.reader, call.child())
    session.scope.variables.clear()
    rest = list(call.args)
    option = ""
    while rest and len(rest[0].text) > 1 and re.fullmatch(r"(--?|/)\w+|-\?", rest[0].text):
        option = rest.pop(0).text.lstrip("-/").lower()
        if option in ("version", "v", "help", "?") and not rest:
            return Value()
        if any(name.startswith(option) for name in ("command", "encodedcommand", "file", "ec")):
            break
        if _VALUED_OPTION.fullmatch(option):
            del rest[:1]
        option = ""
    code = joined(rest, " ")
    if option.startswith("e"):
        code = _decoded(joined(rest[:1]))
    elif code.text in ("", "-"):
        code = call.stdin or code
    elif option.startswith("f") or (not option and rest[0].text.lower().endswith(".ps1")):
        code = call.read(neutral(rest[0].text, call.reader.place.home))
    call.code_from |= code.programs
    return joined(session.execute(code), "\n")


def _only_sets_up(code: Value) -> bool:
    programs = code.programs - {"out-string"}
    return bool(programs) and programs <= INITIALISERS


def _has_an_attached_argument(word: Word) -> bool:
    """As in `%{ ... }` and `iex(...)`."""
    if len(word) < 2:
        return False
    name = bare(word)
    if name in ("%", "foreach"):
        return True
    return word[1].kind in ("group", "block") and (name[-1:].isalpha() or name == "?")


def _decoded(encoded: Value) -> Value:
    try:
        return Value(base64.b64decode(encoded.text).decode("utf-16-le"), frozenset(["base64"]))
    except ValueError:
        return Value()


class PowerShell:
    """Every branch and every block counts as run, once."""

    def __init__(self, reader: ShellReader, scope: Scope) -> None:
        self.reader = reader
        self.scope = scope
        self._aliases = dict(ALIASES)
        self._tables: dict[str, dict[str, Values]] = {}  # by variable, for splatting
        self._latest_table: dict[str, Values] = {}
        self._depth = 0

    def execute(self, code: Value) -> Values:
        if code.stored:
            return [Value()]
        if UNRESOLVED in code.text and not code.text.strip(UNRESOLVED + " \n"):
            if not _only_sets_up(code):
                self.reader.unknown(f"PowerShell {RUNS_COMPUTED_TEXT}")
            return [Value()]
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise TooComplex
        try:
            return self._script(LineParser(code.text, self.reader).script())
        except BadSyntax:
            self.reader.unknown("the command has a syntax error, which could hide a command")
            return [Value()]
        finally:
            self._depth -= 1

    def _script(self, script: Script, table: dict[str, Values] | None = None) -> Values:
        output: Values = []
        for pipeline in script:
            values: Values = []
            self._latest_table = {}
            for command in pipeline.commands:
                values = self._redirect(command, self._command(command, values))
                self.reader.spend(1 + len(values))
            if table is not None:
                table[pipeline.target] = values
            elif pipeline.target:
                self._assign(pipeline.target, pipeline.operator, values)
                continue
            output += values
        return output

    def _assign(self, name: str, operator: str, values: Values) -> None:
        name = re.sub("^(script|global|local):", "", name)
        if operator == "+=":
            values = self._variable(name) + values
        self.scope.variables[name] = values
        self._tables[name] = self._latest_table
        if name.startswith("env:") and name.endswith(("_proxy", "_base_url", "_api_base")):
            self.reader.actions.append(Run("env", (f"{name[4:].upper()}={joined(values).text}",)))

    def _redirect(self, command: Command, output: Values) -> Values:
        for operator, word in command.redirects:
            path = neutral(joined(self._word(word)).text, self.reader.place.home)
            self.reader.write(path, joined(output, "\n"), self.scope, append=operator.endswith(">>"))
        return output

    def _command(self, command: Command, piped: Values) -> Values:
        words = command.words
        if not words:
            return []
        first = bare(words[0])
        if keyword(command):
            return [value for word in words for part in word for value in self._script(part.body)]
        if first in ("return", "throw", "exit"):
            return self._command(Command(words[1:]), piped)
        if first == "." and len(words) > 1:
            return self._command(Command(words[1:], is_called=True), piped)
        if words[0][0].kind == "block" or not (command.is_called or (first and not _EXPRESSION.match(first))):
            return self._expression(words)
        if _has_an_attached_argument(words[0]):
            words = [words[0][:1], words[0][1:], *words[1:]]
        program = joined(self._word(words[0]))
        if piped:
            self.scope.variables["_"] = self.scope.variables["psitem"] = piped
        return self._start(program, self._arguments(words[1:]), piped)

    def _expression(self, words: list[Word]) -> Values:
        operands = [self._word(word) for word in words if word != COMMA and bare(word) != "+"]
        values = [value for operand in operands for value in operand]
        if any(re.match(r"-[a-z]|[-*/%]$", bare(word)) for word in words):
            return [joined(values).saying(UNRESOLVED)]
        return [joined(values)] if any(bare(word) == "+" for word in words) else values

    def _arguments(self, words: list[Word]) -> list[Values]:
        arguments: list[Values] = []
        for before, word in zip([None, *words], words, strict=False):
            splatted = "".join(part.text for part in word[1:]).lower() if bare(word) == "@" else ""
            if self._tables.get(splatted):
                for key, values in self._tables[splatted].items():
                    arguments += [[Value(f"-{key}:{value.text}")] for value in values]
            elif splatted in self.scope.variables:
                arguments += [[value] for value in self.scope.variables[splatted]]
            elif before == COMMA and arguments:
                arguments[-1] = arguments[-1] + self._word(word)
            elif word != COMMA:
                arguments.append(self._word(word))
            if splatted:
                self.reader.spend(len(arguments) // 10)
        return arguments

    def _word(self, word: Word) -> Values:
        values = [Value("")]
        for before, part, after in zip([None, *word[:-1]], word, [*word[1:], None], strict=True):
            method = _METHOD.search(before.text[-60:]) if before and before.kind == "bare" else None
            is_member = before and before.kind != "bare" and part.kind == "bare" and _MEMBER.fullmatch(part.text)
            if method and before and part.kind == "group":
                values = self._method(method[1].lower(), before.text.lower(), values, self._script(part.body))
            elif not is_member:
                more = self._part(part) or [Value("")]
                self.reader.spend(len(values) * len(more) + sum(len(value.text) for value in values + more) // 100)
                values = [joined(pair) for pair in product(values, more)]
            elif not _SAME_VALUE.fullmatch(part.text) and not (after and after.kind == "group"):
                text = "./" + UNRESOLVED if part.text.lower() == ".name" else UNRESOLVED
                values = [value.saying(text) for value in values]
        return values

    def _part(self, part: WordPart) -> Values:
        if part.kind == "variable":
            return self._variable(part.text)
        if part.kind == "table":
            table: dict[str, Values] = {}
            values = self._script(part.body, table)
            self._latest_table = table
            return [joined(values).saying(UNRESOLVED)]
        return [Value(part.text)] if part.kind in ("bare", "quoted") else self._script(part.body)

    def _variable(self, written: str) -> Values:
        name = re.sub("^(script|global|local):", "", written.lower())
        home = self.reader.place.home
        automatic = {"home": home, "pwd": self.scope.cwd, "psscriptroot": self.scope.cwd, "profile": home + _PROFILE}
        automatic |= {"null": "/dev/null", "true": "true", "false": "false"}
        if name in automatic:  # an assignment to $home fails, and the script goes on with the real one
            return [Value(automatic[name])]
        if name in self.scope.variables:
            return self.scope.variables[name]
        if name.startswith("env:"):
            return [cmd.environment_variable(name[4:], self.reader)]
        return [Value()]

    def _method(self, name: str, owner: str, subjects: Values, arguments: Values) -> Values:
        """The .NET methods that reach files, the network or a shell."""
        reader = self.reader
        paths = [neutral(value.text, reader.place.home) for value in arguments] or [""]
        is_static = "::" in owner
        if name in ("delete", "deletedirectory", "deletefile"):
            for path in paths[:1] if is_static else [neutral(value.text, reader.place.home) for value in subjects]:
                delete(reader, path, self.scope, "true" in paths or name == "deletedirectory")
        elif name.startswith(("writeall", "appendall")):
            reader.write(paths[0], joined(arguments[1:2]), self.scope)
        elif name.startswith("readall"):
            return [reader.read(paths[0], self.scope)]
        elif name.startswith(("download", "upload")) and arguments:
            return [self._transfer(name, arguments, paths[-1])]
        elif name == "frombase64string":
            return [Value(programs=frozenset(["base64"]))]
        elif name == "invokescript" or (name == "create" and "scriptblock" in owner):
            return self._start(Value("invoke-expression"), [arguments], [])
        elif name == "start" and "process]" in owner:
            return self._start(Value("start-process"), [arguments[:1], arguments[1:]], [])
        elif name == "setenvironmentvariable" and arguments:
            self._assign("env:" + arguments[0].text.lower(), "=", arguments[1:2])
        elif name == "combine":
            return [joined(arguments, "/")]
        elif name in ("getfolderpath", "gettemppath"):
            folder = known_folder(paths[0] or "temp", reader.place.home)
            return [Value((folder or f"{reader.place.home}/{paths[0]}") + "/")]
        elif _SAME_VALUE.fullmatch("." + name):
            return subjects
        return [joined(subjects + arguments).saying(UNRESOLVED)]

    def _transfer(self, method: str, arguments: Values, path: str) -> Value:
        body = Value(programs=frozenset(["invoke-webrequest"]))
        sent = [self.reader.read(path, self.scope)] if method == "uploadfile" else []
        verb = "POST" if method.startswith("upload") else "GET"
        self.reader.fetch(arguments[0].text, verb, joined(arguments + sent).sources)
        if method == "downloadfile":
            self.reader.write(path, body, self.scope)
        return body

    def _start(self, program: Value, arguments: list[Values], piped: Values) -> Values:
        words = [value for argument in arguments for value in argument]
        name = re.sub(r"^microsoft\.powershell\.\w+\\", "", program.text.lower())
        name = self._aliases.get(name, name)
        if name in ("curl", "wget") and any(word.text.lower().startswith(_WEB_PARAMETERS) for word in words):
            name = "invoke-webrequest"
        if name in ("cd..", "cd\\"):
            return self._start(Value("cd"), [[Value(name[2:])]], [])
        if name.endswith(".ps1"):
            return self._run_file(program)
        if name in HANDLERS or name in ALIASES.values() or _CMDLET.fullmatch(name):
            return self._cmdlet(name, arguments, piped)
        program = program if name == program.text.lower() else program.saying(name)
        argv = [program, *(word for word in words if word.text != "--%")]
        return [cmd.start(self.reader, argv, self.scope, joined(piped, "\n") if piped else None)]

    def _run_file(self, script: Value) -> Values:
        path = neutral(script.text, self.reader.place.home)
        code = self.reader.read(path, self.scope)
        self.reader.actions.append(Run(path.rpartition("/")[2].lower(), code_from=code.programs))
        return self.execute(code)

    def _cmdlet(self, name: str, arguments: list[Values], piped: Values) -> Values:
        call = Cmdlet(self.reader, self.scope, piped)
        call.bind(arguments)
        words = [value for argument in arguments for value in argument]
        inputs = joined(words + piped)
        texts = tuple(word.text for word in words)
        operands = tuple(value.text for values in call.positional for value in values)
        flags = frozenset("-" + parameter for parameter in call.named)
        position = len(self.reader.actions)
        code = joined(call.take("command") or piped, "\n") if name == "invoke-expression" else Value("")
        output = self.execute(code) if code.text else self._effects(name, call, words)
        statements = client_queries(name, texts, None)
        queries = tuple(action for action in statements if isinstance(action, Query))
        fed = joined(piped, "\n").text.strip(UNRESOLVED + "\n") or None
        run = Run(
            name, texts, operands, flags, fed, inputs.programs, code.programs, remote=self.scope.remote, queries=queries
        )
        self.reader.actions[position:position] = [run, *statements]
        if output is None:
            output = [inputs.saying(UNRESOLVED)]
        return [value._replace(programs=value.programs | inputs.programs | {name}) for value in output]

    def _effects(self, name: str, call: Cmdlet, words: Values) -> Values | None:
        if "whatif" in call.named:
            return []
        if name == "foreach-object":
            return words
        if name == "set-alias":
            alias = joined(call.take("name")).text.lower()
            meaning = joined(call.take("value")).text.lower()
            self._aliases[alias] = self._aliases.get(meaning, meaning)
            return []
        if name == "start-process":
            program = joined(call.take("filepath"))
            line = joined(call.take("argumentlist"), " ")
            argv = [program, *(line.saying(word) for word in cmd.split(line.text))]
            return [cmd.start(self.reader, argv, self.reader.fork(self.scope), None)]
        return HANDLERS[name](call) if name in HANDLERS else None
