"""The `[sandbox]` table of a policy: how `gateway run --sandbox` is widened or narrowed."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from gateway.base.userfiles import Strict


def _check_path(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("this is not a path. For the workspace itself, write '.'")
    if text.startswith("$"):
        raise ValueError("variables are not filled in here. Start with ~ or /, or give a path in the workspace")
    return text


PathGlob = Annotated[str, AfterValidator(_check_path)]  # absolute, under ~, or relative to the workspace


class SandboxRules(Strict):
    write: list[PathGlob] = Field(default=[])
    read: list[PathGlob] = Field(default=[])  # in sight, though hidden by default
    read_only: list[PathGlob] = Field(default=[])
    hide: list[PathGlob] = Field(default=[])


def combined(tables: Sequence[SandboxRules]) -> SandboxRules:
    """The tables of several files as one. Lists add up; in a table of names, the later file wins."""
    merged: dict[str, Any] = {}
    for table in tables:
        for key, value in table:
            if isinstance(value, dict):
                merged[key] = merged.get(key, {}) | value
            else:
                merged[key] = [*merged.get(key, []), *value]
    return SandboxRules.model_construct(**merged)
