"""gateway audit"""

import os
import sqlite3
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from gateway.analysis.unused import unused
from gateway.audit.findings import SEVERITIES, Audit
from gateway.audit.sarif import sarif
from gateway.audit.scan import scan
from gateway.base.errors import UserError, printable
from gateway.base.units import plural
from gateway.cli.output import json_option, print_json, reading

_COLOURS = {"high": "red", "medium": "yellow", "low": "cyan"}


# Paths are plain text: click would refuse a bad one with status 2, which here means a high finding.
@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--user", is_flag=True, help="Read your own settings too.")
@json_option
@click.option("--sarif", "as_sarif", is_flag=True, help="Print SARIF 2.1.0.")
@click.option("--format", "form", type=click.Choice(["text", "json", "sarif"]), default="text", help="What to print.")
def command(paths: tuple[str, ...], user: bool, as_json: bool, as_sarif: bool, form: str) -> None:
    """Check harnesses' settings for risks. PATH is a project folder (default: this one) or a file.

    Exits with 3 if something could not be read, else 2 for a high finding, 1 for a medium one, or 0.
    """
    audit = scan([Path(path) for path in paths or (".",)], os.environ if user else None)
    try:
        with reading() as db:
            audit.findings += unused(db, audit)
    except (UserError, sqlite3.Error, OSError) as error:
        click.echo(printable(f"The recordings were left out. {error}"), err=True)
    if as_sarif or form == "sarif":
        print_json(sarif(audit))
    elif as_json or form == "json":
        print_json([asdict(finding) for finding in audit.ranked() + audit.unread])
    else:
        _print(audit)
    for problem in audit.problems:
        click.echo(f"Error: {printable(problem)}", err=True)
    raise SystemExit(audit.status())


def _print(audit: Audit) -> None:
    findings = audit.ranked()
    for finding in findings:
        label = click.style(f"{finding.severity} {finding.check}", fg=_COLOURS[finding.severity], bold=True)
        click.echo(f"{printable(finding.file)}:{finding.line}: {label}: {printable(finding.where)}")
        click.echo(f"    {printable(finding.message)}\n    Fix: {printable(finding.fix)}\n")
    counts = Counter(finding.severity for finding in findings)
    if audit.files or audit.unread:
        by_severity = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES)
        skipped = f" Incomplete: {plural(len(audit.unread), 'item')} not checked." if audit.unread else ""
        click.echo(f"{plural(len(audit.files), 'file')} read: {by_severity}.{skipped}")
    else:
        click.echo("No harness settings found. Name a project folder or a file, or add --user.")
