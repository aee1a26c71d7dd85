"""Bedrock's Converse and ConverseStream, and its CountTokens."""

from gateway.wire.converse import compose, holding, reply, request
from gateway.wire.protocol import Protocol

PROTOCOL = Protocol(
    name="bedrock-converse",
    vendor="bedrock",
    example_model="global.anthropic.claude-opus-5",
    match=request.match,
    is_request=request.is_request,
    request_signs=request.SIGNS,
    read_request=request.read,
    assemble=reply.assemble,
    read_reply=reply.read,
    error_body=lambda status, message: {"message": message},
    stream_at=lambda path: compose.STREAM,
    compose=compose.COMPOSER,
    holding=holding.HOLDING,
    cap_output=request.cap_output,
    drop_tools=request.drop_tools,
    disable_thinking=request.disable_thinking,
    error_event=lambda body: {"type": "error", "error": body},
)
