from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from segmentation_models_pytorch import losses, metrics
from transformers import UperNetConfig
from transformers.models.upernet.modeling_upernet import UperNetHead

import transom
from tests.helpers import mask_folders, tiny
from transom.data.labels.masks import read_mask
from transom.data.loading import load_for_training
from transom.engine.recipe import build_recipe, with_defaults
from transom.models.spec import ModelSpec, Preprocessing
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.parts import ClassMapping
from transom.tasks.pixels import seed_everything
from transom.tasks.segment import tiling
from transom.tasks.segment.losses import dice, spaced
from transom.tasks.segment.transforms import augment
from transom.tasks.segment.upernet import UPerHead, to_pixels
from transom.tasks.task import Task, parts_of


def segmenter(classes=("ground", "red", "green"), tile=None, **options):
    spec = ModelSpec(architecture="win_tiny", task="segment", classes=list(classes), head={"head_width": 16})
    spec.preprocessing = Preprocessing(size=None, tile=tile, interpolation="bilinear")
    return Task(spec, **options)


@pytest.mark.parametrize("size", [(33, 47), (225, 260)])
@torch.no_grad()
def test_the_head_equals_transformers(size):
    widths = [32, 64, 128, 256]
    theirs, ours = (
        UperNetHead(UperNetConfig(hidden_size=24, num_labels=5), widths).eval(),
        UPerHead(widths, 24, 5).eval(),
    )
    for name, tensor in theirs.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5) if name.endswith(("var", "weight")) else tensor.normal_(0, 0.1)
    pairs = [
        (ours.bottleneck, theirs.bottleneck),
        (ours.fuse, theirs.fpn_bottleneck),
        (ours.classifier, theirs.classifier),
    ]
    pairs += [(ours.pools, theirs.psp_modules), (ours.laterals, theirs.lateral_convs), (ours.smooth, theirs.fpn_convs)]
    for mine, other in pairs:
        mine.load_state_dict(dict(zip(mine.state_dict(), other.state_dict().values(), strict=True)))
    maps = tiny("win_tiny", features_only=True)(torch.randn(2, 3, *size))
    assert (ours(maps) - theirs(maps)).abs().max() < 1e-4


def test_miou_equals_an_outside_one_and_leaves_out_absent_classes(tmp_path):
    mask_folders(
        tmp_path,
        encode=lambda m: np.where(np.eye(*m.shape), 255, m).astype(np.uint8),
        classes="a\nb\nc\nabsent\nguessed",
    )
    data = load_for_training(tmp_path)
    task, samples = segmenter(data.classes), data.splits["val"]
    evaluator = task.evaluator(ClassMapping.of(data, "val", task.spec))
    truth = np.stack([read_mask(sample, data.mask_codes, False) for sample in samples])
    guess = np.roll(truth, 3, 2).clip(max=4)
    scores = evaluator.summarise(
        samples, [evaluator.measure(s, LabelMap(g)) for s, g in zip(samples, guess, strict=True)]
    )
    stats = metrics.get_stats(torch.tensor(guess).long(), torch.tensor(truth).long(), "multiclass", 255, num_classes=5)
    expected = metrics.iou_score(*(part.sum(0) for part in stats), zero_division=float("nan"))
    assert scores.metrics["miou"] == pytest.approx(100 * float(expected.nanmean()), abs=1e-4)
    assert scores.metrics["pixel_accuracy"] == pytest.approx(100 * (guess == truth).sum() / (truth != 255).sum())
    assert scores.per_class["absent"]["iou"] is None and scores.per_class["guessed"]["iou"] == 0


def test_one_all_ignored_crop_trains():
    task = segmenter()
    network, settings = (
        task.predictor.build(tiny("win_tiny")).train(),
        build_recipe("segment", "win_tiny", with_defaults("segment", {}, False)).settings,
    )
    loss = task.objective(settings, None).loss(
        network, network.backbone, [torch.randn(1, 3, 32, 32), torch.full((1, 32, 32), 255)]
    )
    loss.backward()
    assert loss == 0 and all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_balancing_the_classes_leaves_their_odds_alone_and_a_users_weights_do_not(tmp_path):
    """Where nothing tells the classes apart, the loss is least at their shares of the pixels."""
    data, shares = load_for_training(mask_folders(tmp_path)), torch.tensor([0.8, 0.15, 0.05])
    ids = torch.arange(3).repeat_interleave((400 * shares).long()).view(1, 20, 20)

    def gradient_at_the_shares(**values):
        values |= {"dice_weight": 0, "loss_spacing": 1, "class_balance": 1}
        asked = build_recipe("segment", "win_tiny", with_defaults("segment", values, False)).settings
        logits = shares.log().requires_grad_()
        maps = logits[None, :, None, None].expand(1, 3, 5, 5), torch.zeros(1, 3, 2, 2)
        settings = parts_of("segment").objective.resolve(asked, data).settings
        network = SimpleNamespace(heads=lambda _: maps, forward_stages=lambda _: [])
        segmenter().objective(settings, None).loss(network, network, [torch.zeros(1, 3, 20, 20), ids]).backward()
        return settings, logits.grad

    settings, gradient = gradient_at_the_shares()
    assert max(settings.class_weights) > 2 * min(settings.class_weights) and gradient.abs().max() < 1e-3
    assert gradient_at_the_shares(class_weights=[1, 1, 5])[1][2] < -0.1


