"""The options by which every listing is narrowed."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from gateway.base import paths, units
from gateway.base.projects import project_at
from gateway.cli.parameters import with_options
from gateway.store.filters import Filter

NO_MATCH = "No recorded call matches. `gateway report --by project` (or model, branch, user, day) shows what there is."
_OPTIONS = (
    click.option("--since", metavar="WHEN", help="Only since an age (12h, 7d) or a date."),
    click.option("--until", metavar="WHEN", help="Only up to an age, or to the end of a date."),
    click.option("--project", metavar="NAME|DIR", help="Only this project; `.` is the one here."),
    click.option("--branch", metavar="GLOB", help="Only this git branch."),
    click.option("--user", metavar="GLOB", help="Only this user."),
    click.option("--model", metavar="GLOB", help="Only this model, such as '*opus*'."),
)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as one argument, `filter_`."""

    @functools.wraps(command)
    def with_filter(**options: Any) -> None:
        since = options.pop("since")
        until = options.pop("until")
        filter_ = Filter(
            since=None if since is None else units.moment(since),
            until=None if until is None else units.end_of(until),
            project=_project(options.pop("project")),
            branch=options.pop("branch"),
            user=options.pop("user"),
            model=options.pop("model"),
        )
        if filter_.since is not None and not filter_.covers(max(filter_.since, 0)):
            raise click.UsageError(f"--since {since} is not before --until {until}.")
        command(filter_=filter_, **options)

    with_options(_OPTIONS)(with_filter)
    return with_filter


def _project(word: str | None) -> str | None:
    """A folder stands for the path of its repository."""
    if word is None or not (word in (".", "..") or os.sep in word):
        return word
    if word.startswith("*"):
        return word
    return project_at(str(paths.absolute(word))).path
