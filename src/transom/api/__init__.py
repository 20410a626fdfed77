"""The verbs in Python: the one place that wires the other packages together."""
