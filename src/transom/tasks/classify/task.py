"""The classification task."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.pyramid import Pyramid
from transom.console import progress
from transom.data.dataset import DataSet, Sample
from transom.models.spec import Preprocessing
from transom.tasks.base import ClassMapping, Picture, Runner, Scores, Task, class_keys, percent
from transom.tasks.classify.probe import fit_linear
from transom.tasks.classify.transforms import ClassifySettings, augment, mix
from transom.tasks.confusion import most_confused
from transom.tasks.pixels import centre_crop, normalise
from transom.tasks.predictions import Prediction, Ranking

TOP = 5
_MISTAKES_SHOWN = 24


class _Logits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.network(images),)


class Classify(Task):
    name = "classify"
    score_key = "top1"
    settings_type = ClassifySettings
    paper_setting = 1000, (224, 224)
    output_axes: ClassVar = {"logits": {0: "batch"}}
    worst_title = "The most confident mistakes"

    @classmethod
    def resolve(cls, settings: ClassifySettings, data: DataSet) -> dict[str, Any]:
        if settings.crop_pct is None:
            return {"preprocessing": Preprocessing(size=settings.image_size, crop_pct=1, crop_mode="squash")}
        return {"preprocessing": Preprocessing(size=settings.image_size, crop_pct=settings.crop_pct)}

    def build(self, backbone: Pyramid) -> nn.Module:
        return backbone

    @torch.no_grad()
    def start_head(
        self, network: nn.Module, samples: Sequence[Sample], mapping: ClassMapping, settings: ClassifySettings
    ) -> None:
        if not settings.probe_images:
            return
        chosen = random.Random(0).sample(range(len(samples)), min(len(samples), settings.probe_images))
        backbone, size = self.backbone_of(network).eval(), self.predict_batch_size()
        device, features, labels = next(network.parameters()).device, [], []
        with progress("starting the head", len(chosen)) as advance:
            for start in range(0, len(chosen), size):
                batch = [samples[index] for index in chosen[start : start + size]]
                images = torch.stack([self.prepare(each.image(self.spec.preprocessing)) for each in batch])
                last = backbone.forward_features(images.to(device))
                features.append(backbone.forward_head(last, pre_logits=True).cpu())
                labels += [mapping.classes[each.label] for each in batch]
                advance(len(batch))
        fit_linear(cast(nn.Linear, backbone.get_classifier()), torch.cat(features), torch.tensor(labels))

    def example(self, sample: Sample, mapping: ClassMapping, settings: ClassifySettings) -> tuple[Tensor, int]:
        preprocessing = self.spec.preprocessing
        return augment(sample.image(preprocessing), settings, preprocessing), mapping.classes[sample.label]

    def collate(self, examples: list[tuple[Tensor, int]], settings: ClassifySettings) -> tuple[Tensor, Tensor]:
        images, labels = zip(*examples, strict=True)
        return mix(torch.stack(images), torch.tensor(labels), len(self.spec.classes), settings)

    def loss(self, network: nn.Module, batch: tuple[Tensor, Tensor], settings: ClassifySettings) -> Tensor:
        images, targets = batch
        return F.cross_entropy(network(images).float(), targets, label_smoothing=settings.smoothing)

    def exported(self, network: nn.Module) -> nn.Module:
        return _Logits(network)

    def evidence(self, outputs: Sequence[Tensor], label: int | None) -> tuple[int, Tensor]:
        label = int(outputs[0].argmax()) if label is None else label
        return label, outputs[0][0, label]

    def prepare(self, image: Tensor) -> Tensor:
        return normalise(centre_crop(image, self.spec.preprocessing), self.spec.preprocessing)

    def predict_batch_size(self) -> int:
        return max(1, min(64, 8 * 224**2 // (self.spec.preprocessing.size or 224) ** 2))

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Prediction]:
        best = run(torch.stack(list(prepared)))["logits"].float().softmax(1).topk(min(TOP, len(self.spec.classes)))
        return [Ranking(*pair) for pair in zip(best.indices.tolist(), best.values.tolist(), strict=True)]

    def measure(self, sample: Sample, mapping: ClassMapping, prediction: Ranking) -> Ranking:
        return prediction

    def summarise(self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Ranking]) -> Scores:
        truths = [mapping.classes[sample.label] for sample in samples]
        pairs = Counter(zip(truths, (ranking.labels[0] for ranking in measures), strict=True))
        actual, guessed = Counter(truths), Counter(ranking.labels[0] for ranking in measures)
        wrong = [index for index, truth in enumerate(truths) if measures[index].labels[0] != truth]
        in_top = [truth in ranking.labels for truth, ranking in zip(truths, measures, strict=True)]
        keys = class_keys(self.spec.classes)
        per_class = {
            keys[label]: {
                "top1": percent(pairs[label, label], actual[label]),
                "precision": percent(pairs[label, label], guessed[label]),
                "images": actual[label],
            }
            for label in sorted(actual)
        }
        return Scores(
            {"top1": 100 * (len(truths) - len(wrong)) / len(truths), "top5": 100 * float(np.mean(in_top))},
            per_class,
            sorted(wrong, key=lambda index: -measures[index].scores[0])[:_MISTAKES_SHOWN],
            most_confused(pairs, keys),
        )

    def pictures(self, sample: Sample, mapping: ClassMapping, prediction: Ranking) -> list[Picture]:
        truth, guess = (self.spec.classes[label] for label in (mapping.classes[sample.label], prediction.labels[0]))
        return [Picture(f"{truth}, taken for {guess} ({prediction.scores[0]:.0%})")]
