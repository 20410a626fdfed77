"""The two detection tasks."""

import inspect
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torchvision.ops import box_area

from transom.backbones.pyramid import Pyramid
from transom.data.dataset import DataSet, Sample
from transom.models.spec import Calibration
from transom.tasks.answers.predictions import Objects, Prediction
from transom.tasks.base import (
    COUNTS,
    ClassMapping,
    Outputs,
    Picture,
    Resolved,
    Review,
    Runner,
    Scores,
    Settings,
    class_keys,
    run_each,
)
from transom.tasks.dense import DenseTask
from transom.tasks.detect import comparison, defaults
from transom.tasks.detect.anchor_free.network import AnchorFree, AnchorFreeWithMasks
from transom.tasks.detect.anchor_free.pretrained import SHIPPED, start_from
from transom.tasks.detect.anchors.mask_rcnn import MaskRCNN
from transom.tasks.detect.anchors.retinanet import RetinaNet
from transom.tasks.detect.boxes import Target
from transom.tasks.detect.detector import Detector
from transom.tasks.detect.masks import paste, pasted_rle
from transom.tasks.detect.scoring import metric, operating_point
from transom.tasks.detect.scoring.operating_point import Judged
from transom.tasks.detect.scoring.review import strongest_doubt
from transom.tasks.detect.settings import BoxHead, DetectSettings, InstancesSettings, MaskHead
from transom.tasks.detect.tiling import detect_in_tiles
from transom.tasks.detect.transforms import augment, pad_together
from transom.tasks.grad_cam import local_heat, recorded_outputs
from transom.tasks.pixels import Shape, scale_for, scaled, shape_of
from transom.tasks.scale import sides_of, working_shape, working_sides
from transom.tasks.scoring.confusion import most_confused
from transom.tasks.scoring.thresholds import DEFAULT_THRESHOLD, best_threshold, rates

_WORST_SHOWN = 12
_PROMPT, _MOST_PROMPTS = 2, 15  # added to the logits each time


