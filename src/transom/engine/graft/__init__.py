"""Grafting, as a run."""
