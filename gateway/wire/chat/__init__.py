"""OpenAI Chat Completions, and the vendors that follow it."""

from gateway.wire.chat import compose, holding, reply, request
from gateway.wire.common import openai_error
from gateway.wire.protocol import Protocol

PROTOCOL = Protocol(
    name="openai-chat",
    vendor="openai",
    example_model="gpt-5.5",
    match=request.match,
    is_request=request.is_request,
    request_signs=request.SIGNS,
    read_request=request.read,
    assemble=reply.assemble,
    read_reply=reply.read,
    error_body=openai_error,
    stream_at=lambda path: compose.STREAM,
    compose=compose.COMPOSER,
    holding=holding.HOLDING,
    cap_output=request.cap_output,
    drop_tools=request.drop_tools,
    disable_thinking=request.disable_thinking,
    stored_path=request.STORED_PATH,
)
