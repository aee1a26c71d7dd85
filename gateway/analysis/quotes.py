"""A report or a timeline with its figures and names, and nothing that was said."""

from gateway.wire.jsonio import Json

_QUOTING = ("summary", "diff", "arguments", "url", "query", "text", "targets", "message", "evidence")


def without_quotes(value: Json) -> Json:
    if isinstance(value, list):
        return [without_quotes(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: None if key in _QUOTING else without_quotes(item) for key, item in value.items()}
    if "project_path" in value:  # a session, whose title is a prompt; a finding's title is ours
        kept["title"] = None
    return kept | ({"error": "error"} if value.get("error") else {})
