"""Injection experiments: cases, simulated services, trials, and running them."""
