"""Anthropic Messages."""

from gateway.wire.anthropic import compose, holding, reply, request
from gateway.wire.protocol import Protocol

PROTOCOL = Protocol(
    name="anthropic",
    vendor="anthropic",
    example_model="claude-opus-5",
    match=request.match,
    is_request=request.is_request,
    request_signs=request.SIGNS,
    read_request=request.read,
    assemble=reply.assemble,
    read_reply=reply.read,
    error_body=reply.error_body,
    stream_at=compose.stream_at,
    compose=compose.COMPOSER,
    holding=holding.HOLDING,
    cap_output=request.cap_output,
    drop_tools=request.drop_tools,
    disable_thinking=request.disable_thinking,
    invoke_key="anthropic_version",
    uncached=(request.BILLING_HEADER,),
)
