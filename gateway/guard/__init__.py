"""Judging tool calls and editing requests, for every door. It knows no socket."""
