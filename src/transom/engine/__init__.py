"""Training, evaluation, checkpoints and recipes. The engine knows no task by name."""
