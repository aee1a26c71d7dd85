"""Telling a model that the user runs from one that is bought. An address cannot: a proxy is on loopback too."""

import re
from collections.abc import Collection, Sequence
from ipaddress import ip_address
from urllib.parse import urlsplit

from gateway.wire.charges import LOCAL_RUNTIME

_WEIGHTS = re.compile(
    r":(latest|cloud|e?[\d.]+(x\d+)?[bm])\b"  # an Ollama tag
    r"|[-_.:/](gguf|mlx|awq|gptq|i?q\d_[k01x])",  # a file format or a quantisation
    re.IGNORECASE,
)
_RUNTIME = re.compile(r"ollama|llama[-_.]?cpp|lm[-_]?studio|vllm", re.IGNORECASE)
_OLLAMA_ADDRESS = re.compile(r"https?://[^/]*:11434(/|$)")


def has_signs(models: Sequence[str], url: str, upstream: str, tier: Collection[tuple[str, str]]) -> bool:
    if LOCAL_RUNTIME in tier or _RUNTIME.fullmatch(upstream) or _OLLAMA_ADDRESS.match(url):
        return True
    return any(map(_WEIGHTS.search, models))


def is_own_machine(models: Sequence[str], url: str) -> bool:
    """On this machine or its private network, and not one that Ollama passes on to its paid service."""
    if any(model.endswith((":cloud", "-cloud")) for model in models):
        return False
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or host.endswith(".local") or ip_address(host).is_private
    except ValueError:
        return False
