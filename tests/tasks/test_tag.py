import csv
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, precision_recall_fscore_support

import transom
from tests.helpers import COLOURS, striped_set, tags_of
from transom.data.dataset import Sample
from transom.models.spec import Calibration, ModelSpec
from transom.tasks.answers.classes import Tags
from transom.tasks.parts import ClassMapping
from transom.tasks.ridge import fit_linear
from transom.tasks.tag.metric import best_thresholds
from transom.tasks.tag.task import TagObjective
from transom.tasks.task import Task

NAMES = list(COLOURS)


def tagger(thresholds=()):
    calibration = Calibration(class_thresholds=thresholds)
    return Task(ModelSpec(architecture="win_tiny", task="tag", classes=NAMES, calibration=calibration))


@given(st.integers(0, 2**32), st.integers(2, 40), st.sampled_from([1, 2, 6]))
def test_the_metrics_are_scikit_learns(seed, images, decimals):
    generator = np.random.default_rng(seed)
    scores, truth = generator.random((images, 3)).round(decimals), generator.random((images, 3)) < [0.1, 0.5, 0.9]
    truth[0, 1] = True
    # The data lists its classes in another order than the model.
    samples = [Sample("", tags=tuple(np.flatnonzero(row[::-1]))) for row in truth]
    found = tagger([0.2, 0.5, 0.7]).evaluator(ClassMapping([2, 1, 0], {}, False)).summarise(samples, list(scores))
    present, reported = np.flatnonzero(truth.any(0)), scores >= [0.2, 0.5, 0.7]
    each = [100 * average_precision_score(truth[:, label], scores[:, label]) for label in present]
    assert [row["ap"] for row in found.per_class.values() if row["ap"] is not None] == pytest.approx(each)
    micro = precision_recall_fscore_support(truth, reported, average="micro", zero_division=0)[:3]
    macro = f1_score(truth, reported, labels=present, average="macro", zero_division=0)
    assert list(found.metrics) == ["map", "precision", "recall", "f1", "macro_f1"]
    assert list(found.metrics.values()) == pytest.approx([np.mean(each), *(100 * x for x in (*micro, macro))])
    at_half = found.by_threshold["f1"][found.by_threshold["threshold"].index(0.5)]
    assert at_half == pytest.approx(100 * f1_score(truth, scores >= 0.5, average="micro"))


def test_a_common_tag_gets_its_own_threshold_and_a_rare_one_the_shared():
    generator = np.random.default_rng(0)
    truth = generator.random((600, 5)) < [0.5, 0.5, 0.5, 0, 0]
    truth[0, 3] = True
    scores = [0.2, 0.2, 0.8, 0, 0] + np.where(truth, 1, -1) * generator.uniform(0.01, 0.15, truth.shape)
    scores[:, 3:], scores[0, 3] = generator.uniform(0, 0.1, (600, 2)), 0.95
    assert best_thresholds(scores, truth) == pytest.approx([0.2, 0.2, 0.8, 0.2, 0.2], abs=0.015)
    assert best_thresholds(scores, np.zeros_like(truth)) == [0.5] * 5


def test_each_tag_is_reported_from_its_own_threshold():
    task, prediction = tagger([0.1, 0.9, 0.5]), Tags([1, 2, 0], [0.8, 0.5, 0.2])
    assert task.predictor.answer(prediction) == Tags([2, 0], [0.5, 0.2])
    assert (
        task.predictor.answer(prediction, 0.6) == Tags([1], [0.8])
        and task.predictor.answer(prediction, 0) == prediction
    )
    assert tagger().predictor.answer(prediction).labels == [1, 2]
    with pytest.raises(transom.InputError, match="each of the 3 classes"):
        tagger([0.5])
    ours = {"logits": torch.tensor([[0.2, 0.8, 0.6]]).logit()}
    assert task.export.final_outputs(ours, (1, 1))["tags"].tolist() == [0, 2]
    assert task.export.same_answers(ours, {"logits": torch.tensor([[0.3, 0.1, 0.4]]).logit()}).tolist() == [True, False]


@pytest.mark.parametrize("spread", [0.01, 1])
def test_a_new_head_starts_knowing_the_tags(spread):
    targets = (torch.rand(400, 4) < torch.tensor([0.05, 0.5, 0, 1])).float()
    features = 3 + spread * (targets @ torch.randn(4, 32) + torch.randn(400, 32))
    fit = fit_linear(features[:200], targets[:200], torch.ones(200), torch.zeros(4, 32))
    weight, bias = TagObjective(tagger().predictor, SimpleNamespace(fine_tune=None), None).head_from(
        fit, targets[:200], torch.ones(200)
    )
    scores = (features[200:] @ weight.T + bias).sigmoid()
    assert average_precision_score(targets[200:, :2], scores[:, :2]) > 0.9
    assert scores.mean(0).tolist() == pytest.approx([0.05, 0.5, 0, 1], abs=0.07)


def test_a_tagger_trains_predicts_and_reports(trained, tmp_path):
    data, run, scores = trained("tag")
    model, images = transom.load(run), [data / "val" / f"{index}.png" for index in range(8)]
    assert scores["map"] == 100 and len(model.task.spec.calibration.class_thresholds) == 3
    assert [sorted(tag["index"] for tag in each.tags) for each in model.predict(images)] == list(map(tags_of, range(8)))
    assert "Precision and recall" in (run / "report.html").read_text("utf-8")

    changed = striped_set(tmp_path / "changed")
    (changed / "val/3.png").write_bytes(images[1].read_bytes())
    result = transom.evaluate(run, changed, out=tmp_path / "out")
    with (tmp_path / "out/label-mistakes.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["labels"], row["tags"], row["missed"], row["false_alarms"]) == ("blue; green", "blue", "green", "")
    assert row["image"].endswith("3.png") and result["recall"] == pytest.approx(100 * 6 / 7)
    assert result["left_out"] == {"trained": 2}  # their stripes hide all that set them apart from training images

    explained = transom.explain(run, images[4], out=tmp_path / "why")["explanations"][0]
    assert explained["label"] == "red" and np.max(explained["heat"]) == 1


@pytest.mark.parametrize("flags, steps", [({}, 0), ({"epochs": 1}, 3)])
def test_with_few_images_of_each_tag_only_the_head_is_fitted_unless_asked(flags, steps, small_backbone, tmp_path):
    data = striped_set(tmp_path / "data")
    result = transom.train(data, tmp_path / "run", model=small_backbone, task="tag", image_size=32, **flags)
    assert result["steps"] == steps and result["map"] > 90
