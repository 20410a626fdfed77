"""Tagging: any number of labels an image."""
