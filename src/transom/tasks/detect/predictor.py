"""The objects in an image of any size."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import box_area

from transom.backbones.protocol import Backbone
from transom.ops.grad_cam import local_heat, recorded_outputs
from transom.tasks.answers.objects import Objects
from transom.tasks.dense import DensePredictor
from transom.tasks.detect.anchor_free.network import AnchorFree, AnchorFreeWithMasks
from transom.tasks.detect.anchors.mask_rcnn import MaskRCNN
from transom.tasks.detect.anchors.retinanet import RetinaNet
from transom.tasks.detect.boxes import answer_rows
from transom.tasks.detect.detector import Detector
from transom.tasks.detect.masks import pasted_rle
from transom.tasks.detect.settings import BoxHead, MaskHead
from transom.tasks.detect.tiling import detect_in_tiles
from transom.tasks.parts import Outputs, Runner, Settings, run_each
from transom.tasks.parts.predictor import ClassRows
from transom.tasks.pixels import Shape, shape_of
from transom.tasks.scale import as_input, at_working_scale, in_image_pixels
from transom.tasks.scoring.thresholds import DEFAULT_THRESHOLD

_PAIRED_UP_TO = 320  # pixels on the short side


class BoxPredictor(DensePredictor[Objects]):
    head_type: ClassVar[type[Settings]] = BoxHead
    shape_keys: ClassVar = {"head_kind", "head_width", "head_convs", "group_norm", "refine_sides", "name_boxes"}
    paper_setting = 80, (800, 1280)
    networks: ClassVar[dict[str, type[Detector]]] = {"anchor_free": AnchorFree, "anchors": RetinaNet}

    def build(self, backbone: Backbone) -> nn.Module:
        return self.networks[self.head.head_kind](backbone, len(self.spec.classes), self.head)

    def run_counted_layers(self, network: nn.Module, images: Tensor) -> None:
        cast(Detector, network).run_counted_layers(images)

    def runner(self, network: nn.Module) -> Runner:
        device, detector = next(network.parameters()).device, cast(Detector, network)
        return lambda images: detector.outputs(detector.backbone.forward_stages(x := images.to(device)), x)

    def class_rows(self, network: nn.Module) -> ClassRows:
        return cast(Detector, network).class_rows()

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Objects]:
        preprocessing, detect = self.spec.preprocessing, partial(self._detect, run)
        seen = [at_working_scale(image, preprocessing) for image in prepared]
        if preprocessing.tile and any(map(self._needs_tiles, prepared)):
            found = [detect_in_tiles(detect, each, preprocessing.tile, preprocessing.tile_overlap) for each in seen]
        else:
            found = detect(seen)
        return [self._objects(outputs, shape_of(image)) for outputs, image in zip(found, prepared, strict=True)]

    def _detect(self, run: Runner, images: list[Tensor]) -> list[Outputs]:
        return run_each(run, [as_input(image, self.spec.preprocessing) for image in images])

    def _objects(self, outputs: Outputs, shape: Shape) -> Objects:
        boxes, masks = in_image_pixels(outputs["boxes"], shape, self.spec.preprocessing), None
        if "masks" in outputs:
            masks = [pasted_rle(patch, box, shape) for patch, box in zip(outputs["masks"], boxes, strict=True)]
        return Objects.of(boxes, outputs["labels"], outputs["scores"], masks)

    @property
    def batch_size(self) -> int:
        """Small inputs of one shape share Python's time. More would gain little, and each is held at its full size."""
        preprocessing = self.spec.preprocessing
        return 2 if preprocessing.size and preprocessing.size <= _PAIRED_UP_TO and not preprocessing.tile else 1

    @property
    def threshold(self) -> float:
        stored = self.spec.calibration.threshold
        return DEFAULT_THRESHOLD if stored is None else stored

    def answer_rows(self, boxes: Tensor, scores: Tensor, threshold: float | None = None) -> Tensor:
        least = self.threshold if threshold is None else threshold
        return answer_rows(boxes, scores, least, self.spec.calibration.classes_overlap)

    def answer(self, prediction: Objects, threshold: float | None = None) -> Objects:
        rows = self.answer_rows(torch.from_numpy(prediction.boxes), torch.from_numpy(prediction.scores), threshold)
        return prediction.select(np.isin(np.arange(len(prediction.instances)), rows))

    def class_heat(self, network: nn.Module, images: Tensor, label: int) -> Tensor:
        """The evidence is the class's reported objects, or if there are none its best candidate."""
        with recorded_outputs(cast(Detector, network).neck) as levels:
            boxes, scores, labels, *_ = network(images)
            reported = self.answer_rows(boxes, scores)
            rows = reported[labels[reported] == label]
            rows = rows if len(rows) else (labels == label).nonzero()[:1, 0]
            # Heat spreads over its object, so without its area a large one would look cold.
            weights = (scores * box_area(boxes)).detach()
            evidence = (weights * scores.logit(1e-6))[rows].sum()
        return local_heat(evidence, levels[0])


class OutlinePredictor(BoxPredictor):
    head_type = MaskHead
    networks: ClassVar = {"anchor_free": AnchorFreeWithMasks, "anchors": MaskRCNN}
