"""Images and labelled data sets, one reader a format."""
