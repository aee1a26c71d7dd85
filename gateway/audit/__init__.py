"""The config audit: reads harnesses' settings, runs nothing and repeats no value."""
