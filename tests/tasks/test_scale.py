import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import create_transform
from torchvision.transforms.v2.functional import pil_to_tensor

import transom
from tests.helpers import mask_folders, noise, scene, tiny
from transom.data.dataset import DataSet, Instance, Sample
from transom.data.loading import load_for_training
from transom.engine.recipe import read_recipe, settings_from
from transom.models.spec import ModelSpec, Preprocessing
from transom.tasks.answers.objects import Objects
from transom.tasks.detect.tiling import detect_in_tiles
from transom.tasks.detect.training.transforms import augment
from transom.tasks.parts import COUNTS, ClassMapping
from transom.tasks.pixels import centre_crop, normalise, scale_for, scaled, seed_everything
from transom.tasks.scale import measure_sizes, scale_notice, working_shape
from transom.tasks.task import Task, parts_of


def resolved(kind, data, recipe=None, **values):
    known = read_recipe(kind) | (read_recipe(recipe) if recipe else {}) | values
    objective = parts_of(kind).objective
    first = objective.resolve(settings_from(objective.settings_type, known), data)
    assert objective.resolve(first.settings, data) == first
    return first


def task_for(kind, found):
    head = found.settings.model_dump(include=set(parts_of(kind).predictor.head_type.model_fields))
    fields = {"head": head, "preprocessing": found.preprocessing}
    return Task(ModelSpec(architecture="win_tiny", task=kind, classes=["a"], **fields))


def square(x, y, side):
    return Instance(0, (x, y, x + side, y + side), [[x, y, x + side, y, x + side, y + side, x, y + side]])


def grid_set(shape, side, count):
    columns = int(np.ceil(count**0.5))
    corners = [
        (shape[1] * (index % columns) // columns, shape[0] * (index // columns) // columns) for index in range(count)
    ]
    sample = Sample("a.png", shape=shape, objects=[square(x, y, side) for x, y in corners])
    return DataSet(Path(), "detect", "COCO", ["a"], {"train": [sample] * 3})


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(32, 1000), st.sampled_from([None, 426, 1333]))
def test_the_working_shape_rounds_as_python_does(height, width, short, longest):
    expected = scaled((height, width), scale_for((height, width), short, longest))
    assert working_shape((height, width), Preprocessing(size=short, max_size=longest)) == expected


@pytest.mark.parametrize("shape", [(100, 161), (163, 100), (64, 64), (71, 75)])
@pytest.mark.parametrize("mode", ["center", "squash"])
def test_the_centre_crop_is_timms(shape, mode):
    picture, steps = Image.fromarray(noise(*shape)), Preprocessing(size=56, crop_pct=0.875, crop_mode=mode)
    expected = create_transform(56, crop_pct=0.875, crop_mode=mode, interpolation="bicubic")(picture)
    torch.testing.assert_close(
        normalise(centre_crop(pil_to_tensor(picture), steps), steps), expected, atol=0.04, rtol=0
    )


@pytest.mark.parametrize("kind", ["detect", "instances"])
@pytest.mark.parametrize("head_kind", ["anchor_free", "anchors"])
def test_two_hundred_objects_are_all_reported_and_scored(kind, head_kind):
    data = grid_set((600, 600), 38, 200)
    found = resolved(kind, data, head_kind=head_kind, head_width=16)
    assert found.settings.detections == 300 and getattr(found.settings, "proposals", 900) == 900
    task = task_for(kind, found)
    network = task.predictor.build(tiny("win_tiny")).eval()
    for name, parameter in network.named_parameters():
        if name.endswith(("cls_logits.bias", "class_logits.bias")):
            parameter.data.zero_()
    with torch.no_grad():
        assert 200 < len(network(torch.randn(1, 3, 320, 320))[0]) <= 300
    samples = data.splits["train"]
    perfect = Objects.of(
        np.array([each.box for each in samples[0].objects], np.float32), np.zeros(200, int), np.ones(200)
    )
    scores = (
        task_for("detect", resolved("detect", data))
        .evaluator(ClassMapping([0], {}, False))
        .summarise(samples, [perfect] * 3)
    )
    assert (scores.metrics["box_ap"], scores.metrics["recall"]) == pytest.approx((100, 100))


