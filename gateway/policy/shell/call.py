"""One program's arguments, sorted into flags, their values and operands."""

from collections.abc import Callable

from gateway.policy.shell.options import VALUED, VALUED_AFTER
from gateway.policy.shell.state import EMPTY, STDIN, Access, Scope, ShellReader, Value

type Handler = Callable[["ProgramCall"], Value | None]  # gives the program's output, where something is known of it


def table(handlers: dict[str, Handler]) -> dict[str, Handler]:
    return {name: handler for names, handler in handlers.items() for name in names.split()}


class ProgramCall:
    def __init__(self, reader: ShellReader, name: str, args: list[Value], scope: Scope, stdin: Value | None) -> None:
        self.reader, self.name, self.args, self.scope, self.stdin = reader, name, args, scope, stdin
        self.code_from: frozenset[str] = frozenset()
        self.all_files = False
        self.branches: tuple[str, ...] = (reader.branch,) if reader.branch else ()
        self.inputs: list[Value] = []  # the files that it reads
        self.sort()

    def sort(self, limit: int | None = None, last: tuple[str, ...] = ()) -> list[Value]:
        """Sorts the arguments, up to `limit` operands and the options after them, or to the value of an option in
        `last`. Gives the rest, which belongs to another program."""
        self.flags: set[str] = set()
        self.options: list[tuple[str, Value]] = []
        self.operands: list[Value] = []
        usual = VALUED.get(self.name, frozenset())
        valued = usual | more if (more := VALUED_AFTER.get((self.name,))) else usual
        index, ended = 0, False
        while index < len(self.args) and not (self.options and self.options[-1][0] in last):
            word = self.args[index]
            text = word.text
            index += 1
            if ended or len(text) < 2 or text[0] != "-":
                if len(self.operands) == limit:
                    return self.args[index - 1 :]
                self.operands.append(word)
                if len(self.operands) < 4:
                    valued = usual | more if (more := VALUED_AFTER.get((self.name, *self.words))) else usual
                continue
            if text == "--":
                ended = True
                continue
            name, equals, value = text.partition("=")
            self.flags.add(text)
            if text[1] != "-" and name not in valued:
                if equals:
                    self.flags.add(name)
                for position, letter in enumerate(name[1:40], 2):
                    if not letter.isalnum():
                        break
                    self.flags.add("-" + letter)
                    if "-" + letter in valued:
                        name, value = "-" + letter, text[position:]
                        equals = value
                        break
            self.flags.add(name)
            if equals:
                self.options.append((name, word.saying(value)))
            elif name in valued and index < len(self.args):
                self.options.append((name, self.args[index]))
                index += 1
        return self.args[index:]

    @property
    def words(self) -> list[str]:
        return [word.text for word in self.operands]

    def has(self, *flags: str) -> bool:
        return not self.flags.isdisjoint(flags)

    def values(self, *flags: str) -> list[Value]:
        return [value for flag, value in self.options if flag in flags]

    def last(self, *flags: str) -> str:
        values = self.values(*flags)
        return values[-1].text if values else ""

    def touch(self, access: Access, paths: list[str], recursive: bool = False) -> None:
        for path in paths:
            self.reader.touch(access, path, self.scope, recursive)

    def read(self, path: str, recursive: bool = False) -> Value:
        content = (self.stdin or EMPTY) if path in STDIN else self.reader.read(path, self.scope, recursive)
        self.inputs.append(content)
        return content

    def child(self, *folder_flags: str) -> Scope:
        """The scope of a program that this one starts."""
        scope = self.reader.fork(self.scope)
        for folder in self.values(*folder_flags):
            scope.cwd = self.reader.path(folder.text, scope)
        return scope
