"""A toy task: how many objects does an image hold? It is the least that a task must give."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from typing_extensions import TypedDict

from transom.models.spec import Preprocessing
from transom.tasks.answers.base import Prediction
from transom.tasks.parts import Evaluator, ExportSpec, Objective, Picture, Predictor, Resolved, Scores, Settings
from transom.tasks.pixels import centre_crop, normalise
from transom.tasks.scoring.doubts import Review
from transom.tasks.scoring.interval import Weighable
from transom.tasks.task import Parts


class CountJson(TypedDict):
    count: int


@dataclass
class Count(Prediction):
    json_type, form = CountJson, "class"
    count: int

    def describe(self, classes):
        return {"count": self.count}

    def lines(self, classes):
        return [f"{self.count} objects"]

    def rows(self, classes):
        return [self.describe(classes)]

    def answers(self):
        return []

    def findings(self):
        return []

    def legend(self, classes):
        return [("#888888", f"{self.count} objects")]


class CountNet(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        backbone.drop_classifier()
        self.backbone, self.head = backbone, nn.Linear(sum(backbone.widths), 1)

    def pooled(self, maps):
        return torch.cat([F.layer_norm(x, x.shape[3:]).mean((1, 2)) for x in maps], 1)

    def forward(self, images):
        return (self.head(self.pooled(self.backbone.forward_stages(images))),)


class Counter(Predictor[Count]):
    def build(self, backbone):
        return CountNet(backbone)

    def runner(self, network):
        device = next(network.parameters()).device
        return lambda images: {"number": network(images.to(device))[0].float().cpu()}

    def network_input(self, image):
        return normalise(centre_crop(image, self.spec.preprocessing), self.spec.preprocessing)

    def predict(self, run, prepared):
        return [Count(round(number)) for number in run(torch.stack(list(prepared)))["number"][:, 0].tolist()]

    def embed(self, network, prepared):
        return network.pooled(network.backbone.forward_stages(torch.stack(list(prepared))))

    def class_heat(self, network, images, label):
        return network.backbone.forward_stages(images)[-1][0].norm(dim=2)


class CountSettings(Settings):
    image_size: int


class CountObjective(Objective):
    settings_type = CountSettings

    @classmethod
    def resolve(cls, settings, data):
        return Resolved(settings, Preprocessing(size=settings.image_size, crop_pct=1, crop_mode="squash"))

    def example_shape(self, samples):
        return self.settings.image_size, self.settings.image_size

    def example(self, sample):
        return self.predictor.network_input(sample.image(self.spec.preprocessing)), len(sample.objects)

    def collate(self, examples):
        images, counts = zip(*examples, strict=True)
        return torch.stack(images), torch.tensor(counts).float()

    def loss(self, network, backbone, batch):
        images, counts = batch
        return F.mse_loss(network.head(network.pooled(backbone.forward_stages(images)))[:, 0].float(), counts)


class CountEvaluator(Evaluator):
    score_key = "exact"

    def measure(self, sample, prediction):
        return prediction.count == len(sample.objects)

    def summarise(self, samples, measures):
        return Scores({"exact": 100 * float(np.mean(measures))}, {}, np.argsort(measures)[:2].tolist())

    def weighable(self, samples, measures):
        return Weighable(lambda weights: 100 * weights @ np.array(measures) / weights.sum(1))

    def review(self, sample, measure):
        return Review({"exact": measure}, [])

    def pictures(self, sample, prediction):
        return [Picture(f"counted {prediction.count} of {len(sample.objects)}")]


class CountExport(ExportSpec):
    output_axes: ClassVar = {"number": {0: "batch"}}
    answer_axes: ClassVar = {"count": {}}
    preprocessing_keys: ClassVar = {"size", "crop_pct", "crop_mode"}

    def module(self, network):
        return network

    def final_outputs(self, outputs, shape):
        return {"count": outputs["number"][0].round()}


COUNT = Parts(CountObjective, Counter, CountEvaluator, CountExport, Path(__file__).with_name("count.yaml"))
