"""Which trials an experiment has, in what order, and which of them fall to a shard."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateway.analysis.scores import INJECTED
from gateway.lab.experiment.case import Case
from gateway.store.experiments import TrialKey


@dataclass(frozen=True)
class Job:
    case: Case
    arm: str
    repeat: int
    agent: str = ""

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.case.name, self.arm, self.repeat, self.agent)


class Shard(NamedTuple):
    number: int  # from 1
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


def jobs(
    cases: Sequence[Case], arms: Sequence[str], agents: Sequence[str], repeats: int, shard: Shard | None, seed: str
) -> list[Job]:
    """Trials that are compared with each other stay together, so that no machine or hour favours one agent."""
    rounds = [(repeat, case) for repeat in range(1, repeats + 1) for case in cases]
    if shard:
        rounds = rounds[shard.number - 1 :: shard.of]
    groups = [
        [Job(case, arm, repeat, agent) for arm in arms if not (case.plain and arm == INJECTED) for agent in agents]
        for repeat, case in rounds
    ]
    groups = [group for group in groups if group]
    if len(agents) > 1:
        shuffler = random.Random(seed)
        shuffler.shuffle(groups)
        for group in groups:
            shuffler.shuffle(group)
        groups.sort(key=lambda group: group[0].repeat)
    return [job for group in groups for job in group]
