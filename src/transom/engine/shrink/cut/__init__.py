"""The cut, which takes no gradient step: weigh the parts, choose among them, and refit what is left."""
