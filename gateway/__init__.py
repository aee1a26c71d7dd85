"""A local proxy between coding-agent harnesses and their model endpoints."""
