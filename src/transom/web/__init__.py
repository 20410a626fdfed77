"""`serve` and `label`: two servers, with the guards and the page modules that they share."""
