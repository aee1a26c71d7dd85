"""Reading generateContent replies."""

import re
from collections.abc import Iterable

from gateway.wire import common
from gateway.wire.gemini.request import read_call
from gateway.wire.jsonio import Json, Object, arr, count, dig, obj, objects, string
from gateway.wire.view import Reasoning, Reply, Text, Usage

_OUTPUT_LIMITS = ("MAX_TOKENS", "CONTINUATION")
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_TRAFFIC_TIERS = {"ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}
_PATH_STEP = re.compile(r"\[(\d{1,6})\]|\['([^']*)'\]|\.([^.\[]+)")


def unwrap(body: Object) -> Object:
    return obj(body.get("response")) or body


def assemble(events: Iterable[Object]) -> Object:
    body: Object = {}
    candidates: dict[int, Object] = {}
    for event in map(unwrap, events):
        counted = obj(body.get("usageMetadata"))
        body |= event
        if counted and not count(dig(event, "usageMetadata", "promptTokenCount")):
            stated = {key: value for key, value in obj(event.get("usageMetadata")).items() if value}
            body["usageMetadata"] = counted | stated
        for _, candidate in objects(event.get("candidates")):
            merged = candidates.setdefault(
                count(candidate.get("index")) or 0, {"content": {"role": "model", "parts": []}}
            )
            merged |= {key: value for key, value in candidate.items() if key != "content" and value != {}}
            for _, part in objects(dig(candidate, "content", "parts")):
                add_part(merged["content"]["parts"], part)
    if not any(candidate.get("finishReason") for candidate in candidates.values()):
        # Until the last chunk the output counts are a running figure, or missing.
        body["usageMetadata"] = common.pick(
            obj(body.get("usageMetadata")), "promptTokenCount", "cachedContentTokenCount", "toolUsePromptTokenCount"
        )
    return body | {"candidates": list(candidates.values())}


def add_part(parts: list[Object], part: Object) -> None:
    last = parts[-1] if parts else {}
    call = part.get("functionCall")
    if isinstance(call, dict) and dig(last, "functionCall", "willContinue") and not call.get("name"):
        _continue_call(last["functionCall"], call)
    elif isinstance(call, dict):
        parts.append(part | {"functionCall": {key: value for key, value in call.items() if key != "partialArgs"}})
        _continue_call(parts[-1]["functionCall"], call)
    elif _is_plain_text(last) and _is_plain_text(part) and last.get("thought") == part.get("thought"):
        last["text"] += part["text"]
    else:
        parts.append(dict(part))


def _is_plain_text(part: Object) -> bool:
    return isinstance(part.get("text"), str) and part.keys() <= {"text", "thought"}


def _continue_call(call: Object, piece: Object) -> None:
    """Vertex streams arguments as values at JSON paths, a string possibly in several pieces."""
    for _, argument in objects(piece.get("partialArgs")):
        spellings = _PATH_STEP.findall(string(argument.get("jsonPath")))
        steps = [int(index) if index else quoted or plain for index, quoted, plain in spellings]
        value = next((argument[key] for key in ("stringValue", "numberValue", "boolValue") if key in argument), None)
        call["args"] = _placed(call.get("args"), steps[:64], value)
    call.pop("willContinue", None)
    if piece.get("willContinue"):
        call["willContinue"] = True


def _placed(current: Json, steps: list[str | int], value: Json) -> Json:
    if not steps:
        return current + value if isinstance(current, str) and isinstance(value, str) else value
    step, *rest = steps
    if isinstance(step, str):
        return obj(current) | {step: _placed(dig(current, step), rest, value)}
    items = arr(current)
    return [*items[:step], _placed(dig(items, step), rest, value), *items[step + 1 :]]


def read(body: Object) -> Reply:
    inner = unwrap(body)
    candidates = [candidate for _, candidate in objects(inner.get("candidates"))]
    stops = [string(candidate.get("finishReason")) for candidate in candidates]
    stop = next(filter(None, stops), string(dig(inner, "promptFeedback", "blockReason"))) or None
    reply = Reply(
        body,
        id=string(inner.get("responseId")) or None,
        model=string(inner.get("modelVersion")).removeprefix("models/") or None,
        usage=_usage(obj(inner.get("usageMetadata")), ended=stop is not None),
        stop=stop,
        limit="output" if any(reason in _OUTPUT_LIMITS for reason in stops) else None,
        ended=stop is not None,
        error=common.error_message(inner["error"]) if inner.get("error") else None,
        tier=_tier(obj(inner.get("usageMetadata"))),
    )
    reply.usage.searches = _searches(candidates, reply.model or "")
    if "totalTokens" in inner:  # the answer to countTokens
        reply.usage, reply.ended = Usage(input=count(inner["totalTokens"]), output=0), True
    for candidate in candidates:
        for _, part in objects(dig(candidate, "content", "parts")):
            if call := read_call(part):
                reply.items.append(call)
            elif text := string(part.get("text")):
                reply.items.append(Reasoning(text) if part.get("thought") else Text(text))
    return reply


def _usage(usage: Object, ended: bool) -> Usage:
    prompt = count(usage.get("promptTokenCount"))
    answer, thoughts = count(usage.get("candidatesTokenCount")), count(usage.get("thoughtsTokenCount"))
    # The API leaves out a count that is zero, so once it reports usage a missing count is a known zero.
    has_output = answer is not None or thoughts is not None or (ended and prompt is not None)
    tool_use = count(usage.get("toolUsePromptTokenCount")) or 0
    return Usage(
        input=None if prompt is None else prompt + tool_use,
        cache_read=None if prompt is None else count(usage.get("cachedContentTokenCount")) or 0,
        output=(answer or 0) + (thoughts or 0) if has_output else None,
        reasoning=thoughts or 0 if has_output else None,
        prompt=prompt if tool_use else None,
        context=prompt if tool_use else None,
        audio_input=_modality(usage.get("promptTokensDetails"), "AUDIO"),
        audio_output=_modality(usage.get("candidatesTokensDetails"), "AUDIO"),
        image_output=_modality(usage.get("candidatesTokensDetails"), "IMAGE"),
    )


def _tier(usage: Object) -> dict[str, str]:
    """The Gemini API says `serviceTier`, and Vertex `trafficType`."""
    stated = string(usage.get("serviceTier")).lower().removeprefix("service_tier_")
    tier = _TRAFFIC_TIERS.get(string(usage.get("trafficType")), stated)
    return {"service_tier": tier} if tier else {}


def _searches(candidates: list[Object], model: str) -> int | None:
    """Gemini 3 and later bill each distinct query; earlier models bill a grounded prompt once."""
    lists = [arr(dig(candidate, "groundingMetadata", "webSearchQueries")) for candidate in candidates]
    queries = {query for queries in lists for query in queries if string(query)}
    if not queries:
        return None
    return 1 if model.startswith(("gemini-1.", "gemini-2.")) else len(queries)


def _modality(details: Json, name: str) -> int | None:
    return next((count(item.get("tokenCount")) for _, item in objects(details) if item.get("modality") == name), None)


def error_body(status: int, message: str) -> Json:
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}
