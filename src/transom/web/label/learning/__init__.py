"""The model that learns while a person labels."""
