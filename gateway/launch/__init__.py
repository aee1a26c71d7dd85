"""Starting a harness behind a gateway: its environment, its settings, the seal, the doctor."""
