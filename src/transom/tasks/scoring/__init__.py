"""What the tasks' evaluators share."""
