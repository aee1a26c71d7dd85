"""The `[history]` table of a profile."""

from typing import Literal

from pydantic import Field, field_validator

from gateway import wire
from gateway.base.userfiles import Strict
from gateway.meter.dialect import Pattern


class HistoryLayout(Strict):
    format: Literal["message-tree", "rollout", "chat-log", "message-tables"]
    variable: str  # names the harness's folder
    folders: list[str]  # where that folder is when the variable is unset
    files: list[str]  # globs in that folder
    recognise: Pattern  # searched in the start of a file given by its path, or in a database's schema
    protocol: str
    protocol_by_model: dict[str, str] = Field(default={})  # a part of a model's name -> another protocol
    ignored: list[str] = Field(default=[])  # types of line that say nothing about a call

    @field_validator("protocol", "protocol_by_model")
    @classmethod
    def _are_protocols(cls, value: str | dict[str, str]) -> str | dict[str, str]:
        names = [value] if isinstance(value, str) else value.values()
        if any(name not in wire.PROTOCOLS for name in names):
            raise ValueError(f"the protocols are {', '.join(wire.PROTOCOLS)}")
        return value

    def protocol_for(self, model: str | None) -> str:
        chosen = (name for part, name in self.protocol_by_model.items() if part in (model or ""))
        return next(chosen, self.protocol)
