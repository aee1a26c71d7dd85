"""Turn a profile and the user's own set-up into the command and environment that point a harness at the gateway."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gateway.harnesses.profile import GENERIC, Profile


@dataclass
class Launch:
    argv: list[str]
    env: dict[str, str]
    upstreams: dict[str, str] = field(default_factory=dict)  # NAME -> the URL that the user had configured
    notes: list[str] = field(default_factory=list)  # warnings for the user
    hints: list[str] = field(default_factory=list)  # likely causes, should the run record no call


def profile_for(profiles: Mapping[str, Profile], command: Sequence[str]) -> str:
    return GENERIC


@contextmanager
def prepare(
    profile: Profile,
    command: Sequence[str],
    env: Mapping[str, str],
    base_url: str,
    cwd: Path,
    overridden: Collection[str] = (),
) -> Iterator[Launch]:
    ours = {"ANTHROPIC_BASE_URL": base_url, "OPENAI_BASE_URL": base_url + "/v1", "GOOGLE_GEMINI_BASE_URL": base_url}
    yield Launch(list(command), {**env, **ours})
