"""Objects followed from frame to frame, counted at lines and in zones, and scored against true tracks."""
