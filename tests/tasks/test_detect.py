import contextlib
import io
import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder, Matcher

import transom
from tests.helpers import coco_set, scene, tiny
from transom.data.dataset import Instance
from transom.data.labels.objects import decode_mask, encode_mask
from transom.data.loading import load_for_training
from transom.models.spec import ModelSpec
from transom.tasks.answers.objects import Objects
from transom.tasks.detect import boxes as B
from transom.tasks.detect.masks import pasted_rle
from transom.tasks.detect.roi import mask_targets, pool_regions
from transom.tasks.detect.scoring import metric
from transom.tasks.detect.scoring.operating_point import Judged
from transom.tasks.parts import ClassMapping
from transom.tasks.task import Task

KEYS = ("", "50", "75", "_small", "_medium", "_large")


def target(boxes=(), crowds=(), size=64, outlined=True):
    boxes = torch.tensor(boxes).float().view(-1, 4)
    masks = torch.ones(len(boxes), size, size, dtype=torch.uint8)
    labels, crowds = torch.zeros(len(boxes), dtype=torch.long), torch.tensor(crowds).float().view(-1, 4)
    return B.Target(boxes, labels, crowds, masks, torch.full((len(boxes),), outlined))


def random_boxes(count):
    corners = torch.rand(count, 2) * 30
    return torch.cat([corners, corners + 8 + torch.rand(count, 2) * 25], 1)


def test_anchors_keep_their_stride_and_float32():
    anchors = B.grid_anchors(torch.zeros(1, 1, 7, 10, dtype=torch.bfloat16), 128, [8]).view(7, 10, 3, 4)
    assert anchors.dtype == torch.float32
    assert anchors[6, 9, 1].tolist() == [9.5 * 128 - 512, 6.5 * 128 - 512, 9.5 * 128 + 512, 6.5 * 128 + 512]


def test_box_coding_is_exact_under_bf16():
    anchors, boxes = torch.tensor([[1001.0, 703, 1131, 797]]), torch.tensor([[990.0, 711, 1203, 790]])
    deltas = BoxCoder((10, 10, 5, 5)).encode_single(boxes, anchors)
    with torch.autocast("cpu"):
        torch.testing.assert_close(B.decode(deltas, anchors, (10, 5)), boxes)
        assert torch.equal(B.decode(torch.zeros(1, 4, dtype=torch.bfloat16), anchors), anchors)


