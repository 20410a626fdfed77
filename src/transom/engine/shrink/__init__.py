"""Cutting a trained model down to its task, and distilling the parent into what is left."""
