"""How much redaction masks, how much it should not have, and how fast it is."""
