"""OpenAI Responses."""

from gateway.wire.common import openai_error
from gateway.wire.protocol import Protocol
from gateway.wire.responses import compose, holding, reply, request, socket
from gateway.wire.stateful import Keeping, Socket

PROTOCOL = Protocol(
    name="openai-responses",
    vendor="openai",
    example_model="gpt-5.5",
    match=request.match,
    is_request=request.is_request,
    request_signs=request.SIGNS,
    read_request=request.read,
    assemble=reply.assemble,
    read_reply=reply.read,
    error_body=openai_error,
    error_event=reply.error_event,
    stream_at=lambda path: compose.STREAM,
    compose=compose.COMPOSER,
    holding=holding.HOLDING,
    cap_output=request.cap_output,
    drop_tools=request.drop_tools,
    disable_thinking=request.disable_thinking,
    stored_path=request.STORED_PATH,
    socket=Socket(
        lanes=socket.Streams,
        starts_call=socket.starts_call,
        adds_input=socket.adds_input,
        ends_call=socket.ends_call,
        error_event=socket.error_event,
        read_request=compose.socket_request,
        write_event=compose.socket_event,
    ),
    keeping=Keeping(compose.history_after, compose.with_history, compose.write_compaction),
    echoed=("instructions", "tools"),
)
