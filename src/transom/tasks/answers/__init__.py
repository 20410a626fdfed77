"""What a model says about an image."""
