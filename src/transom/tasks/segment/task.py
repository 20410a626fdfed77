"""The segmentation task."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from transom.backbones.pyramid import Pyramid
from transom.data.dataset import IGNORE, DataSet, Sample
from transom.data.masks import read_mask
from transom.errors import InputError
from transom.models.spec import ModelSpec, Preprocessing
from transom.tasks.base import ClassMapping, Picture, Runner, Scores, Task, class_keys, percent
from transom.tasks.confusion import most_confused
from transom.tasks.pixels import normalise, resize, scale_for, scaled, shape_of
from transom.tasks.predictions import LabelMap, Prediction
from transom.tasks.segment.losses import cross_entropy, dice
from transom.tasks.segment.tiling import LogitRows, label_map
from transom.tasks.segment.transforms import SegmentSettings, augment
from transom.tasks.segment.upernet import UPerNet, to_pixels

TEST_SCALES = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75)
_WORST_SHOWN = 8
_MAX_CLASS_WEIGHT = 10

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


class Segment(Task):
    name = "segment"
    score_key = "miou"
    settings_type = SegmentSettings
    paper_setting = 150, (512, 2048)
    output_axes: ClassVar = {
        "logits": {0: "batch", 2: "height", 3: "width"},
        "coarse_logits": {0: "batch", 2: "rows", 3: "columns"},
    }
    worst_title = "The worst images"

    def __init__(self, spec: ModelSpec, multi_scale: bool = False, flip: bool = False) -> None:
        super().__init__(spec)
        self.views = [
            (scale, mirrored) for scale in (TEST_SCALES if multi_scale else [1]) for mirrored in range(1 + flip)
        ]

    @classmethod
    def resolve(cls, settings: SegmentSettings, data: DataSet) -> dict[str, Any]:
        if settings.class_weights is None and settings.class_balance:
            pixels = data.class_pixels("train").clip(min=1)
            weights = ((pixels.max() / pixels) ** settings.class_balance).clip(max=_MAX_CLASS_WEIGHT)
            settings.class_weights = (weights / np.average(weights, weights=pixels)).round(4).tolist()
        if settings.class_weights and len(settings.class_weights) != len(data.classes):
            raise InputError(f"class_weights needs one number for each of the {len(data.classes)} classes")
        preprocessing = Preprocessing(
            size=settings.short_side, max_size=settings.long_side, tile=settings.tile, interpolation="bilinear"
        )
        return {"head": {"width": settings.head_width}, "preprocessing": preprocessing}

    def build(self, backbone: Pyramid) -> nn.Module:
        return UPerNet(backbone, len(self.spec.classes), **self.spec.head)

    def example(self, sample: Sample, mapping: ClassMapping, settings: SegmentSettings) -> tuple[Tensor, Tensor]:
        mask, preprocessing = read_mask(sample, mapping.mask_codes, mapping.colour_masks), self.spec.preprocessing
        return augment(sample.image(preprocessing), mask, settings, preprocessing)

    def collate(self, examples: list[tuple[Tensor, Tensor]], settings: SegmentSettings) -> list[Tensor]:
        return [torch.stack(part) for part in zip(*examples, strict=True)]

    def loss(self, network: nn.Module, batch: list[Tensor], settings: SegmentSettings) -> Tensor:
        images, ids = batch
        weights = images.new_tensor(settings.class_weights) if settings.class_weights else None
        main, auxiliary = network(images, auxiliary=True)
        main, auxiliary, ids = to_pixels(main.float(), ids), to_pixels(auxiliary.float(), ids, 16), ids.long()
        loss = cross_entropy(main, ids, weights) + settings.auxiliary_weight * cross_entropy(auxiliary, ids, weights)
        return loss + settings.dice_weight * dice(main, ids) if settings.dice_weight else loss

    def exported(self, network: nn.Module) -> nn.Module:
        return _FullAndCoarse(network)

    def evidence(self, outputs: Sequence[Tensor], label: int | None) -> tuple[int, Tensor]:
        logits = outputs[1][0]
        label = int(logits.argmax(0).flatten().mode().values) if label is None else label
        return label, (logits[label] * logits.softmax(0)[label].detach()).sum()

    def runner(self, network: nn.Module) -> Runner:
        device = next(network.parameters()).device
        return lambda images: {"coarse_logits": network(images.to(device)).cpu()}

    def prepare(self, image: Tensor) -> Tensor:
        return image

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Prediction]:
        return [LabelMap(self._segment(run, image)) for image in prepared]

    def _segment(self, run: Runner, image: Tensor) -> np.ndarray:
        preprocessing, shape = self.spec.preprocessing, shape_of(image)

        def logits(tile: Tensor) -> Tensor:
            return run(normalise(tile, preprocessing)[None])["coarse_logits"][0].float()

        views, base = [], scale_for(shape, preprocessing.size, preprocessing.max_size)
        for scale, mirrored in self.views:
            view = resize(image.flip(2) if mirrored else image, scaled(shape, base * scale), preprocessing)
            tile = preprocessing.tile and round(preprocessing.tile * max(1, scale))
            views.append((LogitRows(logits, view, shape, tile), bool(mirrored)))
        return label_map(views, shape, len(self.spec.classes))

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

    def pictures(self, sample: Sample, mapping: ClassMapping, prediction: LabelMap) -> list[Picture]:
        truth = LabelMap(read_mask(sample, mapping.mask_codes, mapping.colour_masks))
        score = _mean_iou(self.measure(sample, mapping, prediction), len(self.spec.classes))
        return [Picture("image"), Picture("truth", truth), Picture(f"prediction, mIoU {score:.1f}", prediction)]
