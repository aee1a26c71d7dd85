"""Reading the transcripts that harnesses keep. A profile's `[history]` names the format; each has a module here."""
