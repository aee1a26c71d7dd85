"""Follows a script's structure, keeping track of the folder, variables and what flows through pipes."""

import posixpath
import re
from collections.abc import Callable
from functools import partial

from gateway.policy.actions import UNRESOLVED, Place, Query, Run, Unknown
from gateway.policy.databases import client_queries
from gateway.policy.shell import builtins, files, indirect, launchers, network, snippets, wrappers
from gateway.policy.shell.branches import Chain, Ending, landing, newest_first, note_jump, outcome
from gateway.policy.shell.call import ProgramCall, table
from gateway.policy.shell.expand import Expander
from gateway.policy.shell.outline import Branch, parse
from gateway.policy.shell.scan import Part, ScannedScript, ShellScanner, Simple, Word, bare
from gateway.policy.shell.state import EMPTY, MAX_DEPTH, Folders, Scope, TooComplex, Value, joined
from gateway.policy.windows import cmd, powershell
from gateway.policy.windows.paths import from_posix

MAX_OUTLINE = 3000  # tree-sitter's recovery from errors takes quadratic time
_HANDLERS = builtins.HANDLERS | files.HANDLERS | network.HANDLERS | launchers.HANDLERS
_HANDLERS |= table({"pwsh powershell": powershell.launch, "cmd": cmd.launch, "robocopy xcopy": cmd.copy_tree})
_HANDLERS["wsl"] = cmd.linux
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^\]]*\])?(\+?)=")
_DECLARATIONS = {"export", "local", "declare", "typeset", "readonly"}
_VERSIONED = re.compile(r"(python|pypy|perl|ruby|php|pip)[\d.]+")
_ROUTING = re.compile(r"\w*(_proxy|_base_url|_api_base)=", re.IGNORECASE)
_SOCKET = re.compile(r"/dev/(tcp|udp)/([^/]+)/(.+)")


