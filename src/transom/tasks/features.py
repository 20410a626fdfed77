"""A backbone's maps, as the dense heads take them."""

from collections.abc import Sequence

from torch import Tensor, nn

from transom.backbones.protocol import Backbone


class StageNorms(nn.Module):
    """A LayerNorm on each chosen stage's output. It takes the classifier off the backbone."""

    def __init__(self, backbone: Backbone, stages: Sequence[int] = (0, 1, 2, 3)) -> None:
        super().__init__()
        backbone.drop_classifier()
        self.stages = list(stages)
        self.widths = [backbone.widths[stage] for stage in stages]
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in self.widths)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Four maps (B, H, W, C) -> the chosen ones as (B, C, H, W), still channels-last in memory."""
        return [norm(maps[stage]).permute(0, 3, 1, 2) for stage, norm in zip(self.stages, self.norms, strict=True)]


def last_norm(network: nn.Module) -> nn.Module:
    """A dense head's LayerNorm on the last stage's map."""
    return next(module.norms[-1] for module in network.modules() if isinstance(module, StageNorms))
