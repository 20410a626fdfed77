"""Scoring models on data."""
