"""`minutes`, by a clock that moves only with the network's work."""

import time
from types import SimpleNamespace

import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

import transom
from tests.engine.helpers import assert_same_run, history, interrupt, on_call, recipe_of
from tests.helpers import class_folders, mask_folders
from transom.backbones.pyramid import Stem
from transom.engine.steps.stepper import Stepper
from transom.engine.training.validation import Scorer

SEGMENTER = {"image_size": 64, "head_width": 16, "threads": 1, "device": "cpu"}
CLASSIFIER = {"image_size": 64, "samples": 100, "threads": 1, "device": "cpu"}


@pytest.fixture
def clock(monkeypatch):
    """An image takes 0.2 s, or 0.8 in training, and an update 0.2 s, each times `slowness`."""
    clock, validate = SimpleNamespace(now=0.0, slowness=1, scoring=0.0), Scorer.validate

    def see_images(module, inputs):
        if isinstance(module, Stem) and not inputs[0].is_meta:
            clock.now += clock.slowness * len(inputs[0]) * (0.8 if torch.is_grad_enabled() else 0.2)

    def update(*_):
        clock.now += clock.slowness * 0.2

    def timed_validate(*arguments):
        started, result = clock.now, validate(*arguments)
        clock.scoring += clock.now - started
        return result

    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(Scorer, "validate", timed_validate)
    monkeypatch.setattr("transom.engine.training.deadline._ENDING_IMAGES", 0)
    with register_module_forward_pre_hook(see_images), register_optimizer_step_post_hook(update):
        yield clock


def test_a_short_time_goes_to_the_head_and_a_quarter_at_most_to_scoring(small_backbone, clock, tmp_path, capsys):
    data = mask_folders(tmp_path / "data", [("train", 12), ("val", 90)])
    result = transom.train(data, tmp_path / "run", model=small_backbone, minutes=1, set=SEGMENTER)
    assert 54 <= clock.now <= 63 and clock.scoring <= 15
    assert result["steps"] == 0 and result["miou"] > 70 and 40 < result["images"] < 90
    assert f"there was time to score {result['images']} of the 90" in capsys.readouterr().err


@pytest.mark.parametrize("slowness", [0.5, 1, 2.5])
def test_a_longer_time_fine_tunes_and_is_kept_where_the_machine_changes_speed(
    slowness, small_backbone, clock, tmp_path, monkeypatch
):
    data, run = class_folders(tmp_path / "data"), tmp_path / "run"
    on_call(monkeypatch, Stepper, "step", {8: lambda: setattr(clock, "slowness", slowness)})
    result = transom.train(data, run, model=small_backbone, minutes=8, set=CLASSIFIER)
    assert 0.9 * 480 <= clock.now <= 1.05 * 480 and clock.scoring <= 120
    (_, planned), *_, (_, last) = recipe_of(run)["paced"]["steps"] * 2
    assert result["steps"] == last == history(run)[-1]["step"] and (last < 0.7 * planned) == (slowness > 1)
    assert (last > 1.3 * planned) == (slowness < 1)
    assert history(run)[-1]["lr"] < 0.05 * recipe_of(run)["lr"]  # the schedule still runs to its end


def test_a_time_that_cannot_suffice_is_said_first_and_the_head_still_learns(small_backbone, clock, tmp_path, capsys):
    data = class_folders(tmp_path / "data")
    result = transom.train(data, tmp_path / "run", model=small_backbone, minutes=0.02, set=CLASSIFIER)
    said = capsys.readouterr().err
    assert said.index("no head can learn in 0.02 minutes") < said.index("epoch 0")
    assert transom.evaluate(tmp_path / "run", data)["top1"] == 100 and result["images"] >= 1


def test_a_timed_run_resumes_exactly_and_its_recipe_repeats_it(small_backbone, clock, tmp_path, monkeypatch):
    data, flags = mask_folders(tmp_path / "data"), {"model": small_backbone, "minutes": 2.5}
    flags["set"] = SEGMENTER | {"samples": 20}
    interrupt(monkeypatch, 6, data, tmp_path / "broken", transom.train, **flags)
    clock.slowness = 0.01  # another machine, at another speed
    assert transom.train(data, tmp_path / "broken", **flags)["resumed_from"] == 6
    transom.train(data, tmp_path / "whole", recipe=tmp_path / "broken/recipe.yaml")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_minutes_does_not_go_with_another_length(tmp_path):
    with pytest.raises(transom.InputError, match="cannot go with epochs"):
        transom.train(tmp_path, tmp_path / "run", minutes=1, epochs=3)
