"""Calls as OpenTelemetry spans, by the GenAI conventions: a trace for each session, a span for each call."""

import base64
import logging
import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from hashlib import sha256
from itertools import batched
from urllib.parse import urlsplit

from gateway import wire
from gateway.base.errors import UserError
from gateway.meter import catalogue
from gateway.store.rows import CallRecord
from gateway.wire import bedrock
from gateway.wire.jsonio import Json, dumps

try:
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
except ImportError:
    raise UserError("OTLP needs OpenTelemetry's SDK: pip install 'harness-proxy[otlp]'") from None

_BATCH = 512
_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_PROVIDERS = {  # where the conventions' name is not that of our upstream, or of genai-prices' provider
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "chatgpt": "openai",
    "code-assist": "gcp.gen_ai",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "moonshotai": "moonshot_ai",
    "x-ai": "x_ai",
    "xai": "x_ai",
}
_HOSTS = {  # which genai-prices does not tell apart
    r"aiplatform\.([\w.-]+\.)?googleapis\.com$": "gcp.vertex_ai",
    r"^cloudcode-pa\.googleapis\.com$": "gcp.gen_ai",
    r"\.(services|models)\.ai\.azure\.com$": "azure.ai.inference",
    r"^bedrock-.*\.(aws|amazonaws\.com)$": "aws.bedrock",
}
_ATTRIBUTES = {
    "gen_ai.conversation.id": "session",
    "gen_ai.request.model": "model",
    "gen_ai.request.max_tokens": "max_output_tokens",
    "gen_ai.response.model": "served_model",
    "gen_ai.response.id": "response_id",
    "gen_ai.usage.input_tokens": "input_tokens",
    "gen_ai.usage.output_tokens": "output_tokens",
    "gen_ai.usage.cache_read.input_tokens": "cache_read_tokens",
    "gen_ai.usage.cache_creation.input_tokens": "cache_write_tokens",
    "gen_ai.usage.reasoning.output_tokens": "reasoning_tokens",
    "http.response.status_code": "status",
} | {
    f"gateway.{key}": key
    for key in ("harness", "label", "kind", "outcome", "usage_source", "preamble_tokens", "truncated", "cost_usd")
}


def endpoint_in_environment() -> bool:
    return any(map(os.environ.get, _VARIABLES))


def _resource() -> Resource:
    named = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    return Resource.create({} if named else {"service.name": "gateway"})


def _id(name: str, size: int) -> int:
    """Derived, so that a call which is sent twice is the same span."""
    return int.from_bytes(sha256(name.encode()).digest()[:size])


def _provider(call: CallRecord, host: str, protocol_vendor: str) -> str:
    """By the address, else the upstream's name, else the model's maker. A protocol says least: many copy OpenAI's."""
    for pattern, name in _HOSTS.items():
        if re.search(pattern, host):
            return name
    if bedrock.call_at(call["url"] or ""):  # a private endpoint has a host of its own
        return _PROVIDERS["aws"]
    listed = catalogue.current()
    if provider := listed.provider_at(call["url"] or ""):
        name = provider.id
    else:
        name = call["upstream"] or listed.maker_of(call["served_model"] or call["model"] or "") or protocol_vendor
    return _PROVIDERS.get(name, name)


def _span(call: CallRecord, resource: Resource) -> ReadableSpan:
    protocol = wire.PROTOCOLS.get(call["protocol"])
    vendor = protocol.vendor if protocol else call["protocol"]
    address = urlsplit(call["url"] or "")
    operation = protocol.span_operation if protocol else "chat"
    failed = call["outcome"] in ("error", "blocked")
    error_type = str(call["status"]) if (call["status"] or 0) >= 400 else "_OTHER"
    attributes: dict[str, Json] = {name: call.get(key) for name, key in _ATTRIBUTES.items()} | {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _provider(call, address.hostname or "", vendor),
        "gen_ai.response.finish_reasons": [call["stop_reason"]] if call["stop_reason"] else None,
        "server.address": address.hostname,
        "server.port": address.port or {"https": 443, "http": 80}.get(address.scheme),
        "error.type": error_type if failed else None,
        "gateway.tool_calls": [tool["name"] for tool in call["tool_calls"]] or None,
        "gateway.cache_break.cause": call["cache_break"] and call["cache_break"]["cause"],
        **{f"gateway.parts.{part}": tokens for part, tokens in (call["parts"] or {}).items()},
    }
    start = round(datetime.fromisoformat(call["started_at"]).timestamp() * 1000) * 1_000_000
    return ReadableSpan(
        f"{operation} {call['model'] or ''}".strip(),
        SpanContext(_id(call["session"], 16), _id(call["uid"], 8), False, TraceFlags(TraceFlags.SAMPLED)),
        resource=resource,
        attributes={name: value for name, value in attributes.items() if value is not None},
        kind=SpanKind.CLIENT,
        status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
        start_time=start,
        end_time=start + round((call["duration_ms"] or 0) * 1e6),
        instrumentation_scope=InstrumentationScope("gateway"),
    )


def _batches(calls: Iterable[CallRecord]) -> Iterator[tuple[ReadableSpan, ...]]:
    resource = _resource()
    return batched((_span(call, resource) for call in calls), _BATCH)


def _exporter(endpoint: str | None) -> OTLPSpanExporter:
    if endpoint is None:
        return OTLPSpanExporter()
    try:
        address = urlsplit(endpoint)
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ValueError
    except ValueError:
        raise UserError("The OTLP endpoint should be an http:// or https:// URL") from None
    return OTLPSpanExporter((address if address.path.strip("/") else address._replace(path="/v1/traces")).geturl())


def as_otlp(calls: Iterable[CallRecord]) -> Iterator[bytes]:
    """OTLP's file format: a JSON request on each line, with ids in hex where protobuf's own JSON has base64."""
    for batch in _batches(calls):
        request = MessageToDict(encode_spans(batch), use_integers_for_enums=True)
        for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
            span |= {key: base64.b64decode(span[key]).hex() for key in ("traceId", "spanId")}
        yield dumps(request) + b"\n"


def send(calls: Iterable[CallRecord], endpoint: str | None) -> int:
    """The SDK logs the cause of a failure to stderr."""
    exporter = _exporter(endpoint)
    sent = 0
    for batch in _batches(calls):
        if exporter.export(batch) is not SpanExportResult.SUCCESS:
            raise UserError(f"The collector did not take the spans; {sent} had been sent.")
        sent += len(batch)
    return sent


class Live:
    """Sends in batches from the SDK's own thread, so a slow collector delays nothing."""

    def __init__(self, endpoint: str | None) -> None:
        self._resource = _resource()
        self._processor = BatchSpanProcessor(_exporter(endpoint))
        sdk = logging.getLogger("opentelemetry")
        sdk.parent = logging.getLogger("gateway")  # whose warnings wait while a harness has the terminal

    def add(self, call: CallRecord) -> None:
        self._processor.on_end(_span(call, self._resource))

    def close(self) -> None:
        self._processor.shutdown()  # type: ignore[no-untyped-call]
