"""Everything known about particular harnesses, stated in a TOML profile for each."""
