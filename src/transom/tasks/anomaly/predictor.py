"""From an image of any size to its heat."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from transom.backbones.protocol import Backbone, backbone_of
from transom.tasks.anomaly.answer import Anomaly, class_score
from transom.tasks.anomaly.bank import STAGE, USUAL_SIZE, WIDE, PatchBank, last_means
from transom.tasks.anomaly.thresholds import OWN_THRESHOLD, as_score
from transom.tasks.anomaly.tiling import STEP, HeatTiles
from transom.tasks.dense import DensePredictor
from transom.tasks.parts import Runner, Settings, run_each
from transom.tasks.pixels import Shape, normalise, resize, scale_for, scaled, shape_of
from transom.tasks.scale import working_sides

_LONGEST_EMBEDDED = 896


class AnomalyHead(Settings):
    bank_size: int = Field(default=USUAL_SIZE, ge=64, le=65_536)
    false_alarms: float = Field(default=0.05, gt=0, le=0.5)  # the share of good images that may be flagged


class AnomalyNet(nn.Module):
    """One bank has single places, for fine defects, and the other has their surroundings too."""

    units: Tensor  # each bank's usual distance
    limit: Tensor  # the mean of their distances, in those units, that scores a half

    def __init__(self, backbone: Backbone, bank_size: int) -> None:
        super().__init__()
        backbone.drop_classifier()
        self.backbone = backbone
        self.banks: Any = nn.ModuleList(PatchBank(backbone.widths[STAGE], bank_size, reach) for reach in (0, WIDE))
        self.register_buffer("units", torch.ones(len(self.banks)))
        self.register_buffer("limit", torch.ones(()))

    def fill(self, maps: Sequence[Tensor], owners: Sequence[int]) -> Tensor:
        """As `PatchBank.fill`. Gives each map's largest distance (n,)."""
        by_bank = (bank.fill(maps, owners) for bank in self.banks)
        left_out = [torch.stack(each, -1).flatten(0, 1) for each in zip(*by_bank, strict=True)]
        self.units.copy_(units := torch.cat(left_out).mean(0))
        return torch.stack([(each / units).mean(1).max() for each in left_out])

    def distances(self, features: Tensor) -> Tensor:
        """The backbone's map (B, h, w, C) -> (B, h, w)."""
        return (torch.stack([bank(features) for bank in self.banks], -1) / self.units).mean(-1)

    def heat(self, features: Tensor) -> Tensor:
        return as_score(self.distances(features) / self.limit)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        """(B, 3, H, W) -> heat (B, H / 16, W / 16) from 0 to 1."""
        return (self.heat(self.backbone.forward_stages(images, STAGE + 1)[STAGE]),)


class Inspector(DensePredictor[Anomaly]):
    head_type = AnomalyHead
    shape_keys: ClassVar = {"bank_size"}

    def build(self, backbone: Backbone) -> nn.Module:
        return AnomalyNet(backbone, self.head.bank_size)

    def runner(self, network: nn.Module) -> Runner:
        device = next(network.parameters()).device
        return lambda images: {"heat": network(images.to(device))[0].cpu()}

    @property
    def tiles(self) -> HeatTiles | None:
        tile = self.spec.preprocessing.tile
        return HeatTiles(tile) if tile else None

    def seen_shape(self, shape: Shape) -> Shape:
        """What an image of `shape` is resized to. It is never padded, so the heat lies over exactly the image."""
        preprocessing = self.spec.preprocessing
        if preprocessing.fixed_shape:
            return preprocessing.fixed_shape
        if preprocessing.size:
            return preprocessing.size, preprocessing.size
        height, width = ((working_sides(shape, preprocessing) / STEP).round().clamp(min=1).long() * STEP).tolist()
        for side in (height, width):
            torch._check(side > 0)  # a tracer cannot see that
        return height, width

    def network_input(self, image: Tensor) -> Tensor:
        preprocessing = self.spec.preprocessing
        return normalise(resize(image, self.seen_shape(shape_of(image)), preprocessing), preprocessing)

    def heat_of(self, run: Runner, pixels: Tensor) -> Tensor:
        """A `network_input` (3, H, W) -> its heat (H / 16, W / 16)."""
        if (tiles := self.tiles) is None:
            return run(pixels[None])["heat"][0]
        seen = shape_of(pixels)
        kept = [tiles.kept(run(tile[None]), torch.tensor(index), seen) for index, tile in enumerate(tiles.cut(pixels))]
        return tiles.joined({name: torch.cat([each[name] for each in kept]) for name in kept[0]}, seen)["heat"][0]

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Anomaly]:
        if self.tiles:
            heats = [self.heat_of(run, self.network_input(image)) for image in prepared]
        else:
            heats = [each["heat"][0] for each in run_each(run, list(map(self.network_input, prepared)))]
        pairs = zip(heats, prepared, strict=True)
        return [Anomaly(heat.float().numpy(), shape_of(image), self.threshold) for heat, image in pairs]

    @property
    def threshold(self) -> float:
        own = self.spec.calibration.threshold
        return OWN_THRESHOLD if own is None else own

    def answer(self, prediction: Anomaly, threshold: float | None = None) -> Anomaly:
        return replace(prediction, threshold=self.threshold if threshold is None else threshold)

    def embed(self, network: nn.Module, prepared: Sequence[Tensor]) -> Tensor:
        def limited(pixels: Tensor) -> Tensor:
            shape = scaled(shape_of(pixels), scale_for(shape_of(pixels), None, _LONGEST_EMBEDDED))
            return nn.functional.interpolate(pixels[None], shape, mode="bilinear", antialias=True)

        return torch.cat([last_means(backbone_of(network), limited(self.network_input(x))) for x in prepared])

    @torch.no_grad()
    def class_heat(self, network: nn.Module, images: Tensor, label: int) -> Tensor:
        return class_score(network(images)[0][0], label)
