"""What a guard may assume about a request that belongs to none of the protocols."""

import re
from typing import Literal

from gateway.wire.jsonio import Json, is_crowded, loads_or_none

type Exposure = Literal["harmless", "unreadable", "unknown"]

# Model and agent APIs whose replies can ask the client to run a tool.
_UNREADABLE = re.compile(
    r"""
      /interactions(/[^/]+(/cancel)?)?$ | Bidi                                      # Gemini
    | /(converse(-stream)?|invoke(-with-response-stream)?)$                         # Bedrock
    | /agentAliases/[^/]+/sessions/[^/]+/text$
    | /api/chat$                                                                    # Ollama
    | /realtime(/calls)?$ | /live/sessions(/[^/]+/(attach|fork))?$                  # OpenAI
    | /threads(/[^/]+)?/runs(/.+)?$ | /chatkit/threads/[^/]+(/items)?$
    | /agents/sessions(/[^/]+)?$ | /agents/sessions/.+/(items|turns(/[^/]+)?)$
    | /sessions/[^/]+(/threads/[^/]+)?/(events|stream|events/stream)$               # OpenAI and Anthropic
    | /messages/batches/[^/]+/results$                                              # Anthropic
    """,
    re.VERBOSE,
)
_HARMLESS = re.compile(
    r"""
      /(embeddings|embed|rerank|moderations|tokenize|detokenize)$
    | /models(/[^/:]+)?$
    | /(files|uploads|vector_stores|skills)(/[^/]+(/(content|parts|complete|cancel|search|versions))?)?$
    | /(audio/(speech|transcriptions|translations)|images/(generations|edits|variations))$
    | :(embedContent|batchEmbedContents|asyncBatchEmbedContent|computeTokens)$
    | /v1internal:(loadCodeAssist|onboardUser|retrieveUserQuota|listExperiments|recordCodeAssistMetrics)$
    | /api/(hello|tags|version|show|event_logging/.+)$
    | ^/?$ | /(health|props|key|credits)$
    """,
    re.VERBOSE,
)
# This takes tools only to store them, for a later call that the guard does read.
_STORES_TOOLS = re.compile(r"/cachedContents(/[^/]+)?$")
_TOOL_KEYS = ("tools", "functions", "toolConfig", "tool_config")
_ENVELOPE_DEPTH = 3


def unlisted(method: str, path: str, body: bytes) -> Exposure:
    """Whether the reply can hold tool calls: "harmless" if not, "unreadable" if so. `body` may be left empty."""
    path = path.partition("?")[0].rstrip("/")
    if method in ("HEAD", "OPTIONS") or _STORES_TOOLS.search(path):
        return "harmless"
    if _UNREADABLE.search(path) or _offers_tools(body):
        return "unreadable"
    if _HARMLESS.search(path):
        return "harmless"
    return "unknown"


def _offers_tools(body: bytes) -> bool:
    if not any(f'"{key}"'.encode() in body for key in _TOOL_KEYS):
        return False
    return is_crowded(body) or _has_tools(loads_or_none(body), _ENVELOPE_DEPTH)


def _has_tools(value: Json, depth: int) -> bool:
    """Tools may sit inside an envelope, or in each request of a batch."""
    if isinstance(value, list):
        return depth > 0 and any(_has_tools(item, depth - 1) for item in value)
    if not isinstance(value, dict):
        return False
    if any(_is_definitions(value.get(key)) for key in _TOOL_KEYS):
        return True
    return depth > 0 and any(_has_tools(item, depth - 1) for item in value.values())


def _is_definitions(value: Json) -> bool:
    """A count of tools or a list of their names, as telemetry has, offers nothing."""
    if isinstance(value, list):
        return any(isinstance(item, dict) for item in value)
    return isinstance(value, dict) and bool(value)
