"""Reading a session's history back from the store."""

from collections.abc import Mapping

from gateway import wire
from gateway.guard.history import History
from gateway.harnesses.profile import Profile
from gateway.harnesses.recognise import profile_of
from gateway.record.requests import Reading, fingerprint
from gateway.store import contents, queries, transcripts
from gateway.store.contents import Walk
from gateway.store.library import Database
from gateway.store.rows import TRANSCRIPT, CallRecord
from gateway.wire.view import Endpoint, Request


def add_call(
    history: History, db: Database, profiles: Mapping[str, Profile], call: CallRecord, walk: Walk | None = None
) -> None:
    """Add a recorded request and its reply. One that was stored without its text leaves a gap."""
    request = request_of(db, call, walk)
    if request is None:
        history.mark_gap(call["thread"])
        return
    history.add_request(reading_of(request, profiles, call), call["thread"], call["kind"])
    add_reply(history, db, call)


def reading_of(request: Request, profiles: Mapping[str, Profile], call: CallRecord) -> Reading:
    profile = profile_of(profiles, call["harness"])
    fingerprints = [fingerprint(block, "", profile.prompt) for block in request.blocks]
    return Reading(request, call["harness"], profile, fingerprints)


def add_reply(history: History, db: Database, call: CallRecord) -> None:
    body = contents.reply_of(db, call["id"])
    if body is not None:
        history.add_reply(wire.PROTOCOLS[call["protocol"]].read_reply(body), call["thread"])


def add_chain(history: History, db: Database, profiles: Mapping[str, Profile], reply_id: str) -> None:
    """Add the calls that led to a reply whose history the provider keeps, as far back as they are missing."""
    chain: list[CallRecord] = []
    wanted: str | None = reply_id
    while wanted and not history.reaches(wanted):
        replied = queries.call_with_reply(db, wanted, before=chain[-1]["id"] if chain else None)
        if replied is None:
            break
        chain.append(queries.call(db, str(replied["id"])))
        request = request_of(db, chain[-1])
        wanted = request.previous_id if request else None
    for call in reversed(chain):
        add_call(history, db, profiles, call)


def request_of(db: Database, call: CallRecord, walk: Walk | None = None) -> Request | None:
    """A `walk` with frames makes it quicker to read many calls in turn."""
    if call["transport"] == TRANSCRIPT:
        return transcripts.request_of(db, call["id"])
    walk = walk or Walk(db, with_frames=True)
    body = contents.rebuilt(db, walk.resolve(call["id"]))
    return None if body is None else wire.PROTOCOLS[call["protocol"]].read_request(body, Endpoint())
