"""Everything known about particular harnesses, stated in a TOML profile for each."""

SECRET_PREFIX = "GATEWAY_SECRET_"  # of the variables that carry MCP servers' secrets through a harness
