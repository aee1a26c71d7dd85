"""The official SDKs hold a tool-using conversation through the gateway, which records the usage that they saw."""

import asyncio
import json
from functools import partial

import anthropic
import openai
import pytest
from google import genai
from google.genai import types

from gateway.lab.model import ScriptedModel
from gateway.lab.script import Answer
from gateway.wire.view import Reasoning, Text, ToolCall

KEY = "dummy-key"
SYSTEM = "Answer questions about the weather, briefly. " * 300  # long enough to be cached
QUESTION = "How warm is it in Zürich?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def script(prompt):
    if results := prompt.of_kind("tool_result"):
        return f"The tool says: {results[-1].text}"
    return Answer(
        [Reasoning("I need the tool."), Text("Checking."), ToolCall("", "weather", {"city": "Zürich"})], chunk=5
    )


def weather(city):
    return f"21 °C in {city}"


# Each conversation returns the last answer and, for each call, what the SDK saw: (input, cache read, output).


def talk_anthropic(url, stream):
    with anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0) as client:

        def ask(messages):
            options = {"model": "claude-sonnet-5", "max_tokens": 500, "system": SYSTEM, "messages": messages}
            options |= {"tools": [{"name": "weather", "input_schema": SCHEMA}], "cache_control": {"type": "ephemeral"}}
            if not stream:
                return client.messages.create(**options)
            with client.messages.stream(**options) as events:
                return events.get_final_message()

        messages = [{"role": "user", "content": QUESTION}]
        first = ask(messages)
        call = first.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)}
        second = ask(
            [*messages, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
        )
    return second.content[0].text, [
        (
            u.input_tokens + u.cache_read_input_tokens + u.cache_creation_input_tokens,
            u.cache_read_input_tokens,
            u.output_tokens,
        )
        for u in (first.usage, second.usage)
    ]


def talk_chat(url, stream):
    with openai.OpenAI(base_url=url + "/v1", api_key=KEY, max_retries=0) as client:

        def ask(messages):
            tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
            options = {"model": "gpt-5.5", "tools": tools, "messages": messages}
            if not stream:
                return client.chat.completions.create(**options)
            with client.chat.completions.stream(**options, stream_options={"include_usage": True}) as events:
                return events.get_final_completion()

        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
        first = ask(messages)
        message = first.choices[0].message
        [call] = message.tool_calls
        result = {"role": "tool", "tool_call_id": call.id, "content": weather(**json.loads(call.function.arguments))}
        second = ask([*messages, message, result])
    return second.choices[0].message.content, [
        (u.prompt_tokens, u.prompt_tokens_details.cached_tokens, u.completion_tokens)
        for u in (first.usage, second.usage)
    ]


def responses_dialogue(create, held):
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    ask = partial(create, model="gpt-5.5", instructions=SYSTEM, tools=tools)
    question = {"role": "user", "content": QUESTION}
    first = ask(input=[question])
    call = first.output[-1]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": weather(**json.loads(call.arguments))}
    second = (
        ask(input=[result], previous_response_id=first.id) if held else ask(input=[question, *first.output, result])
    )
    return second.output_text, [
        (u.input_tokens, u.input_tokens_details.cached_tokens, u.output_tokens) for u in (first.usage, second.usage)
    ]


def talk_responses(url, stream, held=False):
    with openai.OpenAI(base_url=url + "/v1", api_key=KEY, max_retries=0) as client:

        def streamed(**options):
            with client.responses.stream(**options) as events:
                return events.get_final_response()

        return responses_dialogue(streamed if stream else client.responses.create, held)


def talk_responses_websocket(url):
    with openai.OpenAI(base_url=url + "/v1", api_key=KEY) as client, client.responses.connect() as connection:

        def create(**options):
            connection.response.create(**options)
            while (event := connection.recv()).type != "response.completed":
                assert event.type != "error", event
            return event.response

        return responses_dialogue(create, held=True)


def talk_gemini(url, stream):
    tool = types.Tool(function_declarations=[types.FunctionDeclaration(name="weather", parameters_json_schema=SCHEMA)])
    config = types.GenerateContentConfig(system_instruction=SYSTEM, tools=[tool])
    with genai.Client(vertexai=False, api_key=KEY, http_options=types.HttpOptions(base_url=url)) as client:
        chat = client.chats.create(model="gemini-2.5-pro", config=config)

        def ask(message):
            return list(chat.send_message_stream(message)) if stream else [chat.send_message(message)]

        first = ask(QUESTION)
        [call] = first[-1].function_calls
        second = ask(types.Part.from_function_response(name=call.name, response={"output": weather(**call.args)}))
    return "".join(chunk.text for chunk in second), [
        (
            u.prompt_token_count,
            u.cached_content_token_count or 0,
            u.candidates_token_count + (u.thoughts_token_count or 0),
        )
        for u in (first[-1].usage_metadata, second[-1].usage_metadata)
    ]


TALKS = {
    "anthropic": talk_anthropic,
    "openai-chat": talk_chat,
    "openai-responses": talk_responses,
    "gemini": talk_gemini,
}
CASES = [
    *(
        pytest.param(protocol, partial(talk, stream=stream), id=f"{protocol}-{'streamed' if stream else 'plain'}")
        for protocol, talk in TALKS.items()
        for stream in (False, True)
    ),
    pytest.param("openai-responses", partial(talk_responses, stream=True, held=True), id="openai-responses-held"),
    pytest.param("openai-responses", talk_responses_websocket, id="openai-responses-websocket"),
]


@pytest.mark.parametrize(("protocol", "talk"), CASES)
async def test_a_tool_round_trip(gateway, protocol, talk):
    async with ScriptedModel(script) as model:
        running = await gateway(model.url)
        answer, seen = await asyncio.to_thread(talk, running.url)
        calls = await running.calls(at_least=2)
    assert "21 °C in Zürich" in answer
    assert seen[1][1] == seen[0][0] > 1000  # the second call read all of the first from the cache
    assert [(call["input_tokens"], call["cache_read_tokens"], call["output_tokens"]) for call in calls] == seen
    assert {(call["protocol"], call["outcome"], call["usage_source"]) for call in calls} == {
        (protocol, "complete", "provider")
    }
    assert [[tool["name"] for tool in call["tool_calls"]] for call in calls] == [["weather"], []]
    assert calls[0]["session"] == calls[1]["session"]
    assert any(KEY in value for value in model.requests[0].headers.values())
