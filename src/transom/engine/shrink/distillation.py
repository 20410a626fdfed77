"""The teacher, as one more objective."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from transom.backbones.protocol import Stages, backbone_of
from transom.data.dataset import DataSet, Sample
from transom.engine.shrink.imitation import Once, divergence, map_error
from transom.engine.shrink.plan import ShrinkPlan
from transom.engine.shrink.views import Views, renormalised, resized, zoom_between
from transom.fast import autocast, for_inference
from transom.tasks.parts import Objective, Resolved
from transom.tasks.pixels import Shape, shape_of
from transom.tasks.task import Task


class Examples(NamedTuple):
    """Makes batches, maybe in a worker, which must not be sent the teacher's weights.

    A batch has a part for the labelled images and a part for the others, whose targets are `None`.
    """

    objective: Objective[Any, Any, Any] | None  # the task's own, if the labels serve
    views: Views

    def example(self, sample: Sample) -> tuple[Tensor, Any]:
        return self.objective.example(sample) if self.objective and not sample.guessed else (self.views(sample), None)

    def collate(self, examples: list[tuple[Tensor, Any]]) -> Any:
        labelled = [each for each in examples if each[1] is not None]
        others = [image for image, target in examples if target is None]
        parts = [self.objective.collate(labelled)] if self.objective and labelled else []
        return parts + ([(torch.stack(others), None)] if others else [])


class Distillation(Objective[Any, Any, Any]):
    """The divergence from the parent and, for images that a person labelled, the task's own loss."""

    def __init__(self, plan: ShrinkPlan, student: Task) -> None:
        parent, settings = plan.parent.task, plan.recipe.settings
        self.imitation, self.weights, self.precision = plan.imitation, plan.settings, plan.running.probe_precision
        self.map_weight = 0 if plan.request.to else plan.settings.map_weight  # only a cut keeps the parent's channels
        self.teacher, shown = for_inference(plan.parent.network, self.precision), parent
        if self.imitation.shares_scale:
            pixels = parent.spec.preprocessing.model_dump(include={"mean", "std"})
            preprocessing = student.spec.preprocessing.model_copy(update=pixels)
            shown = Task(parent.spec.model_copy(update={"preprocessing": preprocessing}))
            settings = settings.model_copy(update=parent.parts.objective.settings_for(preprocessing))
        super().__init__(student.predictor, settings, plan.mapping)
        self.shown = shown.spec.preprocessing  # how examples are made, for the teacher
        objective = shown.objective(settings, plan.mapping) if plan.uses_labels else None
        self.examples = Examples(objective, replace(plan.views, predictor=shown.predictor))

    @classmethod
    def resolve(cls, settings: Any, data: DataSet) -> Resolved:
        raise TypeError("the parent has settled all that the data could")

    def shape_group(self, sample: Sample) -> int:
        objective = self.examples.objective
        return objective.shape_group(sample) if objective and not sample.guessed else -1

    def example_shape(self, samples: Sequence[Sample]) -> Shape:
        objective, side = self.examples.objective, self.examples.views.side
        return objective.example_shape(samples) if objective else (side, side)

    def example(self, sample: Sample) -> tuple[Tensor, Any]:
        return self.examples.example(sample)

    def collate(self, examples: list[tuple[Tensor, Any]]) -> Any:
        return self.examples.collate(examples)

    def _summed_loss(self, network: nn.Module, backbone: Stages, images: Tensor, targets: Any) -> Tensor:
        theirs = Once(backbone_of(self.teacher))
        with torch.no_grad(), autocast(images.device, self.precision):
            wanted = self.imitation.said(self.teacher, theirs, images)
        own = self.spec.preprocessing
        images = renormalised(resized(images, zoom_between(self.shown, own)), self.shown, own)
        loss = self.weights.teacher_weight * divergence(self.imitation.said(network, backbone, images, wanted), wanted)
        if self.map_weight and theirs.maps:
            loss = loss + self.map_weight * map_error(backbone.forward_stages(images), theirs.maps)
        if targets is None or self.examples.objective is None:
            return loss
        batch = images, self.imitation.resized_targets(targets, shape_of(images))
        return loss + self.weights.label_weight * len(images) * self.examples.objective.loss(network, backbone, batch)

    def loss(self, network: nn.Module, backbone: Stages, batch: Any) -> Tensor:
        losses = [self._summed_loss(network, Once(backbone), *part) for part in batch]
        return torch.stack(losses).sum() / sum(len(images) for images, _ in batch)
