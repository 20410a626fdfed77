import pytest
import torch

from transom.models.muon import Muon


@pytest.mark.parametrize("decay", [0, 2])
@pytest.mark.parametrize("shape", [(8, 96), (96, 8), (40, 32), (8, 6, 3, 3)])
def test_muon_moves_a_weight_as_pytorchs_moves_its_rows(shape, decay):
    torch.manual_seed(0)
    ours = torch.zeros(shape).to(memory_format=torch.channels_last) if len(shape) == 4 else torch.zeros(shape)
    theirs = ours.flatten(1).clone()
    reference = torch.optim.Muon([theirs], 0.1, weight_decay=decay, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimizer = Muon([{"params": [ours], "lr": 0.1, "weight_decay": decay}])
    for _ in range(5):
        theirs.grad = torch.randn_like(theirs) * torch.logspace(0, -1, theirs.shape[1])
        ours.grad = theirs.grad.reshape(shape).clone()
        optimizer.step()
        reference.step()
    assert (ours.flatten(1) - theirs).norm() < 0.05 * theirs.norm()  # PyTorch's works in bf16
