"""DINOv2 as a second teacher. Its features carry over to other data better than Swin's."""

from collections.abc import Iterable
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.errors import InputError, require_extra

_CELL = 2  # of DINOv2's patches along each side of one of the student's last tokens
_RIDGE, _MEMORY = 0.03, 0.997  # a readout's penalty, and how much of the earlier steps each step keeps
_SPREAD = 0.3  # of the cells' distance from their mean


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


class Readout(nn.Module):
    """A linear map, solved by ridge regression on the steps so far. One that is learnt by descent lags and is noisy."""

    gram: Tensor
    cross: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("gram", torch.zeros(inputs + 1, inputs + 1))
        self.register_buffer("cross", torch.zeros(inputs + 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        """(..., inputs) -> (..., outputs)."""
        diagonal = self.gram.diagonal()
        penalty = _RIDGE * diagonal.mean() + len(diagonal)  # the latter holds the map back while it has seen little
        penalised = self.gram.diagonal_scatter(diagonal + penalty)
        lower = torch.linalg.cholesky(penalised)
        # This is `cholesky_solve`, which older versions of PyTorch lack on MPS.
        halfway = torch.linalg.solve_triangular(lower, self.cross, upper=False)
        weights = torch.linalg.solve_triangular(lower.mT, halfway, upper=True)
        return x @ weights[:-1] + weights[-1]

    @torch.no_grad()
    def note(self, x: Tensor, wanted: Tensor) -> None:
        """Take in rows (n, inputs) and (n, outputs)."""
        rows = F.pad(x.nan_to_num(0, 0, 0), (0, 1), value=1)
        self.gram.addmm_(rows.T, rows, beta=_MEMORY)
        self.cross.addmm_(rows.T, wanted, beta=_MEMORY)


class DinoMatch(nn.Module):
    """How well linear maps of the student's last map predict DINOv2's tokens. The maps are dropped afterwards."""

    def __init__(self, dino: Any, width: int) -> None:
        super().__init__()
        self.dino = dino
        self.patch_size, tokens = int(dino.config.patch_size), dino.config.hidden_size
        self.readouts = nn.ModuleList(Readout(width, tokens) for _ in range(2))  # of the patches, and of the whole

    @torch.no_grad()
    def _targets(self, photos: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """Normalised tokens for each cell of the student's map (B, h * w, D), and for each photo (B, 1, D)."""
        grid = _CELL * rows, _CELL * columns
        seen = F.interpolate(photos, [self.patch_size * side for side in grid], mode="bicubic", antialias=True)
        tokens = self.dino(pixel_values=seen).last_hidden_state.float()
        patches = F.avg_pool2d(tokens[:, 1:].mT.unflatten(2, grid), _CELL).flatten(2).mT
        return F.layer_norm(patches, patches.shape[-1:]), F.layer_norm(tokens[:, :1], tokens.shape[-1:])

    def forward(self, photos: Tensor, last: Tensor) -> Tensor:
        """The loss for `photos` (B, 3, H, W), whose last normalised map in the student is `last` (B, h, w, C)."""
        patches, whole = self._targets(photos, *last.shape[1:3])
        of_patches, of_whole = cast(Iterable[Readout], self.readouts)
        with torch.autocast(photos.device.type, enabled=False):
            cells = last.float().flatten(1, 2)
            mean = cells.mean(1, keepdim=True)
            loss = (F.mse_loss(of_patches(cells), patches) + F.mse_loss(of_whole(mean), whole)) / 2
            of_patches.note(cells.flatten(0, 1), patches.flatten(0, 1))
            # A step has few means. The cells, drawn towards theirs, show the directions that the map should not trust.
            of_whole.note(mean.lerp(cells, _SPREAD).flatten(0, 1), whole.expand_as(patches).flatten(0, 1))
        return loss
