"""A class for every pixel of an image of any size."""

import copy
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.errors import InputError
from transom.ops.grad_cam import pooled_heat, recorded_outputs
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.dense import DensePredictor
from transom.tasks.features import last_norm
from transom.tasks.parts import Runner, Settings, run_each
from transom.tasks.parts.predictor import ClassRows
from transom.tasks.pixels import shape_of
from transom.tasks.scale import as_input, at_working_scale
from transom.tasks.segment.point_head import PointNet
from transom.tasks.segment.tiling import LogitRows, label_map
from transom.tasks.segment.transforms import HeadKind
from transom.tasks.segment.upernet import STRIDE, UPerNet

TEST_SCALES = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75)


class SegmentHead(Settings):
    head_kind: HeadKind = "upernet"
    head_width: int = Field(default=512, ge=8, le=2048)


class Segmenter(DensePredictor[LabelMap]):
    head_type = SegmentHead
    shape_keys: ClassVar = {"head_kind", "head_width"}
    paper_setting = 150, (512, 2048)
    views: Sequence[tuple[float, bool]] = ((1, False),)  # zoom, and whether it is mirrored

    def with_views(self, multi_scale: bool, flip: bool) -> Self:
        if multi_scale and self.spec.preprocessing.fixed_shape:
            raise InputError("multi-scale testing needs a file for every size; export it without --size")
        viewed, zooms = copy.copy(self), TEST_SCALES if multi_scale else [1]
        viewed.views = [(zoom, mirrored) for zoom in zooms for mirrored in sorted({False, flip})]
        return viewed

    def build(self, backbone: Backbone) -> nn.Module:
        kind = PointNet if self.head.head_kind == "points" else UPerNet
        return kind(backbone, len(self.spec.classes), self.head.head_width)

    def class_rows(self, network: nn.Module) -> ClassRows:
        names = ["classifier"] if isinstance(network, PointNet) else ["head.classifier.1", "auxiliary.1.1"]
        return dict.fromkeys(
            map(network.get_submodule, names), torch.arange(len(self.spec.classes), device="cpu")[:, None]
        )

    def runner(self, network: nn.Module) -> Runner:
        device = next(network.parameters()).device
        return lambda images: {"coarse_logits": network(images.to(device)).cpu()}

    def class_heat(self, network: nn.Module, images: Tensor, label: int) -> Tensor:
        with recorded_outputs(last_norm(network)) as maps:
            logits = network(images)[0]
            evidence = (logits[label] * logits.softmax(0)[label].detach()).sum()
        return pooled_heat(evidence, maps[0])

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[LabelMap]:
        if len(self.views) > 1 or any(map(self._needs_tiles, prepared)):
            return [LabelMap(self._in_tiles(run, image)) for image in prepared]
        seen = [at_working_scale(image, self.spec.preprocessing) for image in prepared]
        triples = zip(prepared, seen, self._logits(run, seen), strict=True)
        return [LabelMap(self._in_one_piece(*triple)) for triple in triples]

    def _logits(self, run: Runner, tiles: Sequence[Tensor]) -> list[Tensor]:
        """Pixels (3, H, W) -> logits (classes, H / 4, W / 4), without those of any padding."""
        outputs = run_each(run, [as_input(tile, self.spec.preprocessing) for tile in tiles])
        cells = [[-(-side // STRIDE) for side in shape_of(tile)] for tile in tiles]
        pairs = zip(outputs, cells, strict=True)
        return [each["coarse_logits"][0, :, :rows, :columns].float() for each, (rows, columns) in pairs]

    def _in_one_piece(self, image: Tensor, seen: Tensor, logits: Tensor) -> np.ndarray:
        rows = LogitRows(lambda _: logits, seen, shape_of(image), None)
        return label_map([(rows, False)], shape_of(image), len(self.spec.classes))

    def _in_tiles(self, run: Runner, image: Tensor) -> np.ndarray:
        views, tile = [], self.spec.preprocessing.tile
        for zoom, mirrored in self.views:
            seen = at_working_scale(image.flip(2) if mirrored else image, self.spec.preprocessing, zoom)
            side = tile and round(tile * max(1, zoom))
            rows = LogitRows(lambda pixels: self._logits(run, [pixels])[0], seen, shape_of(image), side)
            views.append((rows, mirrored))
        return label_map(views, shape_of(image), len(self.spec.classes))