@pytest.mark.parametrize("kind, recipe", [("detect", "lgvit-coco"), ("instances", "win-coco")])
def test_the_papers_recipes_keep_their_limit_anchors_and_whole_images(kind, recipe):
    found = resolved(kind, grid_set((3000, 4000), 12, 200), recipe)
    assert (found.settings.detections, found.settings.anchor_size, found.preprocessing.tile) == (100, 32, None)


def test_only_small_objects_in_large_images_get_crops_and_tiles():
    small = resolved("detect", grid_set((3000, 4000), 12, 30))
    assert small.preprocessing.size is None and small.preprocessing.scale * 12 == pytest.approx(16, abs=0.1)
    assert small.preprocessing.tile == 2 * small.settings.image_size == 640 and small.settings.anchor_size < 16
    for shape, side in (((3000, 4000), 400), ((480, 640), 20), ((64, 80), 12)):
        assert resolved("detect", grid_set(shape, side, 9)).preprocessing.tile is None


@pytest.mark.parametrize("shape, side", [((1500, 2000), 12), ((200, 300), 50)])
@pytest.mark.parametrize("flip", [0, 1])
def test_boxes_and_masks_stay_on_their_objects_in_crops_and_flips(shape, side, flip):
    data = grid_set(shape, side, 7)
    found = resolved("instances", data, flip=flip, photometric=0)
    image, objects = torch.zeros(3, *shape, dtype=torch.uint8), data.splits["train"][0].objects
    for x0, y0, x1, y1 in (each.box for each in objects):
        image[:, y0:y1, x0:x1] = 255
    seed_everything(0)
    examples = [augment(image, objects, True, found.settings, found.preprocessing) for _ in range(8)]
    assert sum(len(target.boxes) > 0 for _, target in examples) >= 4
    for pixels, target in examples:
        bright, boxed = pixels[0] > 0.1, torch.zeros(pixels.shape[1:], dtype=torch.bool)
        assert not found.preprocessing.tile or max(bright.shape) <= found.settings.image_size
        for x0, y0, x1, y1 in torch.cat([target.boxes, target.crowds]).round().long():
            boxed[y0:y1, x0:x1] = True
        assert (bright ^ boxed).sum() <= 0.15 * bright.sum()
        for mask, (x0, y0, x1, y1) in zip(target.masks, target.boxes.round().long(), strict=True):
            assert mask[y0:y1, x0:x1].float().mean() > 0.85 and bright[mask.bool()].float().mean() > 0.95


def find_squares(images):
    """A perfect detector of numbered squares. It reports those that its input cuts, too."""
    outputs = []
    for image in images:
        places = [(image[0] == value).nonzero().flip(1) for value in image[0].unique() if value]
        boxes = torch.tensor([[*each.amin(0), *each.amax(0) + 1] for each in places], dtype=torch.float32).view(-1, 4)
        outputs.append({"boxes": boxes, "scores": torch.ones(len(boxes)), "labels": torch.zeros(len(boxes)).long()})
    return outputs


@given(st.integers(30, 300), st.integers(30, 300), st.integers(4, 16), st.integers(0, 20))
def test_tiles_report_each_object_once_and_whole(height, width, side, shift):
    image, expected = torch.zeros(1, height, width), []
    for y in range(shift, height - side, 37):
        for x in range(shift, width - side, 29):
            expected.append([x, y, x + side, y + side])
            image[0, y : y + side, x : x + side] = len(expected)
    assert sorted(detect_in_tiles(find_squares, image, 96, 32)["boxes"].tolist()) == sorted(expected)


