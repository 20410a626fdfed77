"""Gradient steps by a recipe, which training and shrinking share."""
