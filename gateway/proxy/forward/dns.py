"""Reading a DNS question and writing its answer. No I/O."""

import re
import struct
from dataclasses import dataclass

from gateway.policy.egress import Address

PTR = 12
IP_VERSIONS = {1: 4, 28: 6}  # by record type: A and AAAA
_HEADER = 12
_LONGEST_NAME = 255
_ANSWER = 0x8580  # a response, with authority, and recursion asked for and available
_NO_SUCH_NAME = 3


@dataclass(frozen=True, slots=True)
class DnsQuestion:
    name: str  # in lower case; a byte that no host name has is written as \xNN
    record_type: int
    message: bytes  # up to the question's end

    def answer(self, address: Address | None) -> bytes:
        """Without an address: the name exists, but has no record of this type."""
        if address is None:
            return self._reply(_ANSWER, 0)
        # It points at the question's name, and may not be cached, so that each lookup is on record.
        record = struct.pack("!HHHIH", 0xC000 | _HEADER, self.record_type, 1, 0, len(address.packed))
        return self._reply(_ANSWER, 1) + record + address.packed

    def no_such_name(self) -> bytes:
        return self._reply(_ANSWER | _NO_SUCH_NAME, 0)

    def _reply(self, flags: int, records: int) -> bytes:
        return self.message[:2] + struct.pack("!5H", flags, 1, records, 0, 0) + self.message[_HEADER:]


def read_question(message: bytes) -> DnsQuestion | None:
    """None unless the message is a query with one question."""
    if len(message) <= _HEADER or message[2] & 0xF8 or message[4:6] != b"\0\1":
        return None
    labels = []
    at = _HEADER
    while at < len(message) and 0 < message[at] < 64:
        end = at + 1 + message[at]
        labels.append(re.sub(rb"[^\w-]", lambda odd: b"\\x%02x" % odd[0][0], message[at + 1 : end].lower()))
        at = end
    if at + 5 > len(message) or message[at] or at - _HEADER >= _LONGEST_NAME:
        return None
    return DnsQuestion(b".".join(labels).decode() or ".", int.from_bytes(message[at + 1 : at + 3]), message[: at + 5])