def test_an_image_of_one_tile_keeps_what_its_detector_kept():
    boxes = torch.tensor([[0.0, 0, 20, 20], [0, 0, 20, 11]])
    found = {"boxes": boxes, "scores": torch.tensor([0.9, 0.8]), "labels": torch.zeros(2).long()}
    torch.testing.assert_close(detect_in_tiles(lambda _: [found], torch.zeros(3, 50, 60), 96, 32), found)


def test_a_tiled_detector_answers_in_the_images_own_pixels():
    task = task_for("detect", resolved("detect", grid_set((1500, 2000), 12, 30)))
    image = torch.zeros(3, 1500, 2000, dtype=torch.uint8)
    image[:, 1200:1212, 1701:1713] = 255

    def run(tiles):
        assert max(tiles.shape[2:]) <= 640
        found = find_squares((tiles > 0).float())
        joined = {name: torch.cat([each[name] for each in found]) for name in found[0]}
        return joined | {COUNTS: torch.tensor([len(each["boxes"]) for each in found])}

    np.testing.assert_allclose(
        task.predictor.predict(run, [task.predictor.prepare(image)])[0].boxes, [[1701, 1200, 1713, 1212]], atol=1
    )


@pytest.mark.parametrize("widths, scale", [((2, 2), 2), ((5, 6), 1.5)])
def test_thin_classes_are_segmented_at_a_larger_size(widths, scale, tmp_path):
    def slanted_lines(mask):
        line, across = np.divmod(np.indices(mask.shape).sum(0), 17)
        return (across < np.array(widths)[line % 2]).astype(np.uint8)

    lines = mask_folders(tmp_path / "lines", encode=slanted_lines)
    assert resolved("segment", load_for_training(lines)).preprocessing.scale == scale
    assert resolved("segment", load_for_training(lines), scale=1).preprocessing.scale == 1
    assert resolved("segment", load_for_training(mask_folders(tmp_path / "blocks"))).preprocessing.scale == 1


@pytest.mark.parametrize(
    "trained_on, shape, seen, notice",
    [
        ([(360, 480)], (500, 700), (500, 700), None),
        ([(360, 480), (720, 960)], (4000, 3000), (960, 720), "resized"),
        ([(360, 480)], (90, 120), (360, 480), "resized"),
        ([(360, 480)], (2000, 4000), (2000, 4000), "unknown"),
        ([(512, 512)], (4000, 4000), (4000, 4000), "unknown"),
        ([(360, 480), (360, 640)], (3000, 4000), (3000, 4000), "unknown"),
    ],
)
def test_an_image_far_from_the_training_size(trained_on, shape, seen, notice):
    preprocessing = Preprocessing(size=None, trained_sizes=measure_sizes(trained_on))
    assert working_shape(shape, preprocessing) == seen
    assert notice in scale_notice(shape, preprocessing) if notice else scale_notice(shape, preprocessing) is None


def test_a_segmenter_keeps_its_scale_on_an_enlarged_frame_and_says_so_once(trained, capsys):
    model, image = transom.load(trained("segment")[1]), scene(3)[0]
    small, large, _ = model.predict([image, *[image.repeat(6, 0).repeat(6, 1)] * 2])
    assert (large.prediction.ids[3::6, 3::6] == small.prediction.ids).mean() > 0.97
    assert capsys.readouterr().err.count("resized to their scale") == 1


@pytest.mark.parametrize(
    "group, changes, cause",
    [
        ("preprocessing", {"size": 22400}, "8192"),
        ("preprocessing", {"std": [0, 1, 1]}, "greater than 0"),
        ("preprocessing", {"white_level": 0}, "above black_level"),
        ("head", {"widht": 32}, "widht"),
        ("head", {"head_width": 10**6}, "1024"),
        ("head", {"detections": 10**9}, "5000"),
        ("calibration", {"temperature": 0}, "greater than 0"),
    ],
)
def test_a_config_past_a_limit_is_refused_before_its_weights_are_read(group, changes, cause, trained, tmp_path):
    config = json.loads((trained("detect")[1] / "model/config.json").read_text())
    config[group] |= changes
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(transom.InputError, match=cause):
        transom.load(tmp_path)
