import os
import queue
import sys
import threading
import time
from contextlib import closing, suppress

import click

from gateway.analysis.held_calls import readable_arguments
from gateway.base import paths
from gateway.base.errors import UserError, printable
from gateway.cli import output, person
from gateway.store import approvals
from gateway.store.approvals import ApprovalRow
from gateway.store.database import open_store
from gateway.store.library import Database

# Whole words, since "stop" and "skip" must not allow anything.
_CHOICES = {
    "y": "once",
    "yes": "once",
    "s": "session",
    "session": "session",
    "p": "project",
    "project": "project",
    "n": "deny",
    "no": "deny",
}


@click.command()
@click.argument("id_", metavar="[ID]", required=False)
@click.option(
    "--session", "for_session", is_flag=True, help="Also allow what the same rule asks about in that session."
)
@click.option("--project", "for_project", is_flag=True, help="Also allow this same call in that project from now on.")
@click.option("--deny", is_flag=True, help="Refuse the call.")
@click.option("--watch", is_flag=True, help="Stay, and ask about each call as it is held.")
@output.json_option
def command(id_: str | None, for_session: bool, for_project: bool, deny: bool, watch: bool, as_json: bool) -> None:
    """Answer a tool call that a policy is holding. With no ID, list those that are waiting."""
    flags = {"session": for_session, "project": for_project, "deny": deny}
    chosen = [answer for answer, is_given in flags.items() if is_given]
    if chosen and (not id_ or len(chosen) > 1):
        raise click.UsageError("Give an ID, with at most one of --session, --project and --deny.")
    with output.reading() as db:
        waiting = approvals.pending(db)
        if id_ or watch:
            _refuse_the_agent(waiting)
        if id_:
            approvals.answer(db, id_, chosen[0] if chosen else "once")
            for question in waiting:
                if question["id"] == id_:
                    _show(question)
            click.echo("Refused." if deny else "Allowed.")
        elif watch:
            with closing(open_store(paths.home())) as created:
                _watch(created)
        elif as_json:
            output.print_json(waiting)
        else:
            for question in waiting:
                _show(question)
            click.echo(
                "Answer with `gateway approve ID [--session | --project | --deny]`."
                if waiting
                else "No call is waiting."
            )


def _refuse_the_agent(waiting: list[ApprovalRow]) -> None:
    if person.is_run_by_a_harness(waiting):
        raise UserError("A harness cannot approve its own calls. Answer from another terminal.")


def _show(question: ApprovalRow) -> None:
    left = max(0, question["expires_at"] - time.time())
    click.secho(
        printable(f"{question['id']}  {question['tool']}  session {question['session'][:6]}  {left:.0f} s left"),
        bold=True,
    )
    for fact in ("project", "branch", "harness"):
        _show_fact(fact, question[fact])
    if question["requests"]:
        _show_fact("you said", question["requests"][-1])
    _show_fact(f"rule {question['rule']}", question["reason"] or "no reason given")
    _show_fact("matched", question["evidence"])
    for target in question["targets"]:
        _show_fact("aimed at", f"{target['target']} {target['origin']}")
    click.echo("  the call:")
    for argument in readable_arguments(question["arguments"]):
        _show_fact(f"  {argument.name or 'input'}", argument.text)


def _show_fact(name: str, text: str | None) -> None:
    """Further lines are marked, so that none can pass for another fact."""
    if text:
        lines = printable(text, one_line=False).replace("\n", "\n      | ")
        click.echo(f"  {printable(name)}: {lines}")


def _typing() -> queue.SimpleQueue[str]:
    """What is typed, and then "" at its end. A thread reads it, since Windows cannot poll a console."""
    typing: queue.SimpleQueue[str] = queue.SimpleQueue()

    def read() -> None:
        with suppress(OSError):
            while data := os.read(sys.stdin.fileno(), 4096):
                typing.put(data.decode(errors="replace"))
        typing.put("")

    threading.Thread(target=read, name="typing", daemon=True).start()
    return typing


def _watch(db: Database) -> None:
    click.echo("Waiting for calls to approve. Ctrl-C stops.")
    shown = None
    typing = _typing()
    while True:
        approvals.watching(db)
        question = next(iter(approvals.pending(db)), None)
        if question and question["id"] != shown:
            _show(question)
            lasting = "" if question["locked"] else "s: this rule for the session, p: this call in this project, "
            click.echo(f"Allow? y: once, {lasting}n: no > ", nl=False)
        elif shown and not question:
            click.echo("\nIt is no longer waiting.")
        shown = question["id"] if question else None
        try:
            typed = typing.get(timeout=0.25)
        except queue.Empty:
            continue
        if not typed:
            return
        if shown and (choice := _CHOICES.get(typed.strip().lower())):
            try:
                approvals.answer(db, shown, choice)
            except UserError as error:
                click.echo(str(error))
        shown = None
