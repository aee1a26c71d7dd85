"""Reading the reply of a finished exchange."""

from gateway.config.upstreams import without_secrets
from gateway.record.exchange import MAX_REPLY, Exchange
from gateway.record.faults import Faults
from gateway.wire import encoding, jsonio, replies
from gateway.wire.view import Reply


def read_reply(exchange: Exchange, faults: Faults) -> Reply:
    """Empty if there was none, or if it cannot be read."""
    if exchange.reply_bytes > MAX_REPLY:
        note_unreadable(exchange, faults, f"only the first {MAX_REPLY >> 20} MB of the reply were metered")
    if not exchange.chunks:
        return Reply()
    try:
        if exchange.transport == "websocket":
            return replies.from_events(exchange.protocol, map(jsonio.loads_if_sparse, exchange.chunks))
        coding = exchange.reply_headers.get("content-encoding", "")
        body = encoding.decode(b"".join(exchange.chunks), coding, MAX_REPLY)
        if (exchange.status or 0) >= 400:
            return replies.read_error(exchange.protocol, body)
        return replies.read(exchange.protocol, body, exchange.target.path)
    except (ValueError, RecursionError) as error:
        if exchange.ending == "complete":
            note_unreadable(exchange, faults, f"the reply could not be read ({error})")
        return Reply()


def note_unreadable(exchange: Exchange, faults: Faults, note: str) -> None:
    exchange.notes.append(note)
    faults.report("unreadable", f"Relayed {without_secrets(exchange.target.path)}, but {note}.")


def outcome_of(exchange: Exchange, reply: Reply) -> str:
    if exchange.ending == "blocked":
        return "blocked"
    if reply.error or (exchange.status or 0) >= 300:
        return "error"
    if reply.ended:  # clients often hang up as soon as they have the last event
        return "complete"
    if exchange.ending == "complete" and reply.streamed and exchange.reply_bytes <= MAX_REPLY:
        exchange.error = "the stream ended before the reply did"
        return "error"
    return exchange.ending
