"""The segmentation task."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from transom.backbones.pyramid import Pyramid
from transom.data.dataset import IGNORE, DataSet, Sample
from transom.data.labels.masks import read_mask
from transom.errors import InputError
from transom.models.spec import ModelSpec, Preprocessing
from transom.tasks.answers.predictions import LabelMap, Prediction
from transom.tasks.base import (
    ClassMapping,
    Outputs,
    Picture,
    Resolved,
    Review,
    Runner,
    Scores,
    Settings,
    class_keys,
    percent,
    run_each,
)
from transom.tasks.dense import DenseTask
from transom.tasks.pixels import Shape, shape_of
from transom.tasks.scale import measure_sizes, working_sides
from transom.tasks.scoring.confusion import most_confused
from transom.tasks.segment.defaults import balanced_weights, scale_for_detail
from transom.tasks.segment.losses import cross_entropy, dice, spaced
from transom.tasks.segment.tiling import LogitRows, label_map, whole_label_map
from transom.tasks.segment.transforms import SegmentSettings, augment
from transom.tasks.segment.upernet import AUXILIARY_STRIDE, STRIDE, UPerNet, to_pixels

TEST_SCALES = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75)
_WORST_SHOWN = 8

Confusion = dict[tuple[int, int], int]  # (truth, prediction) -> pixels


class _FullAndCoarse(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        coarse = self.network(images)
        return to_pixels(coarse, images), coarse


def _overlaps(pairs: Confusion, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's pixels in the intersection, the union and the truth."""
    both, actual, guessed = np.zeros((3, classes), np.int64)
    for (truth, guess), count in pairs.items():
        both[truth] += count * (truth == guess)
        actual[truth] += count
        guessed[guess] += count
    return both, actual + guessed - both, actual


def _mean_iou(pairs: Confusion, classes: int) -> float:
    both, union, _ = _overlaps(pairs, classes)
    return 100 * float((both[union > 0] / union[union > 0]).mean()) if pairs else 0.0


class UPerNetShape(Settings):
    width: int = Field(default=512, ge=8, le=2048)


