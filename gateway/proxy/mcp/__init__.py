"""MCP servers behind the gateway: two transports, and one inspection of the messages that either carries."""
