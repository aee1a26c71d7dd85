"""What Bedrock's APIs share, whichever protocol they carry: paths, model ids and errors."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from gateway.wire.view import Endpoint, Operation

# An ARN has a slash, which not every client encodes.
_PATH = re.compile(
    r".*?/model/(?P<model>arn(:|%3[Aa]).+|[^/]+)"
    r"/(?P<action>invoke|invoke-with-response-stream|converse|converse-stream|count-tokens)/*"
)
_ERROR_TYPES = {
    401: "UnrecognizedClientException",
    402: "ServiceQuotaExceededException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


class BedrockCall(NamedTuple):
    model: str  # an id, an inference profile or an ARN
    action: str

    @property
    def is_invocation(self) -> bool:
        """InvokeModel takes each model's own protocol."""
        return self.action.startswith("invoke")

    @property
    def endpoint(self) -> Endpoint:
        operation: Operation = "count_tokens" if self.action == "count-tokens" else "generate"
        return Endpoint(operation, self.model, stream=self.action.endswith("stream"))


def call_at(target: str) -> BedrockCall | None:
    """The call that a path or a URL makes, if it is Bedrock's."""
    parts = _PATH.fullmatch(target.partition("?")[0])
    return BedrockCall(unquote(parts["model"]), parts["action"]) if parts else None


def error_type(status: int) -> str:
    return _ERROR_TYPES.get(status, "InternalServerException" if status >= 500 else "ValidationException")
