"""Gemini generateContent, bare or in the Code Assist envelope."""

from gateway.wire.gemini import compose, holding, reply, request
from gateway.wire.protocol import Protocol

PROTOCOL = Protocol(
    name="gemini",
    vendor="gemini",
    example_model="gemini-2.5-pro",
    match=request.match,
    is_request=request.is_request,
    request_signs=request.SIGNS,
    read_request=request.read,
    assemble=reply.assemble,
    read_reply=reply.read,
    error_body=reply.error_body,
    stream_at=lambda path: compose.STREAM,
    compose=compose.COMPOSER,
    holding=holding.HOLDING,
    cap_output=request.cap_output,
    drop_tools=request.drop_tools,
    disable_thinking=request.disable_thinking,
    span_operation="generate_content",
)
