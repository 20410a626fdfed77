import torch
from torchvision.ops import box_iou

from tests.helpers import tiny
from transom.tasks.detect import boxes as B
from transom.tasks.detect.anchor_free.network import AnchorFree
from transom.tasks.detect.anchor_free.refiner import SideRefiner, jittered, moved, reach_of, side_loss, strips
from transom.tasks.detect.settings import MaskHead

BOXES = torch.tensor([[40.0, 50, 90, 170], [100, 30, 200, 60]])


def test_each_strip_lies_across_its_side_in_its_own_image():
    places = B.cell_centres(torch.zeros(1, 1, 50, 60), 4).T.view(1, 2, 50, 60)  # each cell holds its x and y
    found = strips(torch.cat([places, places + 1000]), [BOXES[:1], BOXES[1:]]).unflatten(1, (4, 2))
    across, along = torch.linspace(-11 / 12, 11 / 12, 12), torch.linspace(1 / 16, 15 / 16, 8)[:, None]
    for image, (box, reach) in enumerate(zip(BOXES, reach_of(BOXES), strict=True)):
        for side in range(4):
            own, other = side % 2, 1 - side % 2
            strip = found[image, side] - 1000 * image
            assert (strip[own] - (box[side] + reach[side] * across)).abs().max() < 0.01
            assert (strip[other] - torch.lerp(box[other], box[other + 2], along)).abs().max() < 0.01


def test_the_logits_that_minimise_the_loss_move_each_side_to_its_place():
    rough, logits = jittered(BOXES), torch.zeros(2, 4, 12, requires_grad=True)
    wanted = rough + reach_of(rough) * torch.tensor([-0.9, 0.01, 0.5, -0.3])
    (slope,) = torch.autograd.grad(side_loss(rough, logits, wanted).sum(), logits)
    torch.testing.assert_close(moved(rough, (1 / 12 - 4 * slope).clamp(min=1e-12).log()), wanted, atol=0.01, rtol=0)


def test_a_specks_sides_never_cross():
    specks = torch.tensor([[10.0, 10, 11, 12]]).repeat(200, 1)
    for boxes in (jittered(specks), moved(specks, 5 * torch.randn(200, 4, 12))):
        assert (boxes[:, 2:] >= boxes[:, :2]).all()


@torch.no_grad()
def test_a_new_refiner_moves_nothing():
    network, images = (
        AnchorFree(
            tiny("win_tiny"),
            1,
            MaskHead(head_width=16, head_convs=2, group_norm=True, detections=20, refine_sides=True),
        ).eval(),
        torch.randn(1, 3, 70, 90),
    )
    network.class_logits.bias.zero_()
    refined, network.refiner = network(images), None
    assert len(refined[0]) == 20
    torch.testing.assert_close(refined, network(images), atol=1e-4, rtol=0)


def test_it_learns_to_find_the_sides_of_new_rectangles():
    def rectangle():
        corner = 20 + 20 * torch.rand(2)
        box, points = (
            torch.cat([corner, corner + 50 + 30 * torch.rand(2)]),
            B.cell_centres(torch.zeros(1, 1, 36, 36), 4),
        )
        covered = (torch.minimum(points - box[:2], box[2:] - points) / 4 + 0.5).clamp(0, 1).prod(1)
        return covered.view(1, 1, 36, 36).expand(1, 16, 36, 36), box.repeat(16, 1)

    refiner = SideRefiner(tiny("win_tiny"), 16)
    optimizer = torch.optim.AdamW(refiner.parameters(), 3e-3)
    for _ in range(60):
        fine, boxes = rectangle()
        refiner.loss(fine, torch.zeros(1, 16).long(), boxes[None]).backward()
        optimizer.step()
        optimizer.zero_grad()
    fine, boxes = rectangle()
    rough = jittered(boxes)
    assert (
        box_iou(rough, boxes[:1]).mean() < 0.85
        and box_iou(moved(rough, refiner(fine, [rough])), boxes[:1]).mean() > 0.93
    )


@torch.no_grad()
def test_boxes_that_meet_or_leave_the_image_are_dropped(monkeypatch):
    network = AnchorFree(
        tiny("win_tiny"), 1, MaskHead(head_width=16, head_convs=2, group_norm=True, detections=4, refine_sides=True)
    ).eval()
    network.class_logits.bias.zero_()
    places = torch.tensor([[5.0, 5, 40, 40], [6, 5, 40, 41], [-3, 10, -1, 12], [30, 30, 99, 60], [0, 0, 0, 0]])
    monkeypatch.setattr("transom.tasks.detect.anchor_free.refiner.moved", lambda boxes, logits: places)
    assert network(torch.randn(1, 3, 70, 90))[0].tolist() == [[5, 5, 40, 40], [30, 30, 90, 60]]
