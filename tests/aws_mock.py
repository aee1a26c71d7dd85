"""The scripted model behind a check of SigV4 that shares no code with the gateway or botocore."""

import hashlib
import hmac
import re
from urllib.parse import quote

from aiohttp import web

from gateway.lab.model import ScriptedModel

KEY_ID = "DUMMYKEYID0001"
# Each key id has its own secret and token, so that a test can hand out new keys as a login would.
SECRET = "dummy-secret-of-"
TOKEN = "dummy-session-of-"


def variables(key_id=KEY_ID):
    return {"AWS_ACCESS_KEY_ID": key_id, "AWS_SECRET_ACCESS_KEY": SECRET + key_id, "AWS_SESSION_TOKEN": TOKEN + key_id}


def verified(method, target, headers, body):
    """The key id, region and service of a rightly signed request; else None."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    found = re.fullmatch(pattern, headers.get("authorization", ""))
    if not found:
        return None
    key_id, scope, names, given = found.groups()
    signed = names.split(";")
    required = {"host", *(name.lower() for name in headers if name.lower().startswith("x-amz-"))}
    body_hash = hashlib.sha256(body).hexdigest()
    if not required <= set(signed) or headers.get("x-amz-security-token") != TOKEN + key_id:
        return None
    if headers.get("x-amz-content-sha256", body_hash) != body_hash:
        return None
    path, _, query = target.partition("?")
    listed = "".join(f"{name}:{headers[name].strip()}\n" for name in signed)
    canonical = "\n".join([method, quote(path), "&".join(sorted(query.split("&"))), listed, names, body_hash])
    text = f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    key = f"AWS4{SECRET}{key_id}".encode()
    for part in scope.split("/"):
        key = hmac.new(key, part.encode(), hashlib.sha256).digest()
    is_right = hmac.new(key, text.encode(), hashlib.sha256).hexdigest() == given
    return (key_id, *scope.split("/")[1:3]) if is_right else None


class SignedModel(ScriptedModel):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.signers = []  # what `verified` said of each request

    async def _handle(self, http):
        self.signers.append(verified(http.method, http.raw_path, http.headers, await http.read()))
        if self.signers[-1] is None:
            return web.json_response({"message": "The signature is wrong."}, status=403)
        return await super()._handle(http)
