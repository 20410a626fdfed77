"""Comparing two runtimes' detections in one image, whose order and number may differ."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

from transom.tasks.base import Outputs
from transom.tasks.detect.roi import MASK_SIZE
from transom.tasks.pixels import Shape

_MADE_UP = 16


def made_up(shape: Shape, classes: int) -> Outputs:
    """Detections in an image of `shape`, best first. Their scores lie around any threshold, and many overlap."""
    generator = torch.Generator().manual_seed(0)
    corners = torch.rand(_MADE_UP, 4, generator=generator) / 3 + torch.tensor([0, 0, 2, 2]) / 3
    return {
        "boxes": corners * torch.tensor(shape[::-1] * 2),
        "scores": torch.linspace(1, 0, _MADE_UP),
        "labels": torch.arange(_MADE_UP) % classes,
        "masks": torch.rand(_MADE_UP, MASK_SIZE, MASK_SIZE, generator=generator),
    }


def _rows(outputs: Outputs) -> Tensor:
    """One row an object, with boxes in hundreds of pixels so that one tolerance serves all columns."""
    parts = [x.float() / (100 if name == "boxes" else 1) for name, x in outputs.items()]
    return torch.cat([x[:, None] if x.ndim == 1 else x.flatten(1) for x in parts], 1)


def difference(ours: Outputs, theirs: Outputs) -> float:
    """Rounding may swap near ties, or tip an object over a threshold, so the worst tenth of matches is let go."""
    left, right = _rows(ours), _rows(theirs)
    if not (len(left) and len(right)):
        return max((float(each["scores"].max()) for each in (ours, theirs) if len(each["scores"])), default=0.0)
    distances = torch.cdist(left, right, p=torch.inf)
    return float(torch.cat([distances.amin(0), distances.amin(1)]).quantile(0.9, interpolation="higher"))


def have_twins(ours: Outputs, theirs: Outputs) -> Tensor:
    """For each of our more confident objects, whether they have it too."""
    best = ours["scores"] >= 0.5 * ours["scores"][:1].sum()
    alike = box_iou(ours["boxes"][best], theirs["boxes"]) >= 0.75
    return (alike & (ours["labels"][best, None] == theirs["labels"])).any(1)
