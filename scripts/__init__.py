"""Set-up scripts, and what the real-harness tests and the benchmark share."""
