"""Tokens by part, prices, threads, cache breaks and truncations."""
