import torch
import torch.nn.functional as F

from tests.helpers import tiny
from transom.tasks.detect import boxes as B
from transom.tasks.detect.anchor_free.mask_branch import MaskBranch
from transom.tasks.detect.masks import paste

BOX = torch.tensor([[0.0, 0, 56, 56]])


def branch_and_maps():
    torch.manual_seed(0)
    backbone = tiny("win_tiny")
    maps = [torch.randn(1, 16 >> stage, 16 >> stage, width) for stage, width in enumerate(backbone.widths)]
    return MaskBranch(backbone, 16, group_norm=False), maps, [torch.randn(1, 16, 8, 8)]


def test_the_parts_that_a_stored_head_may_lack_start_by_changing_nothing():
    branch, maps, levels = branch_and_maps()
    fine = branch.lateral(branch.norms(maps)[0]) + F.interpolate(levels[0], scale_factor=2)
    logits = branch(branch.fine_map(maps, levels), [BOX])
    pooled = F.avg_pool2d(F.interpolate(fine, scale_factor=2, mode="bilinear"), 2)[..., :14, :14]
    torch.testing.assert_close(logits, branch.layers(pooled)[:, 0])


def test_a_corner_of_a_mask_can_depend_on_the_opposite_one():
    branch, _, _ = branch_and_maps()
    torch.nn.init.normal_(branch.overview[-1].weight)
    fine = torch.randn(1, 16, 16, 16, requires_grad=True)
    branch(fine, [BOX])[0, 2, 2].backward()
    assert fine.grad[..., 12, 12].abs().sum() > 0


def test_it_learns_which_of_two_overlapping_objects_a_box_is_for():
    branch, maps, levels = branch_and_maps()
    boxes, masks = torch.tensor([[4.0, 8, 40, 56], [24, 8, 60, 56]]), torch.zeros(2, 64, 64, dtype=torch.uint8)
    masks[0, 8:56, 4:24] = masks[0, 8:24, 4:40] = masks[1, 32:56, 24:60] = masks[1, 8:56, 44:60] = 1
    target = B.Target(boxes, torch.zeros(2).long(), torch.zeros(0, 4), masks, torch.ones(2).bool())
    optimizer = torch.optim.Adam(branch.parameters(), 3e-3)
    for _ in range(60):
        branch.loss(branch.fine_map(maps, levels), torch.tensor([[0, 1, B.BACKGROUND]]), [target], 2).backward()
        optimizer.step()
        optimizer.zero_grad()
    found = paste(branch(branch.fine_map(maps, levels), [boxes]).sigmoid(), boxes, torch.arange(64), torch.arange(64))
    assert ((found & masks.bool()).sum((1, 2)) / (found | masks.bool()).sum((1, 2))).min() > 0.85
