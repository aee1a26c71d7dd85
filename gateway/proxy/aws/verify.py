"""Whether a request, as it arrived, was signed with a given secret."""

import hmac
import re
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from urllib.parse import quote, unquote

from aiohttp import web

from gateway.config.clouds import AwsSignature

MAX_AGE_MINUTES = 5
_TIMESTAMP = re.compile(r"\d{8}T\d{6}Z", re.ASCII)


def is_fresh(request: web.BaseRequest, signature: AwsSignature) -> bool:
    timestamp = request.headers.get("x-amz-date", "")
    if not (_TIMESTAMP.fullmatch(timestamp) and timestamp.startswith(signature.day)):
        return False
    try:
        signed_at = datetime.fromisoformat(timestamp)
    except ValueError:
        return False
    return abs(datetime.now(UTC) - signed_at) <= timedelta(minutes=MAX_AGE_MINUTES)


def is_signed_with(secret: str, request: web.BaseRequest, body_hash: str, signature: AwsSignature) -> bool:
    """It must cover the host, or a request that was meant for elsewhere would do."""
    if "host" not in signature.headers:
        return False
    scope = [signature.day, signature.region, signature.service.signing_name, "aws4_request"]
    request_hash = sha256(_raw(_canonical(request, body_hash, signature.headers))).hexdigest()
    statement = "\n".join(["AWS4-HMAC-SHA256", request.headers.get("x-amz-date", ""), "/".join(scope), request_hash])
    digest = _raw("AWS4" + secret)
    for part in (*scope, statement):
        digest = hmac.digest(digest, _raw(part), "sha256")
    return hmac.compare_digest(digest.hex(), signature.digest)


def _canonical(request: web.BaseRequest, body_hash: str, signed_headers: list[str]) -> str:
    path, _, query = request.raw_path.partition("?")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    parameters = sorted((_encoded(name), _encoded(value)) for name, _, value in pairs)
    lines = [
        request.method,
        quote(_raw(re.sub("//+", "/", path))),  # already encoded once, and SigV4 encodes it again
        "&".join(f"{name}={value}" for name, value in parameters),
    ]
    for name in signed_headers:
        values = [" ".join(value.split()) for value in request.headers.getall(name, ())]
        lines.append(f"{name}:{','.join(values)}")
    return "\n".join([*lines, "", ";".join(signed_headers), body_hash])


def _encoded(text: str) -> str:
    return quote(_raw(unquote(text)), safe="")


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
