"""The labelling server. The package is under `web`, so that it does not hide the function `transom.label`."""