class Detect(DenseTask):
    name = "detect"
    score_key = "box_ap"
    settings_type: ClassVar[type[Settings]] = DetectSettings
    head_type: ClassVar[type[Settings]] = BoxHead
    shape_keys: ClassVar = {"kind", "width", "convs", "group_norm", "refine_sides"}
    preprocessing_keys: ClassVar = DenseTask.preprocessing_keys | {"tile_overlap"}
    calibration_keys: ClassVar = {"threshold", "classes_overlap"}
    paper_setting = 80, (800, 1280)
    output_axes: ClassVar = {"boxes": {0: "objects"}, "scores": {0: "objects"}, "labels": {0: "objects"}}
    answer_axes: ClassVar = output_axes
    batches_in_export = False
    has_results_file = True
    with_masks: ClassVar[bool] = False
    networks: ClassVar[dict[str, type[Detector]]] = {"anchor_free": AnchorFree, "anchors": RetinaNet}

    @classmethod
    def resolve_settings(cls, settings: DetectSettings, data: DataSet) -> Resolved:
        objects = defaults.ObjectSizes(data.splits["train"])
        settings = defaults.fill_settings(settings, objects)
        head = {"kind": settings.head_kind, "width": settings.head_width, "convs": settings.head_convs}
        head |= settings.model_dump(include=set(cls.head_type.model_fields))
        calibration = Calibration(classes_overlap=defaults.classes_overlap(data.splits["train"]))
        return Resolved(settings, head, defaults.preprocessing_for(settings, objects), calibration)

    def build(self, backbone: Pyramid) -> nn.Module:
        kind = self.networks[self.head["kind"]]
        takes = inspect.signature(kind).parameters
        return kind(backbone, len(self.spec.classes), **{key: x for key, x in self.head.items() if key in takes})

    @classmethod
    def start_files(cls, settings: DetectSettings) -> dict[str, Path]:
        source = settings.head_weights
        return (
            {"the starting head": Path(source)} if source and source not in SHIPPED and Path(source).is_file() else {}
        )

    def start_head(
        self, network: nn.Module, samples: Sequence[Sample], mapping: ClassMapping, settings: DetectSettings
    ) -> None:
        if isinstance(network, AnchorFree) and settings.head_weights:
            start_from(network, self.spec.classes, settings.head_weights)

    def shape_group(self, sample: Sample) -> int:
        return int(sample.shape[1] > sample.shape[0])

    def example_shape(self, samples: Sequence[Sample], settings: DetectSettings) -> Shape:
        preprocessing = self.spec.preprocessing
        if not preprocessing.size:
            return super().example_shape(samples, settings)
        short = round(preprocessing.size * max(settings.scale_range))
        sizes = [scaled(shape, scale_for(shape, short, preprocessing.max_size)) for shape in {s.shape for s in samples}]
        return max(map(min, sizes)), max(map(max, sizes))

    def example(self, sample: Sample, mapping: ClassMapping, settings: DetectSettings) -> tuple[Tensor, Target]:
        preprocessing, objects = self.spec.preprocessing, metric.objects_of(sample, mapping)
        return augment(sample.image(preprocessing), objects, self.with_masks, settings, preprocessing)

    def collate(self, examples: list[tuple[Tensor, Target]], settings: DetectSettings) -> tuple[Tensor, list[Target]]:
        return pad_together([image for image, _ in examples]), [target for _, target in examples]

    def loss(self, network: nn.Module, batch: tuple[Tensor, list[Target]], settings: DetectSettings) -> Tensor:
        return network(*batch, settings.box_loss)

    def run_counted_layers(self, network: Any, images: Tensor) -> None:
        network.run_counted_layers(images)

    def runner(self, network: Any) -> Runner:
        device = next(network.parameters()).device

        def run(images: Tensor) -> Outputs:
            found = network.detect(images.to(device))
            columns = zip(self.output_axes, zip(*found, strict=True), strict=True)
            counts = {COUNTS: torch.tensor([len(each[0]) for each in found])}
            return {name: torch.cat(column).cpu() for name, column in columns} | counts

        return run

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Prediction]:
        preprocessing, detect = self.spec.preprocessing, partial(self._detect, run)
        seen = [self.resized(image) for image in prepared]
        if preprocessing.tile and any(map(self.needs_tiles, prepared)):
            found = [detect_in_tiles(detect, each, preprocessing.tile, preprocessing.tile_overlap) for each in seen]
        else:
            found = detect(seen)
        return [self._objects(outputs, shape_of(image)) for outputs, image in zip(found, prepared, strict=True)]

    def _detect(self, run: Runner, images: list[Tensor]) -> list[Outputs]:
        return run_each(run, [self.normalised(image) for image in images])

    def _boxes_in(self, shape: Shape, boxes: Tensor) -> Tensor:
        """Boxes (n, 4) at the working scale -> in the pixels of an image of `shape`."""
        seen, limits = (
            x.float().flip(0).repeat(2) for x in (working_sides(shape, self.spec.preprocessing), sides_of(shape))
        )
        return (boxes / seen * limits).minimum(limits)

    def _objects(self, outputs: Outputs, shape: Shape) -> Objects:
        boxes = self._boxes_in(shape, outputs["boxes"])
        masks = None
        if self.with_masks:
            masks = [pasted_rle(patch, box, shape) for patch, box in zip(outputs["masks"], boxes, strict=True)]
        return Objects(boxes.numpy(), outputs["labels"].numpy(), outputs["scores"].numpy(), masks)

    @property
    def threshold(self) -> float:
        stored = self.spec.calibration.threshold
        return DEFAULT_THRESHOLD if stored is None else stored

    def _answer_rows(self, boxes: Tensor, scores: Tensor, threshold: float | None = None) -> Tensor:
        least = self.threshold if threshold is None else threshold
        return operating_point.answer_rows(boxes, scores, least, self.spec.calibration.classes_overlap)

    def answer(self, prediction: Objects, threshold: float | None = None) -> Objects:
        boxes, scores = torch.from_numpy(prediction.boxes).float(), torch.from_numpy(prediction.scores).float()
        return prediction.select(np.isin(np.arange(len(scores)), self._answer_rows(boxes, scores, threshold)))

    def class_heat(self, network: Any, images: Tensor, label: int) -> Tensor:
        """The evidence is the class's reported objects, or if there are none its best candidate."""
        with recorded_outputs(network.neck) as levels:
            boxes, scores, labels, *_ = network(images)
            reported = self._answer_rows(boxes, scores)
            rows = reported[labels[reported] == label]
            rows = rows if len(rows) else (labels == label).nonzero()[:1, 0]
            # Heat spreads over its object, so without its area a large one would look cold.
            weights = (scores * box_area(boxes)).detach()
            evidence = (weights * scores.logit(1e-6))[rows].sum()
        return local_heat(evidence, levels[0])

    def _judged(self, sample: Sample, mapping: ClassMapping, found: Objects, threshold: float | None = None) -> Judged:
        return Judged.of(self.answer(found, threshold), metric.objects_of(sample, mapping))

    def _by_threshold(
        self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Objects]
    ) -> dict[str, list[Any]]:
        pairs = zip(samples, measures, strict=True)
        return operating_point.by_threshold([self._judged(sample, mapping, found, 0) for sample, found in pairs])

    def calibrated(
        self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Objects]
    ) -> tuple[Self, Sequence[Objects]]:
        threshold = best_threshold(self._by_threshold(samples, mapping, measures)["f1"])
        return self.with_calibration(threshold=threshold), measures

    def summarise(self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Objects]) -> Scores:
        keys = class_keys(self.spec.classes)
        kinds = ("box_ap", "mask_ap")[: 1 + self.with_masks]
        tables = {
            kind: metric.precision_table(samples, mapping, measures, len(keys), kind == "mask_ap") for kind in kinds
        }
        judged = [self._judged(sample, mapping, found) for sample, found in zip(samples, measures, strict=True)]
        pairs: Counter[tuple[int, int]] = Counter()
        for each in judged:
            pairs.update(each.pairs(nothing=len(keys)))
        counts = np.zeros((3, len(keys) + 1), int)  # by class: found, reported, and objects
        for (truth, guess), count in pairs.items():
            counts[[0, 1, 2], [truth, guess, truth]] += count * (truth == guess), count, count
        tallies = [each.counts() for each in judged]
        mistakes = Counter({index: each["missed"] + each["false_alarms"] for index, each in enumerate(tallies)})
        commonest = [label for label in np.argsort(-counts[2, :-1], kind="stable") if counts[2, label]]
        return Scores(
            {key: value for kind, table in tables.items() for key, value in metric.summary(table, kind).items()}
            | {"threshold": self.threshold}
            | rates(*counts[:, :-1].sum(1)),
            {
                key: {kind: metric.mean_precision(table[:, :, label, 0]) for kind, table in tables.items()}
                | {"box_ap50": metric.mean_precision(tables["box_ap"][0, :, label, 0])}
                | rates(*counts[:, label])
                | {"objects": int(counts[2, label])}
                for label, key in enumerate(keys)
            },
            [index for index, count in mistakes.most_common(_WORST_SHOWN) if count],
            most_confused(pairs, [*keys, "(nothing)"]),
            curves={keys[label]: tables["box_ap"][0, :, label, 0].tolist() for label in commonest},
            by_threshold=self._by_threshold(samples, mapping, measures),
        )

    def review(self, sample: Sample, mapping: ClassMapping, measure: Objects) -> Review:
        judged = self._judged(sample, mapping, measure)
        return Review(judged.counts(), *strongest_doubt(judged, measure, self.spec.classes))

    def pictures(self, sample: Sample, mapping: ClassMapping, prediction: Objects) -> list[Picture]:
        judged = self._judged(sample, mapping, prediction)
        caption = "found: {found}, missed: {missed}, false alarms: {false_alarms}".format(**judged.counts())
        return [Picture(caption, judged.with_verdicts())]

    def results_file(self, data: DataSet, split: str, measures: Sequence[Objects]) -> list[Any]:
        own = data.category_ids.get(split) or {label: index + 1 for index, label in enumerate(data.classes)}
        return metric.coco_results(data.splits[split], measures, [own.get(label) for label in self.spec.classes])

    def exported(self, network: nn.Module) -> nn.Module:
        return network

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        outputs = outputs | {"boxes": self._boxes_in(shape, outputs["boxes"])}
        rows = self._answer_rows(outputs["boxes"], outputs["scores"])
        return {name: outputs[name].index_select(0, rows) for name in self.output_axes}

    def prompted(self, network: Any, images: Tensor) -> dict[str, Tensor]:
        if len(network(images)[0]):
            return {}
        name, entries = network.score_bias
        bias = network.get_parameter(name).detach().clone()
        for _ in range(_MOST_PROMPTS):
            bias[entries] += _PROMPT
            if len(functional_call(network, {name: bias}, images)[0]):
                break
        return {name: bias}

    def made_up_outputs(self, shape: Shape) -> Outputs:
        made_up = comparison.made_up(working_shape(shape, self.spec.preprocessing), len(self.spec.classes))
        return {name: made_up[name] for name in self.output_axes}

    def output_difference(self, ours: Outputs, theirs: Outputs) -> float:
        return comparison.difference(ours, theirs)

    def same_answers(self, ours: Outputs, theirs: Outputs) -> Tensor:
        return comparison.have_twins(ours, theirs)


class Instances(Detect):
    name = "instances"
    score_key = "mask_ap"
    settings_type = InstancesSettings
    head_type = MaskHead
    output_axes: ClassVar = Detect.output_axes | {"masks": {0: "objects"}}
    answer_axes: ClassVar = Detect.output_axes | {"masks": {0: "objects", 1: "height", 2: "width"}}
    with_masks = True
    networks: ClassVar = {"anchor_free": AnchorFreeWithMasks, "anchors": MaskRCNN}

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        found = super().final_outputs(outputs, shape)
        return found | {"masks": paste(found["masks"], found["boxes"], *map(torch.arange, shape))}
