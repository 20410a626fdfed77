"""The default detector: a light head without anchors, which starts from weights fitted on COCO photos."""
