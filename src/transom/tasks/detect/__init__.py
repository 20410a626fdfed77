"""Boxes with RetinaNet, and boxes and masks with Mask R-CNN, composed from torchvision's parts."""
