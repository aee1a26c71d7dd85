"""Splitting shared expenses."""
