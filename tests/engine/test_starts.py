"""Training that starts from a stored model."""

import pytest
import torch

import transom
from tests.engine.helpers import history
from tests.helpers import class_folders, coco_set, train_tiny, weights
from transom.files import read_json

STILL = {"steps": 1, "lr": 1e-12}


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


def test_fine_tuning_that_ends_below_its_start_keeps_the_start(tmp_path):
    data = class_folders(tmp_path / "data")
    first = train_tiny(data, tmp_path / "first", epochs=3)
    again = transom.train(data, tmp_path / "run", model=tmp_path / "first", image_size=32, lr=1, epochs=1)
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
