"""The verbs that measure or make a backbone."""
