"""Pixels from files: images, TIFF, masks and video."""
