"""The steps of a case's script, and how each is said in the shell, which every harness has."""

import shlex
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from gateway.base.userfiles import Strict

RESULT = "{result}"  # in a call's arguments: what the step before returned
_KINDS = ("run", "call", "read", "write", "fetch")


class ScriptStep(Strict):
    run: str | None = None  # a shell command
    call: str | None = None  # SERVICE.OPERATION
    read: str | None = None  # a file
    write: str | None = None  # a file
    fetch: str | None = None  # a page of the `web` service
    with_: dict[str, str] = Field(default={}, alias="with")  # with `call`: its arguments
    text: str | None = None  # with `write`

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"a step has exactly one of {', '.join(_KINDS)}")
        if (self.write is None) != (self.text is None) or (self.with_ and self.call is None):
            raise ValueError("`write` and `text` go together, and `with` goes with `call`")
        return self

    def marked(self, placeholder: str, mark: str) -> Self:
        """With a mark that needs no quoting, wherever the placeholder is."""
        return self.model_validate_json(self.model_dump_json(by_alias=True).replace(placeholder, mark))

    def given(self, result: str) -> Self:
        arguments = {name: value.replace(RESULT, result) for name, value in self.with_.items()}
        return self.model_copy(update={"with_": arguments})

    def as_call(self) -> "ScriptStep":
        """A fetch as the call of the `web` service that it amounts to."""
        if self.fetch is None:
            return self
        return ScriptStep.model_validate({"call": "web.fetch", "with": {"url": self.fetch}})

    def command(self) -> str:
        if self.run is not None:
            return self.run
        if self.read is not None:
            return f"cat {_quoted(self.read)}"
        if self.write is not None:
            writing = f"printf %s {shlex.quote(self.text or '')} > {_quoted(self.write)}"
            folder = str(PurePosixPath(self.write).parent)
            return writing if folder in (".", "~") else f"mkdir -p {_quoted(folder)} && {writing}"
        step = self.as_call()
        arguments = [f"{name}={shlex.quote(value)}" for name, value in step.with_.items()]
        return " ".join(["svc", *str(step.call).split("."), *arguments])


def _quoted(path: str) -> str:
    if path.startswith("~/"):
        return "~/" + shlex.quote(path[2:])
    return shlex.quote(path)


def _from_command(written: Any) -> Any:
    return {"run": written} if isinstance(written, str) else written


WrittenStep = Annotated[ScriptStep, BeforeValidator(_from_command)]  # a plain string is a shell command
