"""The doors: every socket and pipe by which traffic reaches the guard and the recorder."""
