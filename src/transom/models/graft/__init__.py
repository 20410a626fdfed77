"""Pretrained weights from Swin's: copy what is shared, then fit a small patch to match Swin on unlabelled photos."""
