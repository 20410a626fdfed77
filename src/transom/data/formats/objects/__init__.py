"""Formats of boxes and outlines."""
