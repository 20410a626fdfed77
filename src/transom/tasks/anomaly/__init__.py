"""Anomalies: what departs from the good images that a model was shown."""