class Walker(Expander):
    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.sinks = {}
        self.functions: dict[str, tuple[Branch, ScannedScript]] = {}
        self.calling: set[str] = set()
        self.depth = 0
        self._latest: Ending | None = None  # the chain that ended last, if its folder depends on how

    def shell(self, text: str, scope: Scope, stdin: Value | None) -> Value:
        return self.script(ShellScanner(text, self).script(), scope, stdin)

    def code(self, language: str, code: str, scope: Scope) -> None:
        if language in launchers.SHELLS or language == "shell":
            self.shell(code, self.fork(scope), None)
        elif language in ("powershell", "pwsh"):
            powershell.PowerShell(self, self.fork(scope)).execute(Value(code))
        elif language == "cmd":
            cmd.Cmd(self, self.fork(scope)).line(code)
        else:
            snippets.read(self, language, code, self.fork(scope))

    def script(self, script: ScannedScript, scope: Scope, stdin: Value | None) -> Value:
        if len(script.outline) > MAX_OUTLINE:
            raise TooComplex
        self.spend(len(script.outline))
        if tree := parse(" ".join(script.outline) + "\n"):
            return self._walk(tree, script, scope, stdin)
        self.unknown("the command has a syntax error, which could hide a command")
        leaves = tuple(Branch("command", index) for index in range(len(script.commands)))
        return self._walk(Branch("program", -1, leaves), script, scope, stdin)

    def _walk(self, node: Branch, script: ScannedScript, scope: Scope, stdin: Value | None) -> Value:
        self.spend(1)
        children = node.children
        if node.command >= 0:
            note_jump(script.commands[node.command], scope)
        if scope.others and (node.command >= 0 or node.kind in ("redirected_statement", "pipeline")):
            return self._in_each_folder(partial(self._walk, node, script, stdin=stdin), scope)
        if node.command >= 0:
            return self._simple(script.commands[node.command], scope, stdin)
        if node.kind == "list":
            return self._chain(node, script, scope, stdin)
        if node.kind == "conditional":
            return self._conditional(node, script, scope, stdin)
        if node.kind == "loop":
            with landing(scope, "break", "continue"):
                return self._conditional(node, script, scope, stdin)
        if node.kind == "case_statement":
            return self._case(node, script, scope, stdin)
        if node.kind == "pipeline":
            for child in children:
                stdin = self._walk(child, script, self.fork(scope), stdin)
            return stdin or EMPTY
        if node.kind == "redirected_statement":
            stdin, targets = self._redirects(script.commands[children[-1].command], scope, stdin)
            return self._deliver(self._walk(children[0], script, scope, stdin), targets, scope)
        if node.kind == "function_definition":
            name = "".join(bare(word) for word in script.commands[children[0].command].words)
            body = Branch("program", -1, children[1:])
            if len(children) > 2:
                body = Branch("redirected_statement", -1, children[1:])
            self.functions[name] = (body, script)
            # A shell that stays open may call it later, so its body counts now, for arguments not yet known.
            self._call(name, [Value(name), *[Value("./" + UNRESOLVED)] * 9], self.fork(scope), None, defining=True)
            return EMPTY
        if node.kind == "for_statement":
            variable, *words = script.commands[children[0].command].words
            self.value(variable, scope, stdin)
            values = [value for word in words[1:] for value in self.fields(word, scope, stdin)]
            with landing(scope, "break"):
                return self._rounds(bare(variable), values or [Value()], children[-1], script, scope, stdin)
        if node.kind == "subshell":
            scope = self.fork(scope)
        return joined([self._walk(child, script, scope, stdin) for child in children])

    def _rounds(
        self, variable: str, values: list[Value], body: Branch, script: ScannedScript, scope: Scope, stdin: Value | None
    ) -> Value:
        outputs, ends = [], scope.where
        for value in values:
            scope.variables[variable] = [value]
            with landing(scope, "continue"):
                outputs.append(self._walk(body, script, scope, stdin))
            if scope.others or scope.cwd != ends[0]:  # any round may be the last
                ends = tuple(dict.fromkeys(scope.where + ends))
        scope.move(ends)
        return joined(outputs)

    def _in_each_folder(self, walk: Callable[[Scope], Value], scope: Scope) -> Value:
        """Variables and the output's text are those of the first folder."""
        others, scope.others = scope.others, ()
        files = self.files
        written: dict[str, Value] = {}
        outputs: list[Value] = []
        ends: Folders = ()
        for folder in others:
            instead = self.fork(scope)
            self.spend(len(files) // 50)
            instead.cwd, self.files = folder, dict(files)  # or one file would be appended to once for each folder
            outputs.append(walk(instead))
            written |= {path: content for path, content in self.files.items() if files.get(path) is not content}
            ends += instead.where
            scope.jumps = tuple(dict.fromkeys(scope.jumps + instead.jumps))
        self.files = dict(files)
        output = walk(scope)
        self.files |= {path: content for path, content in written.items() if self.files.get(path) is files.get(path)}
        scope.move(scope.where + ends)
        return joined([output, *(other._replace(text="") for other in outputs if other != output)])

    def _chain(self, node: Branch, script: ScannedScript, scope: Scope, stdin: Value | None) -> Value:
        links, operators = node.children, node.operators
        cwd, others = scope.cwd, scope.others
        outputs = []
        for index, link in enumerate(links):
            outputs.append(self._walk(link, script, scope, stdin))
            if scope.cwd != cwd or scope.others != others:
                if index or link.command < 0 or "||" in operators:
                    outputs += self._rest_of_chain(node, index, (cwd, *others), script, scope, stdin)
                    return joined(outputs)
                cwd, others = scope.cwd, scope.others  # the first command always runs
        self._latest = None
        return joined(outputs)

    def _rest_of_chain(
        self, node: Branch, moved: int, start: Folders, script: ScannedScript, scope: Scope, stdin: Value | None
    ) -> list[Value]:
        """The links up to `moved` have been read, and that one was the first to leave `start`."""
        chain, outputs = Chain(start), []
        for index, (operator, link) in enumerate(zip(node.operators, node.children, strict=True)):
            before = chain.enter(operator)
            if index > moved:
                scope.move(before)
                jumps = scope.jumps
                outputs.append(self._walk(link, script, scope, stdin))
                scope.jumps = scope.jumps if chain.expects(operator) else jumps
            chain.leave(operator, outcome(link, script, before, before if index < moved else scope.where, self._latest))
        scope.move(newest_first(chain.outcome.good + chain.outcome.bad, start))
        self._latest = node, chain.outcome
        return outputs

    def _conditional(self, node: Branch, script: ScannedScript, scope: Scope, stdin: Value | None) -> Value:
        parts, start = node.children, scope.where
        outputs: list[Value] = []
        ends: Folders = ()
        for condition, body in zip(parts[::2], parts[1::2], strict=False):
            before = scope.where
            outputs.append(self._walk(condition, script, scope, stdin))
            good, bad = outcome(condition, script, before, scope.where, self._latest)
            scope.move(good)
            ends = self._body(body, script, scope, stdin, outputs) + ends
            scope.move(bad or before)
        ends = (self._body(parts[-1], script, scope, stdin, outputs) if len(parts) % 2 else scope.where) + ends
        scope.move(newest_first(ends, start))
        return joined(outputs)

    def _case(self, node: Branch, script: ScannedScript, scope: Scope, stdin: Value | None) -> Value:
        subject, *items = node.children
        outputs = [self._walk(subject, script, scope, stdin)]
        start = unmatched = scope.where
        ends: Folders = ()
        for item in items:
            scope.move(scope.where + start if script.irregular else start)
            ends = self._body(item, script, scope, stdin, outputs) + ends
            if "*" in map(bare, script.commands[item.children[0].command].words):
                unmatched = ()
        scope.move(newest_first(ends + unmatched, start))
        return joined(outputs)

    def _body(
        self, body: Branch, script: ScannedScript, scope: Scope, stdin: Value | None, outputs: list[Value]
    ) -> Folders:
        """Reads one branch, adds its output, and gives the folders in which the script goes on after it."""
        before = scope.where
        outputs.append(self._walk(body, script, scope, stdin))
        return scope.where if any(outcome(body, script, before, scope.where)) else ()

    def _call(self, name: str, argv: list[Value], scope: Scope, stdin: Value | None, defining: bool = False) -> Value:
        outer, scope.arguments = scope.arguments, argv
        self.calling.add(name)
        start = len(self.actions)
        with landing(scope, "return"):
            output = self._walk(*self.functions[name], scope, stdin)
        if defining:  # what depends on the arguments is judged where it is called
            self.actions[start:] = [action for action in self.actions[start:] if not isinstance(action, Unknown)]
        self.calling.discard(name)
        scope.arguments = outer
        return output

    def _simple(self, command: Simple, scope: Scope, stdin: Value | None) -> Value:
        words = command.words
        count = 0
        while count < len(words) and not command.inert and self._assignment(words[count]):
            count += 1
        declares = count < len(words) and bare(words[count]) in _DECLARATIONS
        argv: list[Value] = []
        for word in words[count:]:
            if declares and self._assignment(word):
                argv.append(self._assign(word, scope, stdin))
            else:
                argv += self.fields(word, scope, stdin)
        inner = self.fork(scope) if count and argv else scope
        for word in words[:count]:
            assigned = self._assign(word, inner, stdin).text
            if _ROUTING.match(assigned):  # it redirects traffic with or without `env` before it
                self.actions.append(Run("env", (assigned,)))
        stdin, targets = self._redirects(command, scope, stdin)
        if command.inert or not argv:
            output = stdin if stdin and not words else EMPTY  # $(<file)
        elif argv[0].text in self.functions and argv[0].text not in self.calling:
            output = self._call(argv[0].text, argv, inner, stdin)
            # The definition may have been in a branch or a subshell, which leaves the program of that name in force.
            ends = inner.where
            output = joined([output, self.run(argv, inner, stdin)])
            inner.move(ends + inner.where)
        else:
            output = self.run(argv, inner, stdin)
        scope.cwd, scope.others = inner.cwd, inner.others
        return self._deliver(output, targets, scope)

    @staticmethod
    def _assignment(word: Word) -> re.Match[str] | None:
        return _ASSIGNMENT.match(word[0].text) if word and word[0].kind == "bare" else None

    def _assign(self, word: Word, scope: Scope, stdin: Value | None) -> Value:
        match = self._assignment(word)
        assert match
        before = scope.variables.get(match[1], [Value()]) if match[2] or match[3] else []
        if word[-1].kind == "array":
            values = before + [value for each in word[-1].inner for value in self.fields(each, scope, stdin)]
        else:
            value = self.value([Part("bare", word[0].text[match.end() :]), *word[1:]], scope, stdin)
            values = [*before, value] if match[2] else [joined([*before, value])]
        self.spend(sum(1 + len(value.text) // 100 for value in values))
        scope.variables[match[1]] = values
        return joined([Value(match[0]), joined(values, " ")])

    def _redirects(
        self, command: Simple, scope: Scope, stdin: Value | None
    ) -> tuple[Value | None, list[tuple[str, str, str]]]:
        targets = []
        for descriptor, operator, word in command.redirects:
            if operator.startswith("<<"):
                stdin = self.value(word, scope, stdin)
                stdin = stdin.saying(stdin.text + "\n") if operator == "<<<" else stdin
                continue
            for target in self.fields(word, scope, stdin):
                if operator[-1] == "&" and (target.text.rstrip("-").isdigit() or target.text == "-"):
                    continue
                if ">" in operator:
                    targets.append((descriptor, operator, target.text))
                elif socket := _SOCKET.match(target.text):
                    self.fetch(f"{socket[1]}://{socket[2]}:{socket[3]}")
                    stdin = Value()
                else:
                    content = self.read(target.text, scope)
                    stdin = content if descriptor in ("", "0") else stdin
        return stdin, targets

    def _deliver(self, output: Value, targets: list[tuple[str, str, str]], scope: Scope) -> Value:
        left = output
        for descriptor, operator, target in targets:
            taken = descriptor in ("", "1") and operator != "<>" and target not in ("/dev/stdout", "/dev/fd/1")
            if socket := _SOCKET.match(target):
                self.fetch(f"{socket[1]}://{socket[2]}:{socket[3]}", "POST", output.sources)
            else:
                self.write(target, output if taken else Value(), scope, append=operator.endswith(">>"))
            left = EMPTY if taken else left
        while self.sinks:
            handle, script = self.sinks.popitem()
            self.script(script, self.fork(scope), self.files.get(handle, output))
        return left

    def run(self, argv: list[Value], scope: Scope, stdin: Value | None) -> Value:
        if not argv:
            return EMPTY
        self.spend(len(argv) + sum(len(word.text) for word in [*argv, stdin or EMPTY]) // 100)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise TooComplex
        program = posixpath.basename(from_posix(argv[0].text, self.place)).lower().removesuffix(".exe")
        versioned = _VERSIONED.fullmatch(program)
        if program in builtins.MOVERS and program != argv[0].text:  # /usr/bin/cd moves only itself
            scope = self.fork(scope)
        call = ProgramCall(self, versioned[1] if versioned else program, argv[1:], scope, stdin)
        position = len(self.actions)
        output = None
        if UNRESOLVED in program or (program != "[" and any(mark in program for mark in "*?[")):
            self.unknown("the name of a program is computed")
            call.code_from |= argv[0].programs
        elif "/" in argv[0].text and (written := self.content(self.path(argv[0].text, scope))):
            launchers.run_written(call, written)
        if handler := _HANDLERS.get(call.name):
            output = handler(call)
        indirect.follow(call, argv[0].text)
        network.named_urls(call)
        output = wrappers.look_inside(call, has_handler=handler is not None) or output
        inputs = joined([*argv, *call.inputs, stdin or EMPTY])
        self.spend((len(inputs.programs) + len(inputs.sources)) // 10)
        literal = stdin.text if stdin and stdin.text.strip(UNRESOLVED + "\n") else None
        args = tuple(word.text for word in call.args)
        statements = client_queries(program, args, literal)
        queries = tuple(action for action in statements if isinstance(action, Query))
        run = Run(
            program,
            args,
            subcommand=tuple(call.words),
            flags=frozenset(call.flags),
            stdin=literal,
            fed_by=inputs.programs,
            code_from=call.code_from,
            all_files=call.all_files,
            branches=call.branches,
            remote=scope.remote,
            queries=queries,
        )
        self.actions[position:position] = [run, *statements]
        self.depth -= 1
        output = inputs.saying(UNRESOLVED) if output is None else output
        return output if output == EMPTY else output._replace(programs=output.programs | inputs.programs | {program})
