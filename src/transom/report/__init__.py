"""Pictures and pages: overlays, plots, explanations and the HTML report."""
