"""The one lifecycle of a run, with its record and its fingerprints."""
