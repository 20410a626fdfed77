"""Each task's head, loss, transforms, metric and prediction, behind one protocol."""
