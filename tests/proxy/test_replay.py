import anthropic
import pytest

from gateway.lab.demo import MODELS, Agent, demo_model
from gateway.store import contents
from tests.support import MESSAGES, answer, ask


@pytest.mark.parametrize("protocol", MODELS)
async def test_an_agent_repeats_its_work_at_no_cost(gateway, upstream, protocol):
    first, second = Agent(), Agent()
    async with demo_model() as model:
        live = await gateway(model.url)
        await first.work(live.url, protocol)
    recorded = await live.calls(5)
    replay = await gateway(upstream.url, replay="last")
    await second.work(replay.url, protocol)
    again = (await replay.calls(5))[5:]
    assert second.files == first.files != Agent().files and not upstream.seen
    assert [call["note"] for call in again] == [f"replay of call {call['id']}" for call in recorded]
    assert [call["input_tokens"] for call in again] == [call["input_tokens"] for call in recorded]
    assert {call["cost_usd"] for call in again} == {0}
    assert len({call["session"] for call in again} - {recorded[0]["session"]}) == 1
    assert contents.reply_of(live.db, again[2]["id"]) == contents.reply_of(live.db, recorded[2]["id"])


async def test_the_sdk_streams_a_plain_recording_then_diverges_then_runs_out(gateway, upstream, caplog):
    live = await gateway(upstream.url)
    upstream.reply = answer("Recorded.") | {"role": "assistant", "model": "claude-sonnet-4-5"}
    await live.send(MESSAGES, ask("On 2026-12-01 in /tmp/ab12x, fix the parser"))
    await live.calls(1)
    replay = await gateway(upstream.url, replay="last")
    async with anthropic.AsyncAnthropic(base_url=replay.url, api_key="dummy") as client:
        async with client.messages.stream(**ask("On 2026-12-24 in /tmp/zz9, fix the lexer")) as stream:
            assert await stream.get_final_text() == "Recorded."
        with pytest.raises(anthropic.BadRequestError, match="has run out"):
            await client.messages.create(**ask("More"))
    note = (await replay.calls(2))[1]["note"]
    assert "block 1 (user) changed" in note and "parser" in note and "lexer" in note and "2026" not in note
    assert "diverged at recorded call 1" in caplog.text and len(upstream.seen) == 1


async def test_calls_are_matched_by_content_in_any_order(gateway, upstream):
    live, headers = await gateway(upstream.url), {"user-agent": "claude-cli/2.1", "x-claude-code-session-id": "one"}
    for task in ("read the parser", "test the lexer"):
        upstream.reply = answer(task)
        await live.send(MESSAGES, ask(task), headers)
    session = (await live.calls(2))[0]["session"]
    replay = await gateway(upstream.url, replay=session)
    for task in ("test the lexer", "read the parser"):
        assert (await replay.send(MESSAGES, ask(task + " now"), headers)).json["content"][0]["text"] == task
    assert session not in {call["session"] for call in (await replay.calls(2))[2:]}
