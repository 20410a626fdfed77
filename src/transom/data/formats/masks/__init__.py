"""Formats that label each pixel."""
