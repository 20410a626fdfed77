"""How closely a student follows its teacher."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@torch.no_grad()
def logits_of(model: nn.Module, batches: Iterable[Tensor]) -> Tensor:
    device = next(model.parameters()).device
    return torch.cat([model.eval()(batch.to(device)).float().cpu() for batch in batches])


def agreement(student: Tensor, teacher: Tensor) -> dict[str, float]:
    """For logits (B, classes): the percentage with the same top class, and the mean KL divergence in nats."""
    divergence = F.kl_div(student.log_softmax(1), teacher.softmax(1), reduction="batchmean")
    return {"agreement": 100 * (student.argmax(1) == teacher.argmax(1)).double().mean().item(), "kl": divergence.item()}
