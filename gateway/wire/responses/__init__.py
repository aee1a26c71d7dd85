"""OpenAI Responses."""

from gateway.wire.common import openai_error
from gateway.wire.protocol import Protocol
from gateway.wire.responses import holding, reply, request

PROTOCOL = Protocol(
    name="openai-responses",
    vendor="openai",
    match=request.match,
    read_request=request.read,
    assemble=reply.assemble,
    read_reply=reply.read,
    error_body=openai_error,
    holding=holding.HOLDING,
    cap_output=request.cap_output,
    drop_tools=request.drop_tools,
    disable_thinking=request.disable_thinking,
    has_socket=True,
    echoed=("instructions", "tools"),
)
