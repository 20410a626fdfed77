"""Training a detector."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

from torch import Tensor, nn

from transom.backbones.protocol import Stages
from transom.data.dataset import DataSet, Sample
from transom.models.spec import Calibration, Preprocessing
from transom.tasks.detect.anchor_free.network import AnchorFree
from transom.tasks.detect.anchor_free.pretrained import SHIPPED, start_from
from transom.tasks.detect.boxes import Target
from transom.tasks.detect.detector import Detector
from transom.tasks.detect.settings import DetectSettings, InstancesSettings
from transom.tasks.detect.training import defaults
from transom.tasks.detect.training.map_fit import MapFit
from transom.tasks.detect.training.transforms import augment, pad_together
from transom.tasks.parts import Batch, Objective, Resolved, Settings
from transom.tasks.pixels import Shape, scale_for, scaled


class BoxObjective(Objective[DetectSettings, Target, list[Target]]):
    settings_type: ClassVar[type[Settings]] = DetectSettings
    with_masks = False

    @classmethod
    def resolve(cls, settings: DetectSettings, data: DataSet) -> Resolved:
        objects = defaults.ObjectSizes(data.splits["train"])
        settings = defaults.fill_settings(settings, objects)
        calibration = Calibration(classes_overlap=defaults.classes_overlap(data.splits["train"]))
        return Resolved(settings, defaults.preprocessing_for(settings, objects), calibration)

    @classmethod
    def start_files(cls, settings: DetectSettings) -> dict[str, Path]:
        source = settings.head_weights
        is_file = source and source not in SHIPPED and Path(source).is_file()
        return {"the starting head": Path(str(source))} if is_file else {}

    def start_head(self, network: nn.Module) -> None:
        if isinstance(network, AnchorFree) and self.settings.head_weights:
            start_from(network, self.spec.classes, self.settings.head_weights)

    @classmethod
    def settings_for(cls, preprocessing: Preprocessing) -> dict[str, Any]:
        if preprocessing.tile:
            return {"image_size": preprocessing.tile // 2, "scale": preprocessing.scale}
        return {"image_size": preprocessing.size, "long_side": preprocessing.max_size}

    def head_fit(self, network: nn.Module, rate: float) -> MapFit:
        return MapFit(self.predictor, network, self.mapping, self.settings, rate, self.with_masks)

    def shape_group(self, sample: Sample) -> int:
        return int(sample.shape[1] > sample.shape[0])

    def example_shape(self, samples: Sequence[Sample]) -> Shape:
        preprocessing = self.spec.preprocessing
        if not preprocessing.size:
            return cast(Shape, (self.settings.image_size,) * 2)
        short = round(preprocessing.size * max(self.settings.scale_range))
        sizes = [scaled(shape, scale_for(shape, short, preprocessing.max_size)) for shape in {s.shape for s in samples}]
        return max(map(min, sizes)), max(map(max, sizes))

    def example(self, sample: Sample) -> tuple[Tensor, Target]:
        preprocessing, objects = self.spec.preprocessing, self.mapping.objects(sample)
        return augment(sample.image(preprocessing), objects, self.with_masks, self.settings, preprocessing)

    def collate(self, examples: list[tuple[Tensor, Target]]) -> Batch[list[Target]]:
        return pad_together([image for image, _ in examples]), [target for _, target in examples]

    def loss(self, network: nn.Module, backbone: Stages, batch: Batch[list[Target]]) -> Tensor:
        images, targets = batch
        return cast(Detector, network).loss(backbone.forward_stages(images), images, targets, self.settings.box_loss)


class OutlineObjective(BoxObjective):
    settings_type = InstancesSettings
    with_masks = True
