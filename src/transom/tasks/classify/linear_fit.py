"""Fitting the linear head of a classifier or a tagger. A random one would spend its first steps bending features."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Backbone, backbone_of
from transom.data.dataset import Sample
from transom.tasks.parts import Outputs
from transom.tasks.parts.fitting import Features, HeadFit
from transom.tasks.pixels import Shape
from transom.tasks.ridge import Ridge, fit_linear

if TYPE_CHECKING:
    from transom.tasks.classify.whole_image import WholeImageObjective


def fit_classifier(backbone: Backbone, features: Tensor, targets: Tensor, weights: Tensor, independent: int) -> Ridge:
    """`fit_linear` from all the `pooled` features (n, C), or from the last stage's alone."""
    layer, fits = cast(nn.Linear, backbone.get_classifier()), []
    # Early stages tell textures apart, and may only distract from shapes.
    for width in sorted({layer.in_features, features.shape[1]}):
        earlier = F.pad(layer.weight.cpu(), (0, width - layer.in_features))
        fits.append(fit_linear(features[:, :width], targets, weights, earlier, independent))
    return min(fits, key=lambda fit: fit.error)


def load_classifier(backbone: Backbone, weight: Tensor, bias: Tensor) -> None:
    """Columns of `weight` beyond the classifier's own go into the shortcut."""
    layer = cast(nn.Linear, backbone.get_classifier())
    own, early = weight[:, : layer.in_features], weight[:, layer.in_features :]
    layer.load_state_dict({"weight": own, "bias": bias})
    if early.numel():
        backbone.get_buffer("shortcut").add_((torch.linalg.pinv(own, rtol=1e-3) @ early).to(layer.weight.device))


class LinearFit(HeadFit[Tensor]):
    """The features are what the classifier reads (C,), and where the backbone has a shortcut what that reads."""

    pass_share = 1

    def __init__(self, objective: "WholeImageObjective", network: nn.Module) -> None:
        super().__init__(objective.predictor, network)
        self.objective, self.backbone, self.batch_size = objective, backbone_of(network), objective.predictor.batch_size
        self.layer = cast(nn.Linear, self.backbone.get_classifier())
        self.first_views = 0

    def view(self, sample: Sample, number: int) -> tuple[Tensor, Tensor]:
        if number:
            return self.objective.example(sample)
        return self.predictor.network_input(sample.image(self.preprocessing)), self.target(sample)

    def target(self, sample: Sample) -> Tensor:
        return self.objective.target(sample)

    @torch.no_grad()
    def features(self, images: Tensor) -> list[Features]:
        parts = [x.float().cpu() for x in self.backbone.pooled(images.to(self.device))]
        return [list(own) for own in zip(*parts, strict=True)]

    def keep(self, features: Features, target: Tensor, number: int = 0) -> None:
        self.first_views += not number
        self.kept.append((features, target))

    @torch.no_grad()
    def fit(self, progress: Iterable[float], precision: str = "fp32") -> None:
        features, targets = torch.stack([torch.cat(x) for x, _ in self.kept]), torch.stack([y for _, y in self.kept])
        weights = self.objective.example_weights(targets)
        fit = fit_classifier(self.backbone, features, targets, weights, self.first_views)
        load_classifier(self.backbone, *self.objective.head_from(fit, targets, weights))

    def outputs(self, features: Features, size: Shape) -> Outputs:
        return {"logits": self.layer(features[0][None].to(self.device)).cpu()}
