"""What an image, a document or a recording costs in tokens, judged from its header and each vendor's published rule."""

import base64
import math
import re
import struct

from gateway.wire.view import Media

_HEAD = 400_000  # a JPEG's size comes after its thumbnails and colour profile
_UNKNOWN_SIZE = (1280, 960)
_PAGE = re.compile(rb"/Type\s{0,4}/Page(?![a-z])")
_PAGE_TOKENS = {"anthropic": 1600, "openai": 500, "gemini": 520}
_BYTES_PER_PAGE = 60_000  # when a PDF's page objects are compressed out of sight
_BYTES_PER_TOKEN = {"audio": 500, "video": 1000}


def tokens(media: Media, vendor: str) -> int:
    if vendor not in _PAGE_TOKENS:  # it resells many makers' models, of which agents mostly use Claude
        vendor = "anthropic"
    if media.type == "image":
        size = image_size(_decoded((media.data or "")[:_HEAD])) or _UNKNOWN_SIZE
        return _image_tokens(*size, vendor, media.low_detail)
    if media.data is None:
        return _PAGE_TOKENS[vendor]
    if media.type != "document":
        return max(1, len(media.data) * 3 // 4 // _BYTES_PER_TOKEN[media.type])
    data = _decoded(media.data)
    if not data.startswith(b"%PDF"):
        return max(1, len(data) // 4)
    return (len(_PAGE.findall(data)) or 1 + len(data) // _BYTES_PER_PAGE) * _PAGE_TOKENS[vendor]


def _image_tokens(width: int, height: int, vendor: str, low_detail: bool) -> int:
    if vendor == "anthropic":
        scale = min(1, 1568 / max(width, height))
        return min(1600, math.ceil(width * height * scale**2 / 750))
    if vendor == "gemini":
        return 258 * min(6, math.ceil(width / 768) * math.ceil(height / 768))
    if low_detail:
        return 85
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    return 85 + 170 * math.ceil(width * scale / 512) * math.ceil(height * scale / 512)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        return b""


def image_size(data: bytes) -> tuple[int, int] | None:
    """Width and height of a PNG, GIF, WebP or JPEG."""
    try:
        size = _size(data)
    except (struct.error, IndexError):
        return None
    return (size[0], size[1]) if size and min(size) > 0 else None


def _size(data: bytes) -> tuple[int, ...] | None:
    if data.startswith(b"\x89PNG"):
        return struct.unpack_from(">II", data, 16)
    if data.startswith(b"GIF8"):
        return struct.unpack_from("<HH", data, 6)
    if data[8:16] == b"WEBPVP8X":
        return tuple(1 + int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
    if data[8:16] == b"WEBPVP8L":
        bits = int.from_bytes(data[21:25], "little")
        return 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF)
    if data[8:16] == b"WEBPVP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    if data.startswith(b"\xff\xd8"):
        at = 2
        while data[at] == 0xFF:
            if 0xC0 <= data[at + 1] <= 0xCF and data[at + 1] not in (0xC4, 0xC8, 0xCC):
                return struct.unpack_from(">HH", data, at + 5)[::-1]
            at += 2 + struct.unpack_from(">H", data, at + 2)[0]
    return None
