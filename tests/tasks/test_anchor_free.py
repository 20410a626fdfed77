import pytest
import torch
from torchvision.ops import box_iou

import transom
from tests.helpers import coco_set, tiny, weights
from tools.pretrain_head import write_head
from transom.models.weights import read_tensors
from transom.tasks.detect import boxes as B
from transom.tasks.detect.anchor_free.assignment import assign
from transom.tasks.detect.anchor_free.namer import box_means
from transom.tasks.detect.anchor_free.network import AnchorFree, AnchorFreeWithMasks, CellOutputs
from transom.tasks.detect.anchor_free.pretrained import SHIPPED, start_from
from transom.tasks.detect.settings import MaskHead

POINTS = B.cell_centres(torch.zeros(1, 1, 10, 12), 8)


def target(boxes, labels, crowds=()):
    boxes, crowds = (torch.tensor(each).float().view(-1, 4) for each in (boxes, crowds))
    return B.Target(boxes, torch.tensor(labels).long(), crowds, torch.zeros(0, 80, 96), torch.ones(len(boxes)).bool())


def plain_assignment(logits, boxes, each):
    """Feng et al.'s rule, an object and a cell at a time."""
    claims = {}
    for index, (box, label) in enumerate(zip(each.boxes, each.labels, strict=True)):
        inside = [n for n, (x, y) in enumerate(POINTS) if box[0] < x < box[2] and box[1] < y < box[3]]
        overlap = {n: max(0.01, float(box_iou(box[None], boxes[n][None]))) for n in inside}
        fitness = {n: float(logits[n, label].sigmoid()) ** 0.5 * overlap[n] ** 4 for n in inside}
        for n in sorted(inside, key=fitness.get)[-10:]:
            claims[n] = max(claims.get(n, ()), (overlap[n], index, fitness[n]))
    matched, scores = torch.full((len(POINTS),), B.BACKGROUND), torch.zeros(len(POINTS))
    for n, (_, index, fitness) in claims.items():
        own = [claim for claim in claims.values() if claim[1] == index]
        matched[n], scores[n] = index, fitness / max(claim[2] for claim in own) * max(own)[0]
    return matched, scores


def test_assignment_equals_the_plain_rule():
    reach = 5 + 25 * torch.rand(len(POINTS), 4)
    logits, boxes = torch.randn(len(POINTS), 3), torch.cat([POINTS - reach[:, :2], POINTS + reach[:, 2:]], 1)
    each = target([[5, 5, 50, 61], [15, 10, 55, 58], [70, 41, 90, 62]], [0, 2, 1])
    torch.testing.assert_close(assign(logits, boxes, POINTS, each), plain_assignment(logits, boxes, each))


def test_a_speck_between_the_cells_gets_one_and_a_crowd_is_ignored():
    boxes = torch.cat([POINTS - 10, POINTS + 10], 1)
    matched, scores = assign(
        torch.zeros(len(POINTS), 1), boxes, POINTS, target([[14, 14, 18, 18]], [0], [[48, 0, 96, 80]])
    )
    assert (matched == 0).any() and scores[matched == 0].min() > 0 and not scores[matched != 0].any()
    assert torch.equal(matched == B.IGNORED, POINTS[:, 0] > 48)


@pytest.mark.parametrize("box", [[98.0, 97, 103, 104], [10.0, 60, 150, 333], [-900.0, -1000, 1200, 1100]])
def test_the_bins_that_minimise_the_loss_give_the_box(box):
    bins, box = torch.zeros(1, 1, 4, 16, requires_grad=True), torch.tensor([[box]])
    cells = CellOutputs(torch.zeros(1, 1, 1), bins, torch.tensor([[100.0, 100]]), torch.tensor([[32.0]]))
    (slope,) = torch.autograd.grad(cells.bin_loss(box).sum(), bins)
    wanted = (1 / 16 - 4 * slope).clamp(min=1e-12)  # the slope of a cross-entropy is the softmax less its target
    torch.testing.assert_close(cells._replace(bins=wanted.log()).boxes(), box, atol=0.05, rtol=0)


def test_known_classes_start_from_their_rows_and_others_from_the_mean(tmp_path):
    source = AnchorFreeWithMasks(
        tiny("win_tiny"),
        3,
        MaskHead(head_width=16, head_convs=2, group_norm=True, detections=100, regions=32, box_voting=False),
    )
    write_head(path := tmp_path / "head.safetensors", source.state_dict(), ["person", "traffic light", "bus"], "")
    network = AnchorFree(tiny("lgvit_tiny"), 4, MaskHead(head_width=16, head_convs=2, group_norm=True, detections=100))
    start_from(network, ["Traffic_Lights", "raccoon", "pedestrian", "bus"], str(path))
    rows = source.class_logits.weight
    torch.testing.assert_close(
        network.class_logits.weight, torch.stack([rows[1], rows.mean(0), rows[0], rows[2]]), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(network.neck.state_dict(), source.neck.state_dict(), atol=1e-3, rtol=0)


def test_a_head_of_another_shape_starts_at_random_and_says_so(capsys):
    network = AnchorFree(tiny("win_tiny"), 2, MaskHead(head_width=16, head_convs=2, group_norm=True, detections=100))
    before = {name: x.clone() for name, x in network.state_dict().items()}
    start_from(network, ["a", "b"], "coco")
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)
    assert "starts from random weights" in capsys.readouterr().err


@pytest.mark.parametrize("model, task", [("win_tiny", "instances"), ("lgvit_tiny", "detect")])
def test_the_default_run_starts_from_the_shipped_head(model, task, tmp_path):
    data = coco_set(tmp_path / "data", counts=(("train", 2), ("val", 1)))
    transom.train(data, tmp_path / "run", model=model, task=task, image_size=64, set={"steps": 0, "probe_images": 0})
    shipped, trained = read_tensors(SHIPPED["coco"]), weights(tmp_path / "run/last")
    others = ("backbone.", "class_logits.", "namer.", "refiner.", "mask.shortcut.", "mask.overview.")
    head = [name for name in trained if not name.startswith(others)]
    torch.testing.assert_close({n: trained[n] for n in head}, {n: shipped[n].float() for n in head}, atol=1e-5, rtol=0)


def test_a_users_head_of_another_shape_is_an_error(tmp_path):
    def network(width):
        return AnchorFree(tiny("win_tiny"), 1, MaskHead(head_width=width, group_norm=True, detections=100))

    write_head(path := tmp_path / "head.safetensors", network(16).state_dict(), ["a"], "")
    with pytest.raises(transom.InputError, match="head of another shape"):
        start_from(network(32), ["a"], str(path))


def test_a_boxs_mean_is_that_of_the_enlarged_map():
    x, boxes = torch.randn(5, 6, 7), torch.tensor([[0.5, 1.25, 4.75, 3], [0, 0, 7, 6]])
    fine = x.repeat_interleave(4, 1).repeat_interleave(4, 2)
    expected = [fine[:, top:bottom, left:right].mean((1, 2)) for left, top, right, bottom in (4 * boxes).long()]
    torch.testing.assert_close(box_means(x, boxes), torch.stack(expected))
