"""Cached features, the number of evaluations, and `minutes`."""

import itertools
import time

import pytest
import torch
import yaml

import transom
from tests.engine.helpers import assert_same_run, history, interrupt, on_call
from tests.helpers import class_folders, coco_set, mask_folders, train_tiny, weights
from transom.engine.training import cache as frozen
from transom.engine.training import trainer
from transom.engine.training.stepper import Stepper


def recipe_of(run):
    return yaml.safe_load((run / "recipe.yaml").read_text())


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


@pytest.mark.parametrize("validation_images, evaluations", [(1, 8), (3, 4), (12, 2)])
def test_a_run_is_scored_as_often_as_a_tenth_of_its_work_allows(validation_images, evaluations, tmp_path):
    """48 crops of 80x80 cost as much as scoring 180 images of 64x80."""
    data = mask_folders(tmp_path / "data", [("train", 6), ("val", validation_images)])
    values = {"image_size": 76, "epochs": 8, "batch_size": 6, "head_width": 8, "evaluation_share": 0.1}
    train_tiny(data, tmp_path / "run", frozen_stages=2, **values)
    assert len(history(tmp_path / "run")) == 1 + evaluations


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in steps, a second for the head and for each stage that trains, and in evaluations."""
    now, step, validate = [0.0], Stepper.step, trainer.validate

    def timed_step(stepper, *arguments, **keywords):
        now[0] += 5 - stepper.recipe.training.frozen_stages
        return step(stepper, *arguments, **keywords)

    def timed_validate(*arguments):
        now[0] += 3
        return validate(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Stepper, "step", timed_step)
    monkeypatch.setattr(trainer, "validate", timed_validate)
    return now


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    root = tmp_path_factory.mktemp("pretrained")
    train_tiny(class_folders(root / "data"), root / "run")
    return root / "data", {"model": root / "run", "image_size": 32, "batch_size": 6, "device": "cpu"}


@pytest.mark.parametrize(
    "minutes, values, frozen_stages", [(3, {}, 0), (1.6, {}, 2), (1, {}, 4), (1, {"frozen_stages": 1}, 1)]
)
def test_minutes_picks_the_length_and_freezes_no_more_than_it_must(
    minutes, values, frozen_stages, pretrained, clock, tmp_path
):
    data, flags = pretrained
    result = transom.train(data, tmp_path, minutes=minutes, set={"samples": 180} | values, **flags)
    assert 60 * minutes - 12 <= clock[0] <= 60 * minutes
    assert (recipe_of(tmp_path)["frozen_stages"], recipe_of(tmp_path)["steps"]) == (frozen_stages, result["steps"])


def test_a_timed_run_resumes_exactly_and_its_recipe_repeats_it(pretrained, clock, tmp_path, monkeypatch):
    data, flags = pretrained
    interrupt(monkeypatch, 15, data, tmp_path / "broken", transom.train, minutes=1, **flags)  # 12 steps are trials
    monkeypatch.setattr(time, "monotonic", itertools.count(0, 0.001).__next__)  # another machine, at another speed
    assert transom.train(data, tmp_path / "broken", minutes=1, **flags)["resumed_from"] == 3
    transom.train(data, tmp_path / "whole", recipe=tmp_path / "broken/recipe.yaml")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_minutes_does_not_go_with_another_length(tmp_path):
    with pytest.raises(transom.InputError, match="cannot go with epochs"):
        transom.train(tmp_path, tmp_path / "run", minutes=1, epochs=3)
