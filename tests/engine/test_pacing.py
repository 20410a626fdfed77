"""Cached features, and the number of evaluations."""

import pytest
import torch

from tests.engine.helpers import assert_same_run, history, interrupt, on_call, recipe_of
from tests.helpers import class_folders, coco_set, mask_folders, train_tiny, weights
from transom.engine.steps import cache as frozen


@pytest.mark.parametrize(
    "make, values",
    [
        (class_folders, {"frozen_stages": 3, "batch_size": 9, "device_batch": 5}),
        (lambda root: coco_set(root, masks=False), {"frozen_stages": 4, "batch_size": 3, "head_width": 16}),
    ],
)
def test_cached_features_are_computed_once_and_resuming_stays_exact(make, values, tmp_path, monkeypatch):
    data, values = make(tmp_path / "data"), values | {"epochs": 5, "evaluations": 1, "device": "cpu"}
    with monkeypatch.context() as patch:
        computed = on_call(patch, frozen.CachedBackbone, "_frozen_maps")
        train_tiny(data, tmp_path / "whole", **values)
    assert recipe_of(tmp_path / "whole")["cached_epochs"] == 2
    assert len(computed) == 2 * 2 * (2 if "device_batch" in values else 1)
    interrupt(monkeypatch, 7, data, tmp_path / "broken", **values)
    train_tiny(data, tmp_path / "broken", **values)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_cached_features_train_as_computed_ones_do(tmp_path, monkeypatch):
    monkeypatch.setattr(frozen, "_KEPT_AS", torch.float32)
    data, values = (
        mask_folders(tmp_path / "data"),
        {"frozen_stages": 2, "head_width": 16, "precision": "fp32", "lr": 1e-5},
    )
    for cached in (0, 1):
        train_tiny(data, tmp_path / str(cached), cached_epochs=cached, **values)
    torch.testing.assert_close(weights(tmp_path / "0/last"), weights(tmp_path / "1/last"), atol=1e-4, rtol=0)


@pytest.mark.parametrize("validation_images, evaluations", [(1, 8), (3, 4), (12, 1)])
def test_a_run_is_scored_as_often_as_a_tenth_of_its_work_allows(validation_images, evaluations, tmp_path):
    """48 crops of 80x80 cost as much as scoring 180 images of 64x80."""
    data = mask_folders(tmp_path / "data", [("train", 6), ("val", validation_images)])
    values = {"image_size": 76, "epochs": 8, "batch_size": 6, "head_width": 8, "evaluation_share": 0.1}
    train_tiny(data, tmp_path / "run", frozen_stages=2, **values)
    assert len(history(tmp_path / "run")) == 1 + evaluations
