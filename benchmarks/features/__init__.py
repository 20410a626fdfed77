"""A benchmark for each feature that has targets of its own."""
