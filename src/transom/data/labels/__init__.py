"""Labels of each kind, whatever format they came in."""
