"""Enforcing a policy on the way: holding and judging tool calls, asking a person, restoring history, budgets."""
