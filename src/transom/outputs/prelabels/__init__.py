"""Guesses in the formats of labelling tools, with a copy of each image, for a person to correct."""
