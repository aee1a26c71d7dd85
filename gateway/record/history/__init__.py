"""Importing the transcripts that harnesses keep, as calls like those that the gateway records."""
