"""Keeping a gateway running: the service manager's file, the process that it starts, and how to find a gateway."""
