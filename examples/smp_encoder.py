"""LGViT as an encoder in segmentation-models-pytorch."""

import segmentation_models_pytorch as smp
import torch

import transom.models  # noqa: F401 - registers the names

model = smp.FPN(encoder_name="tu-lgvit_tiny", encoder_weights=True, classes=4)
print(tuple(model(torch.randn(2, 3, 96, 128)).shape))
