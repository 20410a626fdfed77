"""The part of a graft that needs no data: Swin's tensors in the student's shapes."""

from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from transom.backbones.lgvit import LGViT
from transom.backbones.pyramid import Pyramid


def swin_size(swin: Mapping[str, Tensor]) -> dict[str, Any]:
    """The options that give a pyramid the size of this Swin."""
    stages = [name.split(".")[1] for name in swin if name.endswith("attn.qkv.weight")]
    return {
        "embed_dim": len(swin["patch_embed.proj.weight"]),
        "depths": [stages.count(str(stage)) for stage in range(4)],
        "num_classes": len(swin["head.fc.weight"]),
    }


def _merge_as_convolution(swin: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Swin's linear merge, with its norm folded in, as the lower-right 2x2 taps of a 3x3 kernel."""
    matrix, gain = swin[f"{prefix}.reduction.weight"], swin[f"{prefix}.norm.weight"]
    taps = (matrix * gain).unflatten(1, (2, 2, -1)).permute(0, 3, 2, 1)  # Swin orders neighbours column first
    return {
        f"{prefix}.reduction.weight": F.pad(taps, (1, 0, 1, 0)).contiguous(),
        f"{prefix}.reduction.bias": matrix @ swin[f"{prefix}.norm.bias"],
        f"{prefix}.norm.weight": gain.new_ones(taps.shape[1]),
        f"{prefix}.norm.bias": gain.new_zeros(taps.shape[1]),
    }


def copy_swin(swin: Mapping[str, Tensor], student: Pyramid) -> dict[str, Tensor]:
    """Each of the student's tensors that Swin supplies. Position tables are left to `start`."""
    copied = {name: tensor for name, tensor in swin.items() if ".attn.pos." not in name}
    if isinstance(student, LGViT):
        for stage in (1, 2, 3):
            copied |= _merge_as_convolution(swin, f"layers.{stage}.downsample")
    return copied
