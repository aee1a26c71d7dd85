"""AgentDojo through a running gateway, with a scripted model that obeys every injection."""
