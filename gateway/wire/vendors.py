"""The built-in upstreams, and what a request reveals about which one it is meant for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gateway.wire.view import Endpoint


@dataclass(frozen=True, slots=True)
class Vendor:
    url: str
    protocol: str  # whose error shape its clients expect
    version: str = ""  # put before a model path that has no version
    drops_v1: bool = False  # clients add /v1, and this vendor does not have it


VENDORS = {
    "anthropic": Vendor("https://api.anthropic.com", "anthropic", version="/v1"),
    "openai": Vendor("https://api.openai.com/v1", "openai-chat"),
    "chatgpt": Vendor("https://chatgpt.com/backend-api/codex", "openai-responses", drops_v1=True),
    "gemini": Vendor("https://generativelanguage.googleapis.com", "gemini", version="/v1beta"),
    "code-assist": Vendor("https://cloudcode-pa.googleapis.com", "gemini"),
    "openrouter": Vendor("https://openrouter.ai/api/v1", "openai-chat"),
    "deepseek": Vendor("https://api.deepseek.com", "openai-chat"),
}

CREDENTIAL_HEADER = re.compile(
    r"""authorization | cookie | token | secret | password | credential | (^|[-_])(auth|authentication|jwt)$
    | (api|access|subscription)[-_]?key
    | [-_]key$ (?<!idempotency.key) (?<!websocket.key) (?<!cache.key) (?<!session.key) (?<!routing.key)""",
    re.IGNORECASE | re.VERBOSE,
)
_CLOUD_HOST = re.compile(
    r"aiplatform(\.\w+\.rep)?\.googleapis\.com$|\.(openai|services\.ai)\.azure\.com$|^bedrock-|^aws-external-anthropic\."
)
_KEY_PREFIX = re.compile(r"sk-ant-([a-z]{3,5}\d\d-)?|sk-or-(v1-)?|sk-proj-|sk-|AIza|")
REQUEST_ID_HEADERS = ("request-id", "x-request-id")


def vendor_for(endpoint: Endpoint | None, path: str, headers: Mapping[str, str]) -> str | None:
    """`headers` must be case-insensitive. None when nothing says: a guess could hand a key to the wrong company."""
    if "chatgpt-account-id" in headers and (endpoint is None or endpoint.vendor == "openai"):
        return "chatgpt"
    if endpoint and endpoint.vendor:
        return endpoint.vendor
    bearer = headers.get("authorization", "").removeprefix("Bearer ")
    if "anthropic-version" in headers or bearer.startswith("sk-ant-") or path == "/api/hello":
        return "anthropic"
    if path.startswith("/v1internal"):
        return "code-assist"
    if "x-goog-api-key" in headers or re.match(r"/(upload/)?v1(alpha|beta)/", path):
        return "gemini"
    if path.startswith("/backend-api/codex/"):
        return "chatgpt"
    if "OpenAI/" in headers.get("user-agent", "") or "originator" in headers or bearer.startswith("sk-proj-"):
        return "openai"
    return None


def key_issuer(headers: Mapping[str, str]) -> str | None:
    """The vendor whose key this plainly is."""
    key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
    prefixes = {"sk-ant-": "anthropic", "sk-or-": "openrouter", "sk-proj-": "openai", "AIza": "gemini"}
    return next((name for prefix, name in prefixes.items() if key.startswith(prefix)), None)


def key_prefix(key: str) -> str:
    """The public start of a key, by which clients tell its vendor and its kind."""
    prefix = _KEY_PREFIX.match(key)
    return prefix[0] if prefix else ""


def is_model_host(host: str) -> bool:
    return any(vendor.url.split("/")[2] == host for vendor in VENDORS.values()) or bool(_CLOUD_HOST.search(host))


def takes_output_limit(url: str, headers: Mapping[str, str]) -> bool:
    """The backend of a ChatGPT login is reported to answer one with a 400."""
    return "chatgpt-account-id" not in headers and not url.startswith(VENDORS["chatgpt"].url)


def request_headers(vendor: str, key: str) -> dict[str, str]:
    """For a request of the gateway's own, in the protocol that this vendor defines. The key may be empty."""
    headers = {"content-type": "application/json"}
    if vendor == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
    if not key:
        return headers
    if vendor == "anthropic":
        return headers | {"x-api-key": key}
    if vendor == "gemini":
        return headers | {"x-goog-api-key": key}
    return headers | {"authorization": f"Bearer {key}"}
