"""The scripted model, and what is built on it."""
