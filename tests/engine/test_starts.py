"""Training that starts from a stored model."""

import random

import numpy as np
import pytest
import torch

import transom
from tests.engine.helpers import history, interrupt
from tests.helpers import TINY, class_folders, coco_set, mask_folders, train_tiny, weights
from transom.files import read_json
from transom.tasks.pixels import seed_everything

STILL = {"steps": 0, "probe_images": 0}


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    root = tmp_path_factory.mktemp("detector")
    train_tiny(coco_set(root / "data"), root / "run", head_width=16, head_convs=1, regions=16, proposals=20)
    return root / "data", root / "run"


def test_a_setting_that_is_no_shape_keeps_the_trained_head(detector, tmp_path, capsys):
    data, source = detector
    transom.train(data, tmp_path, model=source, image_size=32, set=STILL | {"box_voting": False, "regions": 8})
    torch.testing.assert_close(weights(tmp_path / "last"), weights(source / "model"))
    assert read_json(tmp_path / "last/config.json")["head"]["box_voting"] is False
    assert "not kept" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "values, reason",
    [({"head_width": 24}, "its head_width is 16, not 24"), ({"task": "detect"}, "it is for the task instances")],
)
def test_a_head_that_must_restart_says_so(values, reason, detector, tmp_path, capsys):
    data, source = detector
    transom.train(data, tmp_path, model=source, image_size=32, set=STILL | values)
    assert f"is not kept, since {reason}" in capsys.readouterr().err
    name = "backbone.layers.2.blocks.0.mlp.fc1.weight"
    torch.testing.assert_close(weights(tmp_path / "last")[name], weights(source / "model")[name])


def with_a_class_in_front(document, split):
    document["categories"].insert(0, {"id": 0, "name": "blue"})
    speck = {"id": 0, "image_id": 100, "category_id": 0, "bbox": [0, 56, 8, 8]}
    document["annotations"].append(speck | {"segmentation": [[0, 56, 8, 56, 8, 64, 0, 64]]})


def test_with_a_new_class_a_detector_keeps_its_boxes_and_its_names(trained, tmp_path, capsys):
    data, source, first = trained("detect")
    grown = coco_set(tmp_path / "data", with_a_class_in_front)
    transom.train(grown, tmp_path / "run", model=source, task="detect", set=STILL)
    assert "only the classes that it lacks start afresh" in capsys.readouterr().err
    assert transom.load(tmp_path / "run").classes == ["blue", "red", "green"]
    assert transom.evaluate(tmp_path / "run", data)["box_ap"] == pytest.approx(first["box_ap"], abs=2)


def test_with_other_classes_rows_are_matched_by_name(trained, tmp_path):
    _, source, _ = trained("classify")
    data = class_folders(tmp_path / "data", names=("Red", "apple", "blue"))
    transom.train(data, tmp_path / "run", model=source, set=STILL)
    before, after = (weights(each / "model")["head.fc.weight"] for each in (source, tmp_path / "run"))
    rows = dict(zip(transom.load(tmp_path / "run").classes, after, strict=True))
    assert torch.equal(rows["Red"], before[2]) and torch.equal(rows["blue"], before[0]) and not rows["apple"].any()


@pytest.mark.parametrize("make, values", [(class_folders, {"crop_pct": 0.8}), (mask_folders, {"scale": 0.5})])
def test_a_second_round_keeps_the_first_ones_size_bands_and_scale(make, values, tmp_path):
    data = make(tmp_path / "data")
    train_tiny(data, tmp_path / "first", image_size=40, epochs=None, steps=1, bands=[2, 1, 0], **values)
    transom.train(data, tmp_path / "second", model=tmp_path / "first", set=STILL)
    first, second = (read_json(tmp_path / name / "model/config.json") for name in ("first", "second"))
    assert second["preprocessing"] == first["preprocessing"] and first["preprocessing"]["bands"] == [2, 1, 0]


def test_training_leaves_the_callers_random_state_alone(small_backbone, tmp_path):
    def draws():
        return random.random(), np.random.rand(), float(torch.rand(()))

    data = class_folders(tmp_path / "data")
    seed_everything(5)
    expected = draws()
    seed_everything(5)
    transom.train(data, tmp_path / "run", model=small_backbone, image_size=32, set={"steps": 1})
    assert draws() == expected


def test_fine_tuning_that_ends_below_its_start_keeps_the_start(tmp_path):
    data = class_folders(tmp_path / "data")
    first = train_tiny(data, tmp_path / "first", epochs=3)
    again = transom.train(data, tmp_path / "run", model=tmp_path / "first", lr=1, epochs=1, set={"start_share": 0})
    start, end = history(tmp_path / "run")
    assert end["top1"] < start["top1"] == again["top1"] == first["top1"] and start["step"] == 0
    torch.testing.assert_close(weights(tmp_path / "run/model"), weights(tmp_path / "first/model"), atol=0, rtol=0)
    calibrations = [read_json(tmp_path / name / "model/config.json")["calibration"] for name in ("first", "run")]
    assert calibrations[0] == calibrations[1] != read_json(tmp_path / "run/last/config.json")["calibration"]


def test_the_starting_models_held_out_images_stay_the_validation_set(tmp_path):
    data = class_folders(tmp_path / "data", [("", 10)])
    for seed in (0, 1):
        train_tiny(data, tmp_path / f"seed-{seed}", seed=seed, epochs=None, steps=1)
    transom.train(data, tmp_path / "further", model=tmp_path / "seed-0", seed=1, image_size=32, set=STILL)
    first, other, further = (
        read_json(tmp_path / n / "model/config.json")["seen"]["validation"] for n in ("seed-0", "seed-1", "further")
    )
    assert further == first != other


@pytest.mark.parametrize(
    "values, model", [({}, "lgvit_tiny"), ({"pos": "rpe"}, "win_tiny"), ({"shift": 1}, "win_tiny")]
)
def test_the_default_model_is_the_first_that_has_the_options(values, model, tmp_path):
    values = TINY | values | {"steps": 0, "image_size": 32}
    transom.train(class_folders(tmp_path / "data"), tmp_path / "run", from_scratch=True, set=values)
    assert transom.info(tmp_path / "run")["model"] == model


def test_a_run_of_win_resumes_without_naming_it(tmp_path, monkeypatch):
    data = class_folders(tmp_path / "data")
    interrupt(monkeypatch, 2, data, tmp_path / "run", model="win_tiny")
    assert train_tiny(data, tmp_path / "run", model=None)["resumed_from"] == 2
