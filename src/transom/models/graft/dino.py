"""DINOv2 as a second teacher. Its features carry over to other data better than Swin's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.errors import InputError, require_extra

_CELL = 2  # of DINOv2's patches along each side of one of the student's last tokens


def load_dino(source: str) -> nn.Module:
    require_extra("graft", "transformers")
    from transformers import Dinov2Model

    try:
        loaded: Any = Dinov2Model.from_pretrained(source, use_safetensors=True, output_loading_info=True)
    except Exception as error:  # the Hub's clients share no base class for dropped lines and proxy errors
        raise InputError(
            f"the second teacher {source} could not be opened ({type(error).__name__}). Download config.json and "
            "model.safetensors from https://huggingface.co/facebook/dinov2-small to a folder, and add --set dino=FOLDER"
        ) from None
    model, loading = loaded
    if loading["missing_keys"]:
        raise InputError(f"the second teacher {source} is not a DINOv2 model")
    return model.eval().requires_grad_(False)


class DinoMatch(nn.Module):
    """How well linear maps of the student's last map predict DINOv2's tokens. The maps are dropped afterwards."""

    def __init__(self, dino: Any, width: int) -> None:
        super().__init__()
        self.dino = dino
        self.patch_size, tokens = int(dino.config.patch_size), dino.config.hidden_size
        self.readouts = nn.ModuleDict({"patches": nn.Linear(width, tokens), "whole": nn.Linear(width, tokens)})
        for parameter in self.readouts.parameters():
            nn.init.zeros_(parameter)  # random ones would bend the student until they were fitted

    def forward(self, photos: Tensor, last: Tensor) -> Tensor:
        """The loss for `photos` (B, 3, H, W), whose last normalised map in the student is `last` (B, h, w, C)."""
        grid = [_CELL * side for side in last.shape[1:3]]
        with torch.no_grad():
            seen = F.interpolate(photos, [self.patch_size * side for side in grid], mode="bicubic", antialias=True)
            tokens = self.dino(pixel_values=seen).last_hidden_state.float()
            patches = F.avg_pool2d(tokens[:, 1:].mT.unflatten(2, grid), _CELL).permute(0, 2, 3, 1)
        pairs = (self.readouts["patches"](last), patches), (self.readouts["whole"](last.mean((1, 2))), tokens[:, 0])
        return torch.stack([F.mse_loss(ours.float(), F.layer_norm(x, x.shape[-1:])) for ours, x in pairs]).mean()
