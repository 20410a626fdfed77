"""Win as a transformers backbone."""

import torch
from transformers import TimmBackbone, TimmBackboneConfig

import transom.models  # noqa: F401 - registers the names

backbone = TimmBackbone(TimmBackboneConfig(backbone="win_tiny", out_indices=[1, 2, 3]), pretrained=True)
print([tuple(x.shape) for x in backbone(torch.randn(1, 3, 96, 128)).feature_maps])
