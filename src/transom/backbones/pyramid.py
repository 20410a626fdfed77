"""The four-stage pyramid that every backbone shares, with timm's model interface."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import ClassifierHead
from timm.models import group_parameters
from timm.models._features import feature_take_indices
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from transom.backbones.layers import BlockSize, convolve
from transom.backbones.limits import block_sizes, check_pyramid, ranks_of_merges
from transom.backbones.protocol import Backbone
from transom.errors import InputError
from transom.ops.grad_cam import pooled_heat, recorded_outputs
from transom.ops.tracing import any_size, one_map_size, packed
from transom.ops.windows import pad_to_multiple

BlockFactory = Callable[[BlockSize, int, int, float], nn.Module]  # size, stage, index in the stage, drop path rate


class Stem(nn.Module):
    def __init__(self, in_chans: int, channels: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(in_chans, channels, kernel_size=4, stride=4)
        self.norm = nn.LayerNorm(channels)

    def forward(self, images: Tensor) -> Tensor:
        """(B, in_chans, H, W) -> (B, ceil(H / 4), ceil(W / 4), C)."""
        return self.norm(convolve(self.proj, pad_to_multiple(images.permute(0, 2, 3, 1), 4)))


class Stage(nn.Module):
    def __init__(self, downsample: nn.Module, blocks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.downsample = downsample
        self.blocks = nn.ModuleList(blocks)
        self.grad_checkpointing = False

    def forward(self, x: Tensor) -> Tensor:
        x = self.downsample(x)
        recompute = self.grad_checkpointing and torch.is_grad_enabled()
        with one_map_size():
            for block in self.blocks:
                x = self.checkpointed(block, x) if recompute else block(x)
        return x

    def checkpointed(self, block: nn.Module, x: Tensor) -> Tensor:
        return checkpoint(block, x, use_reentrant=False)


class Pyramid(Backbone):
    """Stem, four stages at strides 4 to 32, and a classifier. Maps are (B, H, W, C) throughout."""

    output_fmt = "NHWC"
    resumes_after = (1, 2, 3, 4)
    pretrained_cfg: dict[str, Any]

    def __init__(
        self,
        block: BlockFactory,
        merge: Callable[[int, int], nn.Module],  # from its input's channels and its rank
        *,
        embed_dim: int = 96,
        depths: Sequence[int] = (2, 2, 6, 2),
        heads: Sequence[int] | None = None,
        mlp_widths: Sequence[int] | None = None,
        merge_ranks: Sequence[int] | None = None,
        in_chans: int = 3,
        num_classes: int = 1000,
        global_pool: str = "avg",
        drop_rate: float = 0.0,
        drop_path_rate: float = 0.1,
        shortcut: bool = False,
    ) -> None:
        super().__init__()
        check_pyramid(embed_dim, depths, in_chans, num_classes, global_pool, drop_rate, drop_path_rate)
        self.options: dict[str, Any] = {"embed_dim": embed_dim, "depths": list(depths)}  # what fixes the tensors
        cuts = {"heads": heads, "mlp_widths": mlp_widths, "merge_ranks": merge_ranks}
        self.options |= {key: list(each) for key, each in cuts.items() if each}
        self.in_chans, self.num_classes = in_chans, num_classes
        self.widths = [embed_dim << stage for stage in range(4)]
        self.num_features = self.head_hidden_size = self.widths[-1]
        self.feature_info = [
            {"num_chs": width, "reduction": 4 << stage, "module": f"layers.{stage}"}
            for stage, width in enumerate(self.widths)
        ]
        rates = (drop_path_rate * index / (sum(depths) - 1) for index in range(sum(depths)))
        sizes = iter(block_sizes(self.widths, depths, heads, mlp_widths))
        ranks = ranks_of_merges(self.widths, merge_ranks)
        self.patch_embed = Stem(in_chans, embed_dim)
        self.layers = nn.ModuleList(
            Stage(
                merge(width // 2, ranks[stage - 1]) if stage else nn.Identity(),
                [block(next(sizes), stage, index, next(rates)) for index in range(depth)],
            )
            for stage, (width, depth) in enumerate(zip(self.widths, depths, strict=True))
        )
        self.norm: nn.Module = nn.LayerNorm(self.num_features)
        self.head = ClassifierHead(self.num_features, num_classes, global_pool, drop_rate, input_fmt="NHWC")
        self.apply(_initialise)
        # It is fitted in closed form, and too sensitive to train by steps.
        self.register_buffer("shortcut", torch.zeros(self.num_features, sum(self.widths[:3])) if shortcut else None)
        if shortcut:
            self.options["shortcut"] = True

    def forward_stages(self, images: Tensor, count: int = 4) -> list[Tensor]:
        maps = []
        with any_size():
            x = self.patch_embed(images)
            for stage in list(self.layers)[:count]:
                maps.append(x := stage(x))
        return maps

    def finish_stages(self, maps: list[Tensor]) -> list[Tensor]:
        maps = list(maps)
        for stage in list(self.layers)[len(maps) :]:
            maps.append(stage(maps[-1]))
        return maps

    def classify(self, maps: list[Tensor]) -> Tensor:
        return self.forward_head(self._last_map(maps))

    def _early_means(self, maps: list[Tensor]) -> Tensor:
        """The mean normalised features of the first three stages (B, C)."""
        return torch.cat([F.layer_norm(maps[stage], [self.widths[stage]]).mean((1, 2)) for stage in range(3)], 1)

    def _last_map(self, maps: list[Tensor]) -> Tensor:
        last = self.norm(maps[-1])
        return last if self.shortcut is None else last + F.linear(self._early_means(maps), self.shortcut)[:, None, None]

    def pooled(self, images: Tensor) -> list[Tensor]:
        maps = self.forward_stages(images)
        last = self.forward_head(self._last_map(maps), pre_logits=True)
        return [last] if self.shortcut is None else [last, self._early_means(maps)]

    def class_heat(self, images: Tensor, label: int) -> Tensor:
        with recorded_outputs(self.norm) as maps:
            score = self(images)[0, label]
        return pooled_heat(score, maps[0])

    def drop_classifier(self) -> None:
        self.prune_intermediate_layers([3], prune_norm=True)

    def early_layers(self, stages: int) -> list[nn.Module]:
        return [self.patch_embed, *list(self.layers)[:stages]] if stages else []

    def parameter_depths(self) -> dict[nn.Parameter, int]:
        place = group_parameters(self, self.group_matcher(), reverse=True)
        top = max(index for name, index in place.items() if name.startswith("layers."))
        own = ((name, each) for name, each in self.named_parameters() if not name.startswith("head."))
        return {each: max(0, top - place[name]) for name, each in own}

    def undecayed_parameters(self) -> set[nn.Parameter]:
        return set(map(self.get_parameter, self.no_weight_decay()))

    # timm's interface

    def forward_features(self, images: Tensor) -> Tensor:
        return self._last_map(self.forward_stages(images))

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(x, pre_logits=pre_logits)

    def forward(self, images: Tensor) -> Tensor:
        """(B, in_chans, H, W) -> logits (B, num_classes)."""
        with any_size():
            return self.forward_head(self.forward_features(images))

    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | list[int] | None = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        take, last = feature_take_indices(len(self.layers), indices)
        maps = self.forward_stages(x, last + 1 if stop_early else 4)
        final = self._last_map(maps) if len(maps) == 4 and (norm or not intermediates_only) else maps[-1]
        if norm:
            maps[-1] = final
        with any_size():
            taken = [packed(maps[i].permute(0, 3, 1, 2)) if output_fmt == "NCHW" else maps[i] for i in take]
        return taken if intermediates_only else (final, taken)

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        take, last = feature_take_indices(len(self.layers), indices)
        del self.layers[last + 1 :]
        if prune_norm:
            self.norm, self.shortcut = nn.Identity(), None
        if prune_head:
            self.reset_classifier(0, "")
        return take

    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self.num_classes = num_classes
        self.head.reset(num_classes, pool_type=global_pool)
        self.head.apply(_initialise).to(self.patch_embed.proj.weight)

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        for stage in self.modules():
            if isinstance(stage, Stage):
                stage.grad_checkpointing = enable

    def set_geometry(self, geometry: Any = None, **values: Any) -> None:
        raise InputError("only LGViT has a geometry to set; Win's and Swin's windows are always 7x7")

    def no_weight_decay(self) -> set[str]:
        return {name for name, _ in self.named_parameters() if ".attn.pos." in name}

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        by_block = [(r"^layers\.(\d+)\.downsample", (0,)), (r"^layers\.(\d+)\.blocks\.(\d+)", None)]
        blocks = [(r"^layers\.(\d+)", None)] if coarse else by_block
        return {"stem": r"^patch_embed", "blocks": [*blocks, (r"^norm", (99999,))]}


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
