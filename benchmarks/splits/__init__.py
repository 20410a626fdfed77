"""Measures of the split, and of what a model remembers."""
