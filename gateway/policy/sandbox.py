"""The `[sandbox]` table of a policy: how `gateway run --sandbox` is widened or narrowed."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from gateway.base.userfiles import Strict
from gateway.policy.egress import HostPattern


def _check_path(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("this is not a path. For the workspace itself, write '.'")
    if text.startswith("$"):
        raise ValueError("variables are not filled in here. Start with ~ or /, or give a path in the workspace")
    return text


def _check_owner(text: str) -> str:
    pattern = HostPattern.parse(text)
    if pattern.name is not None and not re.search(r"(^|\.)[\w-]+\.[\w-]+$|^[\w-]+$", pattern.name):
        raise ValueError(f"{text!r} would let a stranger's host have the secret. Name a host, or '*.example.com'")
    return text


Owner = Annotated[str, AfterValidator(_check_owner)]
PathGlob = Annotated[str, AfterValidator(_check_path)]  # absolute, under ~, or relative to the workspace


class SandboxRules(Strict):
    """What `--sandbox` opens and hides. A path is a glob: absolute, under `~`, or relative to the workspace."""

    write: list[PathGlob] = Field(default=[])
    """More paths that may be written."""
    read: list[PathGlob] = Field(default=[])
    """Paths that stay in sight, though hidden by default."""
    read_only: list[PathGlob] = Field(default=[])
    """Paths that may not be written, though they lie in a writable folder."""
    hide: list[PathGlob] = Field(default=[])
    """More paths to hide."""
    pass_env: list[str] = Field(default=[])
    """Globs of the variables that are kept, though they look secret."""
    secrets: dict[str, list[Owner]] = Field(default={})
    """For each variable, the hosts at which its real value is filled in."""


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
