"""What the user tells a gateway: its options and its upstreams."""
