"""Working out whose a session is: from a live call, or from a request that was stored without this."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gateway.base import projects
from gateway.base.recent import Recent
from gateway.config.options import Config
from gateway.harnesses import opening
from gateway.harnesses.profile import Profile, load_profiles
from gateway.harnesses.recognise import profile_of
from gateway.meter.threads import Thread
from gateway.record.requests import Reading
from gateway.store import contents
from gateway.store.attribution import Attribution, Unattributed, attribute
from gateway.store.database import writing
from gateway.store.library import Database
from gateway.wire import PROTOCOLS
from gateway.wire.view import Block, Endpoint


class Attributor:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._user = projects.current_user()
        self._settled: Recent[str, bool] = Recent(256)  # sessions whose first prompt has been seen

    def of_call(self, reading: Reading, thread: Thread) -> Attribution | None:
        """None once there is nothing to add. Only the main thread speaks for the owner and the project."""
        if self._settled.get(thread.session):
            return None
        if thread.kind != "main" or not reading.is_readable:
            return Attribution(user=self._user)
        given = str(self._config.workspace or "")
        blocks = reading.request.blocks
        folder = opening.stated_workspace(blocks, reading.profile.workspace) or given
        stated = _stated(blocks, reading.profile, folder)
        self._settled.put(thread.session, bool(stated.prompt))
        return replace(
            stated,
            branch=stated.branch or (projects.branch_at(folder) if folder else None),
            user=self._user,
            prompt=stated.prompt if self._config.bodies else None,
        )


def attribute_stored(db: Database, home: Path, sessions: list[Unattributed]) -> None:
    """The user is not known for these, and today's checkout says nothing of their branch."""
    profiles = load_profiles(home)
    attributions = {}
    for session in sessions:
        profile = profile_of(profiles, session.harness)
        blocks = _stored_blocks(db, session)
        attributions[session.id] = _stated(blocks, profile, opening.stated_workspace(blocks, profile.workspace))
    with writing(db):
        for id_, attribution in attributions.items():
            attribute(db, id_, attribution)


def _stored_blocks(db: Database, session: Unattributed) -> Sequence[Block]:
    body = contents.request_of(db, session.first_call)
    if not isinstance(body, dict) or session.protocol not in PROTOCOLS:
        return []
    return PROTOCOLS[session.protocol].read_request(body, Endpoint()).blocks


def _stated(blocks: Sequence[Block], profile: Profile, folder: str | None) -> Attribution:
    return Attribution(
        project=projects.project_at(folder) if folder else None,
        branch=opening.stated_branch(blocks, profile.branch),
        prompt=opening.first_prompt(blocks, profile.prompt),
    )
