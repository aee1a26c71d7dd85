"""Reading Chat Completions replies."""

from collections import defaultdict
from collections.abc import Iterable

from gateway.wire import charges, common
from gateway.wire.chat.request import calls_in, form_of, read_call
from gateway.wire.chat.streamed_calls import StreamedCalls
from gateway.wire.jsonio import Json, Object, arr, count, dig, obj, objects, string
from gateway.wire.view import Reasoning, Reply, Text, Usage

_TEXT_FIELDS = ("content", "reasoning_content", "reasoning", "refusal")
_OUTPUT_LIMITS = ("length", "max_tokens", "max_output_tokens")
_CONTEXT_LIMITS = ("model_context_window_exceeded", "model_length")
_FAILURES = ("error", "network_error", "insufficient_system_resource")


class Choice:
    """One choice, gathered from its deltas."""

    def __init__(self) -> None:
        self.finish: Json = None
        self._message: Object = {"role": "assistant", "content": None}
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._streamed = StreamedCalls()

    def add(self, choice: Object) -> None:
        self.finish = choice.get("finish_reason") or self.finish
        for key, value in obj(choice.get("delta") or choice.get("message")).items():
            if key in _TEXT_FIELDS and isinstance(value, str):
                self._texts[key].append(value)
            elif key == "content":
                for item in _parts(value):
                    self._texts["content" if isinstance(item, Text) else "reasoning_content"].append(item.text)
            elif key in ("tool_calls", "function_call"):
                for delta in calls_in({key: value}):
                    self._streamed.add(delta, form_of(delta), is_legacy=key == "function_call")
            elif isinstance(value, list):
                self._message[key] = arr(self._message.get(key)) + value
            elif value is not None:
                self._message[key] = value

    def message(self) -> Object:
        message = self._message | {key: "".join(texts) for key, texts in self._texts.items()}
        if self._streamed.calls:
            message["tool_calls"] = [call.item() for call in self._streamed.calls]
        return message


def assemble(events: Iterable[Object]) -> Object:
    body: Object = {}
    choices: dict[int, Choice] = defaultdict(Choice)
    for event in events:
        counted = body.get("usage")
        body |= {key: value for key, value in event.items() if value and key not in ("choices", "obfuscation")}
        for _, choice in objects(event.get("choices")):
            choices[count(choice.get("index")) or 0].add(choice)
            body |= {key: choice[key] for key in ("usage", "error") if choice.get(key)}
        if _total(counted) and not _total(body.get("usage")):  # zeros after the real counts
            body["usage"] = obj(body.get("usage")) | obj(counted)
    body["object"] = "chat.completion"
    body["choices"] = [
        {"index": index, "message": choice.message(), "finish_reason": choice.finish}
        for index, choice in sorted(choices.items())
    ]
    return body


def _total(usage: Json) -> int:
    return sum(count(dig(usage, key)) or 0 for key in ("prompt_tokens", "completion_tokens"))


def read(body: Object) -> Reply:
    choices = [choice for _, choice in objects(body.get("choices"))]
    stops = [string(choice.get("finish_reason")) for choice in choices]
    native = [string(choice.get("native_finish_reason")).lower() for choice in choices]
    usage = obj(body.get("usage") or dig(body, "x_groq", "usage") or dig(choices, 0, "usage"))
    error = body.get("error") or dig(choices, 0, "error") or next((stop for stop in stops if stop in _FAILURES), None)
    if body.get("object") == "error":
        error = body
    reply = Reply(
        body,
        id=string(body.get("id")) or None,
        model=string(body.get("model")) or None,
        usage=_usage(usage),
        stop=next(filter(None, stops), None),
        ended=any(stops) or (bool(choices) and bool(usage)),
        error=common.error_message(error) if error else None,
        tier={"service_tier": tier} if (tier := string(body.get("service_tier"))) else {},
        diagnosis=body.get("prompt_cache_diagnostics"),
    )
    charges.read_local_runtime(reply, body)
    if any(stop.lower() in _OUTPUT_LIMITS for stop in stops + native):
        reply.limit = "output"
    elif any(stop in _CONTEXT_LIMITS for stop in stops + native):
        reply.limit = "context"
    for choice in choices:
        message = obj(choice.get("message"))
        if reasoning := string(message.get("reasoning_content") or message.get("reasoning")):
            reply.items.append(Reasoning(reasoning))
        reply.items += _parts(message.get("content") or message.get("refusal"))
        reply.items += [read_call(item) for item in calls_in(message)]
    return reply


def _parts(content: Json) -> list[Text | Reasoning]:
    if isinstance(content, str):
        return [Text(content)] if content else []
    items: list[Text | Reasoning] = []
    for _, part in objects(content):
        if part.get("type") == "thinking":
            thinking = part.get("thinking")
            items.append(Reasoning(string(thinking) or "".join(string(dig(piece, "text")) for piece in arr(thinking))))
        elif text := string(part.get("text")):
            items.append(Text(text))
    return items


def _usage(usage: Object) -> Usage:
    prompt, output = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    inputs, outputs = obj(usage.get("prompt_tokens_details")), obj(usage.get("completion_tokens_details"))
    reasoning = charges.first_count(outputs.get("reasoning_tokens"), usage.get("reasoning_tokens"))
    # Gemini and xAI leave reasoning out of completion_tokens; only the total shows it.
    if (
        prompt is not None
        and output is not None
        and (gap := (count(usage.get("total_tokens")) or 0) - prompt - output) > 0
    ):
        cached_apart = sum(count(usage.get(f"cache_{verb}_input_tokens")) or 0 for verb in ("read", "creation"))
        if gap == cached_apart:
            prompt += gap
        else:
            output += gap
            reasoning = reasoning or gap
    return Usage(
        input=prompt,
        cache_read=charges.first_count(
            inputs.get("cached_tokens"),
            *map(
                usage.get, ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens")
            ),
        ),
        cache_write=charges.cache_writes(usage, inputs),
        cache_write_long=charges.long_cache_writes(usage, inputs),
        output=output,
        reasoning=reasoning,
        audio_input=count(inputs.get("audio_tokens")),
        audio_output=count(outputs.get("audio_tokens")),
        billed_usd=charges.billed(usage),
    )
