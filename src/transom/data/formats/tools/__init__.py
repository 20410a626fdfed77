"""Labelling tools' own formats, which hold objects or classes."""
