"""Requests to Bedrock that are signed with SigV4."""
