"""Whether following a finding saves what it says, on real harnesses."""
