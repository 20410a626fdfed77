"""PHOTOS: which images still wait for a label."""
