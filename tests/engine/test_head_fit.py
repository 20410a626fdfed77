"""Heads that start fitted, on one pass of a frozen backbone."""

from functools import partial

import pytest
import torch

import transom
from tests.engine.helpers import assert_same_run, history, interrupt
from tests.helpers import class_folders, coco_set, mask_folders, striped_set, weights, write
from transom.data.dataset import Sample
from transom.engine.training import head_fit
from transom.engine.training.head_fit import varied_order

DETECTOR = {"image_size": 64, "head_width": 32, "head_convs": 1, "probe_steps": 60, "probe_lr_scale": 100}
TASKS = {
    "classify": (class_folders, {"image_size": 32}, 99),
    "tag": (striped_set, {"image_size": 32}, 90),
    "segment": (mask_folders, {"image_size": 64, "head_width": 32}, 75),
    "detect": (partial(coco_set, masks=False), DETECTOR, 40),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_head_has_learnt_before_the_first_step_and_the_backbone_is_untouched(task, small_backbone, tmp_path):
    make, values, floor = TASKS[task]
    data, run = make(tmp_path / "data"), tmp_path / "run"
    result = transom.train(data, run, model=small_backbone, task=task, set=values | {"steps": 0})
    assert result["steps"] == 0 and result[result["metric"]] > floor
    assert transom.evaluate(run, data, precision="fp32")[result["metric"]] == pytest.approx(result[result["metric"]])
    trained = {name.removeprefix("backbone."): x for name, x in weights(run / "model").items()}
    assert all(torch.equal(x, trained[name]) for name, x in weights(small_backbone).items() if "layers" in name)


def test_a_run_that_starts_fitted_resumes_exactly(small_backbone, tmp_path, monkeypatch):
    data, flags = mask_folders(tmp_path / "data"), {"model": small_backbone, "epochs": 2, "image_size": 64}
    flags |= {"device": "cpu", "set": {"head_width": 16, "probe_steps": 10}}
    transom.train(data, tmp_path / "whole", **flags)
    interrupt(monkeypatch, 2, data, tmp_path / "broken", transom.train, **flags)
    assert transom.train(data, tmp_path / "broken", **flags)["resumed_from"] == 2
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_what_is_kept_is_bounded_and_holds_every_class(small_backbone, tmp_path, monkeypatch, capsys):
    data = class_folders(tmp_path / "data", [("train", 60), ("val", 3)])
    monkeypatch.setattr(head_fit, "_KEPT_BYTES", 1)
    result = transom.train(data, tmp_path / "run", model=small_backbone, image_size=64, set={"steps": 0})
    assert "a varied 64 of the 180 images" in capsys.readouterr().err and result["top1"] == 100


def test_any_first_part_of_the_varied_order_holds_the_rare_classes():
    samples = [Sample(str(index), label=label) for index, label in enumerate([0] * 200 + [1] * 3 + [2])]
    order = varied_order(samples, seed=0)
    assert {sample.label for sample in order[:3]} == {0, 1, 2} and len({sample.name for sample in order}) == 204


def test_a_broken_image_costs_the_fit_only_itself(small_backbone, tmp_path, monkeypatch, capsys):
    data, fit_head = class_folders(tmp_path / "data"), head_fit.fit_head

    def break_one_first(*arguments):
        write(data / "train/red/0.png", "text")
        return fit_head(*arguments)

    monkeypatch.setattr("transom.engine.training.trainer.fit_head", break_one_first)
    transom.train(data, tmp_path / "run", model=small_backbone, image_size=32, set={"steps": 0})
    assert "0.png" in capsys.readouterr().err and history(tmp_path / "run")[0]["top1"] == 100


def test_weights_between_the_first_and_the_last_are_tried_and_resuming_stays_exact(
    small_backbone, tmp_path, monkeypatch
):
    data, flags = class_folders(tmp_path / "data"), {"model": small_backbone, "image_size": 32, "device": "cpu"}
    transom.train(data, tmp_path / "fitted", set={"steps": 0}, **flags)
    transom.train(data, tmp_path / "whole", epochs=1, **flags)
    first, last, kept = (weights(tmp_path / name) for name in ("fitted/model", "whole/last", "whole/model"))
    assert history(tmp_path / "whole")[-1]["start_share"] == 0.5
    torch.testing.assert_close(kept, {name: (x + last[name]) / 2 for name, x in first.items()})
    interrupt(monkeypatch, 2, data, tmp_path / "broken", transom.train, epochs=1, **flags)
    transom.train(data, tmp_path / "broken", epochs=1, **flags)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
