"""LABELS: what a label is, how it lies on disk, and how it gets there whole."""
