"""The two detection tasks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from transom.backbones.pyramid import Pyramid
from transom.data.dataset import DataSet, Sample
from transom.data.objects import encode_mask
from transom.models.spec import Preprocessing
from transom.tasks.base import ClassMapping, Picture, Runner, Scores, Settings, Task, class_keys
from transom.tasks.detect import metric
from transom.tasks.detect.boxes import Target
from transom.tasks.detect.mask_rcnn import MaskRCNN
from transom.tasks.detect.retinanet import RetinaNet
from transom.tasks.detect.roi import paste_mask
from transom.tasks.detect.transforms import DetectSettings, InstancesSettings, augment, pad_together
from transom.tasks.pixels import normalise, resize, scale_for, scaled, shape_of
from transom.tasks.predictions import Objects, Prediction

_WORST_SHOWN = 12
_SMALL_OBJECT, _SHORT_SIDES = 40, (256, 800)

Prepared = tuple[Tensor, tuple[int, int]]  # the normalised image, and the shape that it had


def _short_side(samples: Sequence[Sample]) -> int:
    """The least that shows three quarters of the objects at 40 pixels or more, since time grows with its square."""
    sizes = [
        ((each.box[2] - each.box[0]) * (each.box[3] - each.box[1])) ** 0.5 / min(sample.shape)
        for sample in samples
        for each in sample.objects
    ]
    own = np.median([min(sample.shape) for sample in samples])
    return int(np.clip(round(min(_SMALL_OBJECT / np.quantile(sizes, 0.25), own) / 32) * 32, *_SHORT_SIDES))


class Detect(Task):
    name = "detect"
    score_key = "box_ap"
    settings_type: ClassVar[type[Settings]] = DetectSettings
    paper_setting = 80, (800, 1280)
    output_axes: ClassVar = {"boxes": {0: "objects"}, "scores": {0: "objects"}, "labels": {0: "objects"}}
    worst_title = "The worst images"
    batches_in_export = False
    with_masks: ClassVar[bool] = False

    @classmethod
    def resolve(cls, settings: DetectSettings, data: DataSet) -> dict[str, Any]:
        settings.image_size = settings.image_size or _short_side(data.splits["train"])
        settings.long_side = settings.long_side or settings.image_size * 5 // 3
        head = {"width": settings.head_width, "convs": settings.head_convs}
        head |= settings.model_dump(include={"group_norm", "proposals", "regions", "box_voting"})
        sizes = Preprocessing(size=settings.image_size, max_size=settings.long_side, interpolation="bilinear")
        return {"head": head, "preprocessing": sizes}

    def build(self, backbone: Pyramid) -> nn.Module:
        return RetinaNet(backbone, len(self.spec.classes), **self.spec.head)

    def shape_group(self, sample: Sample) -> int:
        return int(sample.shape[1] > sample.shape[0])

    def example(self, sample: Sample, mapping: ClassMapping, settings: DetectSettings) -> tuple[Tensor, Target]:
        preprocessing, objects = self.spec.preprocessing, metric.objects_of(sample, mapping)
        return augment(sample.image(preprocessing), objects, self.with_masks, settings, preprocessing)

    def collate(self, examples: list[tuple[Tensor, Target]], settings: DetectSettings) -> tuple[Tensor, list[Target]]:
        return pad_together([image for image, _ in examples]), [target for _, target in examples]

    def loss(self, network: nn.Module, batch: tuple[Tensor, list[Target]], settings: DetectSettings) -> Tensor:
        return network(*batch, settings.box_loss)

    def exported(self, network: nn.Module) -> nn.Module:
        return network

    def evidence(self, outputs: Sequence[Tensor], label: int | None) -> tuple[int, Tensor]:
        _, scores, labels = outputs[:3]
        label = int(labels[:1].sum()) if label is None else label
        return label, scores[labels == label].sum()

    def run_counted_layers(self, network: Any, images: Tensor) -> None:
        network.run_counted_layers(images)

    def prepare(self, image: Tensor) -> Prepared:
        preprocessing, shape = self.spec.preprocessing, shape_of(image)
        size = scaled(shape, scale_for(shape, preprocessing.size, preprocessing.max_size))
        return normalise(resize(image, size, preprocessing), preprocessing), shape

    def predict(self, run: Runner, prepared: Sequence[Prepared]) -> list[Prediction]:
        return [self._objects(run(image[None]), shape_of(image), shape) for image, shape in prepared]

    def _objects(self, outputs: dict[str, Tensor], seen: tuple[int, int], shape: tuple[int, int]) -> Objects:
        limits = torch.tensor([shape[1], shape[0]] * 2, dtype=torch.float32)
        boxes = (outputs["boxes"] / torch.tensor([seen[1], seen[0]] * 2)) * limits
        masks = None
        if self.with_masks:
            pairs = zip(outputs["masks"], boxes, strict=True)
            masks = [encode_mask(paste_mask(patch, box, shape).numpy()) for patch, box in pairs]
        return Objects(boxes.numpy(), outputs["labels"].numpy(), outputs["scores"].numpy(), masks)

    def measure(self, sample: Sample, mapping: ClassMapping, prediction: Objects) -> Objects:
        return prediction

    def summarise(self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Objects]) -> Scores:
        keys = class_keys(self.spec.classes)
        kinds = ("box_ap", "mask_ap")[: 1 + self.with_masks]
        tables = {
            kind: metric.precision_table(samples, mapping, measures, len(keys), kind == "mask_ap") for kind in kinds
        }
        truths = [metric.objects_of(sample, mapping) for sample in samples]
        counts = Counter(each.label for objects in truths for each in objects if not each.crowd)
        verdicts = [metric.judge(*pair).verdicts or [] for pair in zip(truths, measures, strict=True)]
        mistakes = Counter({index: len(each) - each.count("found") for index, each in enumerate(verdicts)})
        return Scores(
            {key: value for kind, table in tables.items() for key, value in metric.summary(table, kind).items()},
            {
                key: {kind: metric.mean_precision(table[:, :, label, 0]) for kind, table in tables.items()}
                | {"objects": counts[label]}
                for label, key in enumerate(keys)
            },
            [index for index, count in mistakes.most_common(_WORST_SHOWN) if count],
            curves={keys[label]: tables["box_ap"][0, :, label, 0].tolist() for label, _ in counts.most_common()},
        )

    def pictures(self, sample: Sample, mapping: ClassMapping, prediction: Objects) -> list[Picture]:
        judged = metric.judge(metric.objects_of(sample, mapping), prediction)
        counts = Counter(judged.verdicts)
        return [
            Picture(
                f"found: {counts['found']}, missed: {counts['missed']}, false alarms: {counts['false alarm']}", judged
            )
        ]


class Instances(Detect):
    name = "instances"
    score_key = "mask_ap"
    settings_type = InstancesSettings
    output_axes: ClassVar = Detect.output_axes | {"masks": {0: "objects"}}
    with_masks = True

    def build(self, backbone: Pyramid) -> nn.Module:
        return MaskRCNN(backbone, len(self.spec.classes), **self.spec.head)
