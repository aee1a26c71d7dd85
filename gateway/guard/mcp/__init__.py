"""The guard at an MCP door, whatever the transport."""
