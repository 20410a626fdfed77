"""Running a trained model on a user's images: `load`, `predict` and `embed`."""