def test_dice_equals_an_outside_one():
    logits, ids = torch.randn(2, 3, 9, 9), torch.randint(3, (2, 9, 9))
    ids[0, :4] = 255
    torch.testing.assert_close(dice(logits, ids), losses.DiceLoss("multiclass", ignore_index=255)(logits, ids))


@pytest.mark.parametrize("spacing", [1, 3, 5])
@pytest.mark.parametrize("stride", [4, 16])
def test_spaced_logits_are_those_of_the_spaced_pixels(stride, spacing):
    for height in range(32, 260):
        image = torch.zeros(1, height, 45)
        logits = torch.randn(1, 1, -(-height // stride), -(-45 // stride))
        wanted = spaced(to_pixels(logits, image, stride)[0], spacing)
        torch.testing.assert_close(to_pixels(logits, wanted, stride / spacing)[0], wanted, atol=1e-4, rtol=0)


def test_rare_crops_find_a_speck_and_stay_aligned():
    image, mask = torch.zeros(3, 500, 700, dtype=torch.uint8), np.zeros((500, 700), np.uint8)
    image[:, 490:, 300:310], mask[490:, 300:310] = 255, 1
    values = {"rare_crops": 1, "image_size": 64, "photometric": 0, "scale_range": [1, 1]}
    settings = build_recipe("segment", "win_tiny", with_defaults("segment", values, False)).settings
    seed_everything(0)
    crops = [augment(image, mask, settings, Preprocessing(size=None)) for _ in range(20)]
    assert sum(bool(ids.any()) for _, ids in crops) >= 17
    assert all(torch.equal(crop[0] > 0, ids == 1) for crop, ids in crops)


def local_logits(tile):
    return F.avg_pool2d(tile, 4, ceil_mode=True)


@given(st.integers(1, 400), st.integers(1, 400), st.sampled_from([64, 100, 256]), st.sampled_from([1, 7, 500]))
def test_tiles_and_bands_add_up_to_the_whole(height, width, tile, band):
    image = torch.randn(3, height, width)
    view = tiling.LogitRows(local_logits, image, (height, width), tile)
    rows = torch.cat([view.rows(start, start + band) for start in range(0, height, band)])
    torch.testing.assert_close(rows.permute(2, 0, 1), to_pixels(local_logits(image)[None], image)[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("output", [(450, 301), (9, 7)])
def test_logits_are_resized_as_interpolate_does(output):
    image = torch.randn(3, 200, 120)
    view = tiling.LogitRows(local_logits, image, output, 64)
    rows = torch.cat([view.rows(start, start + 2) for start in range(0, output[0], 2)])
    expected = F.interpolate(local_logits(image)[None], output, mode="bilinear")[0]
    torch.testing.assert_close(rows.permute(2, 0, 1), expected, atol=1e-4, rtol=0)


def test_tiles_that_disagree_leave_no_seam_and_only_a_band_is_held():
    def each_tile_its_own(tile):
        return torch.zeros_like(local_logits(tile)) + torch.rand(())

    view, bands = tiling.LogitRows(each_tile_its_own, torch.zeros(3, 3000, 1400), (3000, 1400), 640), []
    for start in range(0, 3000, 50):
        bands.append(view.rows(start, start + 50)[..., 0])
        assert len(view.held) <= 640 // 4 + 30
    logits = torch.cat(bands)
    assert logits.max() - logits.min() > 0.5
    assert max(logits.diff(dim=0).abs().max(), logits.diff(dim=1).abs().max()) < 0.025


def test_multi_scale_and_flip_run_twelve_views_and_keep_the_picture():
    image, shapes = torch.zeros(3, 64, 96), []
    image[0, :, :32], image[2, :, 32:] = 1, 1

    def run(batch):
        shapes.append(batch.shape[3])
        return {"coarse_logits": local_logits(batch)}

    (found,) = segmenter(multi_scale=True, flip=True).predictor.predict(run, [image])
    assert shapes == [width for width in (48, 72, 96, 120, 144, 168) for _ in range(2)]
    assert (found.ids[:, :30] == 0).all() and (found.ids[:, 34:] == 2).all()


def test_it_learns_and_eval_matches_classes_by_name(trained, tmp_path):
    _, run, result = trained("segment")
    assert result["miou"] > 70
    swapped = mask_folders(tmp_path, encode=lambda m: np.array([2, 0, 1], np.uint8)[m], classes="red\ngreen\nground")
    assert transom.evaluate(run, swapped, precision="fp32")["miou"] == pytest.approx(result["miou"])
