"""The backbones through timm: by name, and from a model folder."""

import tempfile

import timm
import torch

import transom
import transom.models  # registers the names

model = timm.create_model("win_tiny", pretrained=True, num_classes=3).eval()
config = timm.data.resolve_model_data_config(model)
images = torch.randn(1, *config["input_size"])

with tempfile.TemporaryDirectory() as folder, torch.no_grad():
    transom.save_model(model, folder, classes=["glass", "metal", "paper"])
    again = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    print(again.pretrained_cfg["label_names"], torch.equal(again(images), model(images)))
