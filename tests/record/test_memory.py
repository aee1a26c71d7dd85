from gateway.base import memory
from gateway.record import recorder
from tests.support import MESSAGES, ask, until


async def test_memory_is_given_back_in_a_pause_and_never_during_a_call(gateway, upstream, monkeypatch):
    releases, looks = [], []
    monkeypatch.setattr(recorder, "_WORTH_RELEASING", 1)
    monkeypatch.setattr(recorder, "_RELEASE_SECONDS", 0.01)
    monkeypatch.setattr(memory, "release", lambda: releases.append(len(looks)))
    running = await gateway(upstream.url)
    running.gateway.recorder.is_relaying = lambda: looks.append(None) or len(looks) < 3
    await running.send(MESSAGES, ask())
    await until(lambda: releases)
    assert releases[0] == 3
