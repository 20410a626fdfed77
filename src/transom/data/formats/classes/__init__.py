"""Formats that label whole images."""