@pytest.mark.parametrize("side", [1024, 700])
def test_regions_are_aligned_and_come_from_their_level_at_any_image_size(side):
    levels = []
    for stride in (4, 8, 16, 32):
        centres = (torch.arange(-(-side // stride)) + 0.5) * stride
        levels.append(torch.stack([centres.expand(len(centres), -1), torch.full([len(centres)] * 2, stride)])[None])
    sizes = torch.tensor([500.0, 30, 230, 120])
    boxes = torch.cat([torch.full((4, 2), 101.0), 101 + sizes[:, None].expand(4, 2)], 1)
    with torch.autocast("cpu"):
        pooled = pool_regions(levels, [boxes], 7).mean((2, 3))
    torch.testing.assert_close(pooled, torch.stack([101 + sizes / 2, torch.tensor([32.0, 4, 16, 8])], 1))


def test_mask_targets_and_pasting_are_aligned():
    masks, box = torch.zeros(2, 64, 64, dtype=torch.uint8), torch.tensor([[10.0, 20, 38, 48]])
    masks[1, 20:48, 10:38] = torch.rand(28, 28) > 0.5
    patch = mask_targets(masks, torch.tensor([1]), box, 28)[0]
    assert torch.equal(patch, masks[1, 20:48, 10:38].float())
    assert np.array_equal(decode_mask(pasted_rle(patch, box[0], (64, 64)), (64, 64)), masks[1])


def test_what_lies_in_a_crowd_is_ignored_and_never_positive():
    anchors = torch.tensor([[0.0, 0, 50, 50], [5, 5, 15, 15], [60, 60, 70, 70], [30, 30, 40, 40]])
    matched = B.match(anchors, target([[30, 30, 40, 40]], [[0, 0, 50, 50]]), 0.5, 0.4, rescue=True)
    assert matched.tolist() == [B.IGNORED, B.IGNORED, B.BACKGROUND, 0]


def small_network(task, kind):
    head = {"head_kind": kind, "head_width": 16, "head_convs": 1, "group_norm": True, "refine_sides": True}
    spec = ModelSpec(architecture="win_tiny", task=task, classes=["a", "b"], head=head)
    return Task(spec).predictor.build(tiny("win_tiny")).train()


def loss_of(network, targets, box_loss="l1"):
    images = torch.randn(len(targets), 3, 64, 64)
    return network.loss(network.backbone.forward_stages(images), images, targets, box_loss)


@pytest.mark.parametrize("kind", ["anchors", "anchor_free"])
def test_an_object_without_an_outline_teaches_no_mask(kind):
    def mask_slope(outlined):
        network = small_network("instances", kind)
        loss_of(network, [target([[3, 3, 40, 50]], outlined=outlined)]).backward()
        return sum(float(x.grad.abs().sum()) for name, x in network.named_parameters() if name.startswith("mask"))

    assert mask_slope(False) == 0 < mask_slope(True)


@pytest.mark.parametrize("task", ["detect", "instances"])
@pytest.mark.parametrize("kind, box_loss", [("anchors", "l1"), ("anchors", "giou"), ("anchor_free", "giou")])
@pytest.mark.parametrize("each", [target(), target(crowds=[[0, 0, 64, 64]]), target([[3, 3, 40, 50]])])
def test_any_batch_gives_every_parameter_a_finite_gradient(task, kind, box_loss, each):
    network = small_network(task, kind)
    loss_of(network, [each], box_loss).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("high, low, rescue", [(0.5, 0.4, True), (0.7, 0.3, True), (0.5, 0.5, False)])
def test_matching_is_torchvisions(high, low, rescue):
    anchors, boxes = B.grid_anchors(torch.zeros(1, 1, 8, 8), 8, [3, 4]), random_boxes(5)
    matched = B.match(anchors, target(boxes.tolist()), high, low, rescue)
    assert torch.equal(matched, Matcher(high, low, rescue)(ops.box_iou(boxes, anchors)))


@pytest.mark.parametrize("positives, background, expected", [(50, 90, (4, 12)), (2, 90, (2, 14)), (3, 5, (3, 5))])
def test_sampling_takes_a_share_of_positives_then_background(positives, background, expected):
    matched = torch.tensor([B.IGNORED] * 20 + [B.BACKGROUND] * background + [7] * positives)
    chosen, kinds = B.sample_matches(matched, 16, 0.25)
    assert kinds.tolist() == [7] * expected[0] + [B.BACKGROUND] * expected[1] + [B.IGNORED] * (16 - sum(expected))
    assert len(set(chosen.tolist())) == 16 and torch.equal(matched[chosen][: sum(expected)], kinds[: sum(expected)])


def test_mask_targets_equal_roi_align_and_pasting_equals_grid_sample():
    masks, boxes = (torch.rand(3, 64, 70) > 0.5).byte(), random_boxes(6)
    regions = torch.cat([torch.arange(6)[:, None] % 3, boxes], 1)
    expected = ops.roi_align(masks[:, None].float(), regions, 28, 1, 2, aligned=True)[:, 0] >= 0.5
    assert (mask_targets(masks, torch.arange(6) % 3, boxes, 28) != expected).float().mean() < 1e-3
    for box in (*boxes, torch.tensor([0.0, 0, 70, 64])):
        for patch in (torch.rand(28, 28), torch.ones(28, 28), torch.zeros(28, 28)):
            xs, ys = ((torch.arange(n) + 0.5 - box[i]) / (box[i + 2] - box[i]) * 2 - 1 for i, n in enumerate((70, 64)))
            grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)[None]
            expected = torch.nn.functional.grid_sample(patch[None, None], grid, align_corners=False)[0, 0] >= 0.5
            assert pasted_rle(patch, box, (64, 70)) == encode_mask(expected.numpy())


class HostWaits(TorchDispatchMode):
    """Counts the operations whose result, or its size, a GPU would have to send to the host."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.seen, tolist = [], torch.Tensor.tolist
        monkeypatch.setattr(torch.Tensor, "tolist", lambda x: self.seen.append("tolist") or tolist(x))

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        by_mask = (
            name.startswith("index")
            and isinstance(args[1], list | tuple)
            and any(x is not None and x.dtype == torch.bool for x in args[1])
        )
        if (
            by_mask
            or name in ("nonzero", "_local_scalar_dense", "masked_select", "nms", "bincount")
            or "unique" in name
        ):
            self.seen.append(name)
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("task", ["detect", "instances"])
@pytest.mark.parametrize("kind", ["anchors", "anchor_free"])
def test_a_training_step_waits_on_the_host_no_more_for_more_objects(task, kind, monkeypatch):
    def waits(objects):
        targets = [target(random_boxes(objects).tolist(), [[0, 0, 30, 30]]), target(random_boxes(objects).tolist())]
        with transom.reference_path(), monkeypatch.context() as patch, HostWaits(patch) as counter:
            loss_of(small_network(task, kind), targets, "giou").backward()
        return len(counter.seen)

    assert waits(2) == waits(9)


@pytest.mark.parametrize("task", ["detect", "instances", "retinanet", "mask_rcnn"])
@torch.no_grad()
def test_images_of_one_size_share_a_batch_and_keep_their_own_results(task, trained):
    model, batches = transom.load(trained(task)[1], device="cpu", precision="fp32"), []
    images = [
        torch.from_numpy(scene(seed, *size)[0]).permute(2, 0, 1)
        for seed, size in enumerate([(64, 80), (70, 70), (64, 80)])
    ]
    together = model.task.predictor.predict(lambda batch: batches.append(len(batch)) or model.run(batch), images)
    assert batches == [2, 1]
    for image, found in zip(images, together, strict=True):
        np.testing.assert_allclose(found.boxes, model.task.predictor.predict(model.run, [image])[0].boxes, atol=0.01)


def oracle_ap(annotations, results):
    with contextlib.redirect_stdout(io.StringIO()):
        truth, scores = COCO(annotations), {}
        truth.dataset["info"] = {}
        for prefix, kind in (("box_ap", "bbox"), ("mask_ap", "segm"))[: 1 + ("segmentation" in results[0])]:
            evaluation = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), kind)
            evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
            scores |= {
                prefix + key: None if v < 0 else pytest.approx(100 * v, abs=0.01)
                for key, v in zip(KEYS, evaluation.stats, strict=False)
            }
    return scores


def scored(root, guess):
    data = load_for_training(root)
    task, samples = (
        Task(ModelSpec(architecture="win_tiny", task="instances", classes=data.classes)),
        data.splits["val"],
    )
    found = [guess(sample) for sample in samples]
    return task.evaluator(ClassMapping.of(data, "val", task.spec)).summarise(samples, found), samples, found


def test_ap_equals_pycocotools_with_crowds(tmp_path):
    def with_crowds(document, split):
        for entry in document["annotations"][::5]:
            entry["iscrowd"] = 1
        for entry in document["annotations"][::3]:
            entry["area"] = 2000

    def guess(sample):
        generator = np.random.default_rng(sample.image_id)
        objects = sample.objects * 3
        boxes = (np.array([each.box for each in objects]) + generator.normal(0, 3, (6, 4))).clip(0)
        masks = [pasted_rle(torch.ones(28, 28), torch.tensor(box).float(), (64, 80)) for box in boxes]
        return Objects.of(boxes, np.array([each.label for each in objects]), generator.random(6), masks)

    scores, samples, found = scored(coco_set(tmp_path, with_crowds, (("train", 2), ("val", 20)), ids=(7, 90)), guess)
    assert 5 < scores.metrics["mask_ap"] < 95
    expected = oracle_ap(tmp_path / "annotations/instances_val.json", metric.coco_results(samples, found, [7, 90]))
    assert {key: value for key, value in scores.metrics.items() if "_ap" in key} == expected


def test_repeated_annotation_ids_and_no_detections(tmp_path):
    def perfect(sample):
        masks = [metric.to_rle(each.outline, sample.shape) for each in sample.objects]
        return Objects.of(np.array([each.box for each in sample.objects]), np.arange(2), np.ones(2), masks)

    coco_set(tmp_path, lambda document, _: [entry.update(id=1) for entry in document["annotations"]])
    for keep, expected in ((True, 100), (False, 0)):
        scores = scored(tmp_path, lambda sample, keep=keep: perfect(sample).select(np.full(2, keep)))[0]
        assert scores.metrics["box_ap"] == scores.metrics["mask_ap"] == pytest.approx(expected)


def test_voting_averages_only_overlapping_boxes_of_one_class():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 13], [0, 0, 11, 11], [50, 50, 60, 60]])
    voted = B.vote(boxes, torch.tensor([0.8, 0.4, 0.9, 0.9]), torch.tensor([0, 0, 1, 0]), torch.tensor([0]))
    torch.testing.assert_close(voted, torch.tensor([[0.0, 0, 10, 11]]))


def test_verdicts():
    truths = [Instance(0, (0, 0, 10, 10)), Instance(0, (20, 0, 30, 10)), Instance(0, (40, 0, 90, 50), crowd=True)]
    found = Objects.of(
        np.array([[0, 0, 10, 9], [0, 0, 10, 10], [50, 5, 60, 15.0]]), np.zeros(3, int), np.array([0.9, 0.8, 0.7])
    )
    verdicts = [each.verdict for each in Judged.of(found, truths).with_verdicts().instances]
    assert verdicts == ["found", "false alarm", "found", "missed"]


@pytest.mark.parametrize("task", ["detect", "instances", "retinanet", "mask_rcnn"])
def test_it_learns_and_its_results_file_scores_the_same_in_pycocotools(task, trained, tmp_path):
    _, run, result = trained(task)
    assert result["box_ap50"] > 50 and result.get("mask_ap50", 100) > 50
    data = coco_set(tmp_path / "data", ids=(90, 0))
    scores = transom.evaluate(run, data, results=tmp_path / "results.json", precision="fp32")
    expected = oracle_ap(data / "annotations/instances_val.json", json.loads((tmp_path / "results.json").read_text()))
    assert {key: scores[key] for key in expected} == expected
    assert scores["box_ap"] == pytest.approx(result["box_ap"])


@pytest.mark.parametrize("task", ["detect", "instances"])
def test_a_small_detector_answers_in_pairs_as_it_does_alone(task, trained):
    model = transom.load(trained(task)[1], device="cpu", precision="fp32")
    images = [scene(seed, width=width)[0] for seed, width in enumerate((80, 80, 80, 112, 80))]
    assert model.task.predictor.batch_size == 2
    for image, paired in zip(images, model.predict(images, threshold=0.1), strict=True):
        (alone,) = model.predict(image, threshold=0.1)
        assert len(alone.prediction.boxes)
        torch.testing.assert_close(paired.prediction.boxes, alone.prediction.boxes, atol=1e-2, rtol=0)
