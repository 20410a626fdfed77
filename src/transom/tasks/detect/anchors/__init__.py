"""The papers' detectors: RetinaNet and Mask R-CNN."""
