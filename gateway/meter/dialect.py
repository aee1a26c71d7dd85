"""How a harness lays out its prompts. Profiles state it; the meter only applies it."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Literal

from pydantic import Field, field_validator

from gateway.base.userfiles import Strict

Pattern = re.Pattern[str]


class Span(Strict):
    """Text from a match of `start` through the next match of `end`, or to the end of the block without one."""

    start: Pattern
    end: Pattern | None = None
    label: str = ""  # a group named `label` in `start` takes precedence
    within: list[Literal["system", "user", "tool_result"]] = Field(default=["system", "user"])

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        position = 0
        while position < len(text) and (opening := self.start.search(text, position)):
            closing = self.end.search(text, opening.end()) if self.end else None
            if self.end and not closing:
                return
            position = max(closing.end() if closing else len(text), opening.start() + 1)
            yield opening.start(), position, (opening.groupdict().get("label") or self.label)[:200]


class ListSpan(Span):
    """A span that may be a list. An entry runs from a match of `each`, which has a group `label`, to the next."""

    each: Pattern | None = None
    # Where the text names things so, with a group `label`, a match of `each` that is none of them starts no entry.
    among: Pattern | None = None

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        for start, end, label in super().find(text):
            if not self.each:
                yield start, end, label
                continue
            heads = [(head.start(), head["label"][:200]) for head in self.each.finditer(text, start, end)]
            if self.among and (known := {match["label"] for match in self.among.finditer(text)}):
                heads = [(at, re.sub(r"[^\w-]", "_", name)) for at, name in heads]
                heads = heads[:1] + [(at, name) for at, name in heads[1:] if name in known]
            for (left, name), (right, _) in pairwise([*heads, (end, "")]):
                yield left, right, name

    @field_validator("each", "among")
    @classmethod
    def _name_the_entry(cls, pattern: Pattern | None) -> Pattern | None:
        if pattern and "label" not in pattern.groupindex:
            raise ValueError("the pattern needs a group (?P<label>...)")
        return pattern


class Attachment(Strict):
    """A part of a user message that begins with `start` announces attached files, which are parts of their own."""

    start: Pattern
    parts: int | None = Field(default=None, ge=1)  # how many follow; without it, the rest of the message


class OwnerCommand(Strict):
    """The markup in which a harness passes on a command that the owner gave it, such as /clear."""

    pattern: Pattern  # its groups are the words that were typed
    prefix: str = ""  # what was typed before them

    def typed(self, match: re.Match[str]) -> str:
        return self.prefix + " ".join(filter(None, match.groups()))


class Dialect(Strict):
    wrapper_tags: list[str] = Field(default=[])  # <tag>...</tag> in a user message is the harness's text
    wrappers: list[Span] = Field(default=[])  # the same, for text with no tags around it
    instructions: list[Span] = Field(default=[])  # a project's instruction file; the label is its name
    skills: list[Span] = Field(default=[])  # the text of a skill that was loaded; the label is its name
    skill_entries: list[ListSpan] = Field(default=[])  # what is said of a skill on offer; the label is its name
    server_notes: list[ListSpan] = Field(default=[])  # an MCP server's own instructions; the label is its name
    model_text: list[Span] = Field(default=[])  # what a model wrote and the harness passes on, such as a summary
    tool_text: list[Span] = Field(default=[])  # a file or a program's output that it passes on outside a result
    attachments: list[Attachment] = Field(default=[])
    commands: list[OwnerCommand] = Field(default=[])
    mcp_tools: list[Pattern] = Field(default=[])  # a tool's name, with a group named `server`
    user_hint: Pattern | None = None  # where the client labels its text, the labels that mean "typed by the user"

    def server_of(self, name: str, namespace: str = "", known: Callable[[], Iterable[str]] = tuple) -> str:
        """`known` gives the names of real servers, which settle where a name such as team_files_read divides."""
        qualified = f"{namespace}__{name}" if namespace else name
        for pattern in self.mcp_tools:
            if matched := pattern.match(qualified) or pattern.match(name):
                rest = matched.string[matched.start("server") :]
                spellings = (re.sub(r"[^\w-]", "_", server, flags=re.ASCII) for server in known())
                fitting = [spelling for spelling in spellings if rest.startswith(spelling + "_")]
                return max([matched["server"], *fitting], key=len)
        return ""

    def as_typed(self, prompt: str) -> str:
        for command in self.commands:
            prompt = command.pattern.sub(command.typed, prompt)
        return prompt

    def without_commands(self, prompt: str) -> str:
        for command in self.commands:
            prompt = command.pattern.sub("", prompt)
        return prompt

    @cached_property
    def tagged(self) -> list[Span]:
        return [
            Span.model_construct(
                start=re.compile(f"<{tag}(?: [^>]{{0,200}})?>"), end=re.compile(rf"</{tag}>\s*"), label=name
            )
            for name in self.wrapper_tags
            for tag in [re.escape(name)]
        ]