class Segment(DenseTask):
    name = "segment"
    score_key = "miou"
    settings_type = SegmentSettings
    head_type = UPerNetShape
    shape_keys: ClassVar = {"width"}
    paper_setting = 150, (512, 2048)
    output_axes: ClassVar = {
        "logits": {0: "batch", 2: "height", 3: "width"},
        "coarse_logits": {0: "batch", 2: "rows", 3: "columns"},
    }
    answer_axes: ClassVar = {"ids": {0: "height", 1: "width"}}

    def __init__(self, spec: ModelSpec, multi_scale: bool = False, flip: bool = False) -> None:
        super().__init__(spec)
        self.views = [
            (scale, mirrored) for scale in (TEST_SCALES if multi_scale else [1]) for mirrored in range(1 + flip)
        ]

    def with_views(self, multi_scale: bool, flip: bool) -> Self:
        if multi_scale and self.spec.preprocessing.fixed_shape:
            raise InputError("multi-scale testing needs a file for every size; export it without --size")
        return type(self)(self.spec, multi_scale, flip)

    @classmethod
    def resolve_settings(cls, settings: SegmentSettings, data: DataSet) -> Resolved:
        weights, offsets = settings.class_weights, settings.class_offsets
        if weights is None and settings.class_balance:
            weights = balanced_weights(data, settings.class_balance)
            # A weight multiplies its class's odds, which fattens thin classes. An offset takes that on itself.
            offsets = offsets or np.log(weights).round(4).tolist()
        per_class = {"class_weights": weights, "class_offsets": offsets}
        for key, values in per_class.items():
            if values and len(values) != len(data.classes):
                raise InputError(f"{key} needs one number for each of the {len(data.classes)} classes")
        scale = settings.scale or (1 if settings.short_side else scale_for_detail(data))
        preprocessing = Preprocessing(
            size=settings.short_side,
            max_size=settings.long_side,
            scale=scale,
            trained_sizes=None if settings.short_side else measure_sizes([s.shape for s in data.splits["train"]]),
            tile=settings.tile,
            interpolation="bilinear",
        )
        resolved = settings.model_copy(update=per_class | {"scale": scale})
        return Resolved(resolved, {"width": settings.head_width}, preprocessing)

    def build(self, backbone: Pyramid) -> nn.Module:
        return UPerNet(backbone, len(self.spec.classes), **self.head)

    def start_head(
        self, network: nn.Module, samples: Sequence[Sample], mapping: ClassMapping, settings: SegmentSettings
    ) -> None:
        if settings.class_offsets:
            bias = network.get_parameter("head.classifier.1.bias").detach()
            bias -= bias.new_tensor(settings.class_offsets)

    def example(self, sample: Sample, mapping: ClassMapping, settings: SegmentSettings) -> tuple[Tensor, Tensor]:
        mask, preprocessing = read_mask(sample, mapping.mask_codes, mapping.colour_masks), self.spec.preprocessing
        return augment(sample.image(preprocessing), mask, settings, preprocessing)

    def collate(self, examples: list[tuple[Tensor, Tensor]], settings: SegmentSettings) -> list[Tensor]:
        return [torch.stack(part) for part in zip(*examples, strict=True)]

    def loss(self, network: nn.Module, batch: list[Tensor], settings: SegmentSettings) -> Tensor:
        images, ids = batch
        weights, offsets = (
            torch.tensor(values).to(images.device, non_blocking=True) if values else None
            for values in (settings.class_weights, settings.class_offsets)
        )
        main, auxiliary = network(images, auxiliary=True)
        main = main if offsets is None else main + offsets[:, None, None]
        ids = spaced(ids, settings.loss_spacing).long()
        main = to_pixels(main.float(), ids, STRIDE / settings.loss_spacing)
        auxiliary = to_pixels(auxiliary.float(), ids, AUXILIARY_STRIDE / settings.loss_spacing)
        loss = cross_entropy(main, ids, weights) + settings.auxiliary_weight * cross_entropy(auxiliary, ids, weights)
        return loss + settings.dice_weight * dice(main, ids) if settings.dice_weight else loss

    def exported(self, network: nn.Module) -> nn.Module:
        return _FullAndCoarse(network)

    def evidence(self, outputs: Sequence[Tensor], label: int) -> Tensor:
        logits = outputs[1][0]
        return (logits[label] * logits.softmax(0)[label].detach()).sum()

    def runner(self, network: nn.Module) -> Runner:
        device = next(network.parameters()).device
        return lambda images: {"coarse_logits": network(images.to(device)).cpu()}

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Prediction]:
        if len(self.views) > 1 or any(map(self.needs_tiles, prepared)):
            return [LabelMap(self._in_tiles(run, image)) for image in prepared]
        seen = [self.resized(image) for image in prepared]
        triples = zip(prepared, seen, self._logits(run, seen), strict=True)
        return [LabelMap(self._in_one_piece(*triple)) for triple in triples]

    def _logits(self, run: Runner, tiles: Sequence[Tensor]) -> list[Tensor]:
        """Pixels (3, H, W) -> logits (classes, H / 4, W / 4), without those of any padding."""
        outputs = run_each(run, [self.normalised(tile) for tile in tiles])
        cells = [[-(-side // STRIDE) for side in shape_of(tile)] for tile in tiles]
        pairs = zip(outputs, cells, strict=True)
        return [each["coarse_logits"][0, :, :rows, :columns].float() for each, (rows, columns) in pairs]

    def _in_one_piece(self, image: Tensor, seen: Tensor, logits: Tensor) -> np.ndarray:
        rows = LogitRows(lambda _: logits, seen, shape_of(image), None)
        return label_map([(rows, False)], shape_of(image), len(self.spec.classes))

    def _in_tiles(self, run: Runner, image: Tensor) -> np.ndarray:
        views, tile = [], self.spec.preprocessing.tile
        for zoom, mirrored in self.views:
            seen = self.resized(image.flip(2) if mirrored else image, zoom)
            side = tile and round(tile * max(1, zoom))
            rows = LogitRows(lambda pixels: self._logits(run, [pixels])[0], seen, shape_of(image), side)
            views.append((rows, bool(mirrored)))
        return label_map(views, shape_of(image), len(self.spec.classes))

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        seen = working_sides(shape, self.spec.preprocessing)
        return {"ids": whole_label_map(outputs["coarse_logits"][0], seen, shape)}

    def measure(self, sample: Sample, mapping: ClassMapping, prediction: LabelMap) -> Confusion:
        truth = read_mask(sample, mapping.mask_codes, mapping.colour_masks)
        counts = np.bincount((truth.astype(np.uint16) << 8 | prediction.ids).ravel())[: IGNORE << 8]
        return {divmod(int(code), 256): int(counts[code]) for code in counts.nonzero()[0]}

    def summarise(self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Confusion]) -> Scores:
        pairs: Counter[tuple[int, int]] = Counter()
        for measure in measures:
            pairs.update(measure)
        keys = class_keys(self.spec.classes)
        both, union, actual = _overlaps(pairs, len(keys))
        scored = [index for index, measure in enumerate(measures) if measure]
        return Scores(
            {"miou": _mean_iou(pairs, len(keys)), "pixel_accuracy": percent(both.sum(), actual.sum()) or 0.0},
            {
                key: {
                    "iou": percent(both[i], union[i]),
                    "recall": percent(both[i], actual[i]),
                    "pixels": int(actual[i]),
                }
                for i, key in enumerate(keys)
            },
            sorted(scored, key=lambda index: _mean_iou(measures[index], len(keys)))[:_WORST_SHOWN],
            most_confused(pairs, keys),
        )

    def review(self, sample: Sample, mapping: ClassMapping, measure: Confusion) -> Review:
        """The doubt is how little the prediction overlaps the mask."""
        both, _, actual = _overlaps(measure, len(self.spec.classes))
        score = _mean_iou(measure, len(self.spec.classes)) if measure else None
        row = {"miou": score, "pixel_accuracy": percent(both.sum(), actual.sum())}
        mistakes = {pair: count for pair, count in measure.items() if pair[0] != pair[1]}
        if score is None or not mistakes:
            return Review(row, 0.0, "")
        pair = max(mistakes, key=mistakes.__getitem__)
        truth, guess = (self.spec.classes[label] for label in pair)
        reason = f"{mistakes[pair] / actual.sum():.0%} of its pixels are labelled {truth}, but look like {guess}"
        return Review(row, 1 - score / 100, reason)

    def pictures(self, sample: Sample, mapping: ClassMapping, prediction: LabelMap) -> list[Picture]:
        truth = LabelMap(read_mask(sample, mapping.mask_codes, mapping.colour_masks))
        score = _mean_iou(self.measure(sample, mapping, prediction), len(self.spec.classes))
        return [Picture("image"), Picture("truth", truth), Picture(f"prediction, mIoU {score:.1f}", prediction)]
