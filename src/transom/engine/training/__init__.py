"""Training: its plan, steps, cache and pacing."""
