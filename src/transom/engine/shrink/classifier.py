"""A student classifier's head, in closed form."""

import torch
from torch import Tensor, nn

from transom.backbones.protocol import backbone_of
from transom.engine.shrink.cut.branches import in_chunks
from transom.engine.shrink.plan import Member, ShrinkPlan
from transom.engine.shrink.views import renormalised, resized, zoom_between
from transom.engine.training.head_fit import in_precision
from transom.tasks.classify.linear_fit import fit_classifier, load_classifier


@torch.no_grad()
def refit_classifier(plan: ShrinkPlan, student: Member, views: Tensor, distinct: int) -> None:
    """For the parent's logits of `views` (n, 3, S, S). Those after the first `distinct` repeat their images."""
    backbone, device = backbone_of(student.network.eval()), next(student.network.parameters()).device
    if not isinstance(backbone.get_classifier(), nn.Linear):
        return
    theirs, own = plan.parent.task.spec.preprocessing, student.task.spec.preprocessing

    def features(chunk: Tensor) -> Tensor:
        images = renormalised(resized(chunk.to(device), zoom_between(theirs, own)), theirs, own)
        return torch.cat(backbone.pooled(images), 1).cpu()

    with in_precision(plan.parent.network, plan.running.probe_precision):
        logits = in_chunks(lambda chunk: plan.parent.network(chunk.to(device)).float().cpu(), views)
    fit = fit_classifier(backbone, in_chunks(features, views), logits, torch.ones(len(views)), distinct)
    load_classifier(backbone, fit.weight, fit.bias)
