import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.special import expit

import transom
from tests.helpers import class_folders, noise, save, snapshot
from tests.scores.made_up import evaluator_of, rankings, task_of
from transom.cli.verbs.evaluate import run as eval_command
from transom.data.dataset import Sample
from transom.tasks.classify.calibration import threshold_for_recall


@pytest.mark.parametrize(
    "thresholds, scores, expected",
    [
        ([0, 0, 0.2], [0.7, 0.05, 0.25], [2, 0, 1]),
        ([0, 0, 0.2], [0.7, 0.15, 0.15], [0, 1, 2]),
        ([0.8, 0, 0], [0.7, 0.1, 0.2], [2, 0, 1]),
        ([0, 0.1, 0.3], [0.4, 0.25, 0.35], [1, 0, 2]),
        ([0.9, 0.9, 0.4], [0.5, 0.3, 0.2], [2, 0, 1]),
    ],
)
def test_a_class_wins_from_its_threshold_and_loses_below_it(thresholds, scores, expected):
    task, outputs = task_of("classify", 3, class_thresholds=thresholds), {"logits": torch.tensor([scores]).log()}
    answer = task.predictor.answer(task.predictor.predict(lambda _: outputs, [torch.zeros(1)])[0])
    assert answer.labels == expected and answer.scores == pytest.approx(np.take(scores, expected))
    assert task.export.final_outputs(outputs, (1, 1))["label"].tolist() == expected[:1]


def test_a_threshold_holds_for_the_least_likely_of_many_classes():
    predictor = task_of("classify", 100, class_thresholds=[0.001] + [0] * 99).predictor
    (found,) = predictor.predict(lambda _: {"logits": torch.linspace(0, 1, 100)[None]}, [torch.zeros(1)])
    assert predictor.answer(found).labels == [0, 99, 98, 97, 96]


@pytest.mark.parametrize("count, recall", [(9, 0.9), (12, 0.8), (50, 0.95)])
def test_a_recall_holds_for_new_images(count, recall):
    draws = np.random.default_rng(0).random((2000, count))  # so a threshold misses its own value's share
    reached = np.mean([1 - threshold_for_recall(row, np.ones(count, bool), recall) for row in draws])
    assert recall <= reached <= recall + 1.5 / count


@pytest.mark.parametrize(
    "rare, mean, least_caught, most_flagged",
    [(2, -3.5, 50, 17), (40, -3.5, 60, 17), (2, 4, 99, 3)],
    ids=["rare and hard", "overlooked", "rare and easy"],
)
def test_training_moves_the_border_to_catch_a_rare_class(rare, mean, least_caught, most_flagged):
    generator, evaluator, results = np.random.default_rng(0), evaluator_of("classify", 2), []
    truths = np.repeat([0, 1], [20, rare])
    for _ in range(60):
        odds, unseen = generator.normal(np.where(truths, mean, -5)), generator.normal([[-5], [mean]], 1, (2, 200))
        fitted, _ = evaluator.calibrated([Sample("", label) for label in truths.tolist()], rankings(expit(odds)))
        stored = fitted.spec.calibration
        threshold = stored.class_thresholds[1] if stored.class_thresholds else 0.5
        results.append((expit(unseen / stored.temperature) >= threshold).mean(1))
    flagged, caught = 100 * np.mean(results, 0)
    assert caught >= least_caught and flagged <= most_flagged


def test_two_even_classes_get_no_threshold():
    truths = np.arange(60) % 2
    found = rankings(expit(np.random.default_rng(0).normal(2.0 * truths - 1.3)))
    fitted, _ = evaluator_of("classify", 2).calibrated([Sample("", label) for label in truths.tolist()], found)
    assert not fitted.spec.calibration.class_thresholds


@pytest.fixture
def faint(tmp_path):
    """Data with a "red" image that the model takes for blue."""
    data = class_folders(tmp_path / "data", [("train", 0), ("val", 3)])
    return data, save(data / "val/red/faint.png", noise(colour=(100, 40, 160)))


def test_a_recall_is_met_saved_and_obeyed(trained, faint, tmp_path, capsys):
    (data, image), run, strict = faint, trained("classify")[1], tmp_path / "strict"
    before = snapshot(run)
    assert transom.load(run).predict(image)[0].top[0]["label"] == "blue"
    result = transom.evaluate(run, data, recall="red=100%", save=strict)
    assert result["per_class"]["red"]["top1"] == 100 and "expect a recall of about 80%" in result["warnings"][-1]
    assert transom.load(strict).predict(image)[0].top[0]["label"] == "red"
    assert transom.evaluate(strict, data)["per_class"] == result["per_class"] and snapshot(run) == before

    eval_command(str(strict), str(data), threshold=["Red=0"], save=str(strict))
    assert f"saved: {strict}" in capsys.readouterr().out
    assert transom.load(strict).task.spec == transom.load(run).task.spec


def test_an_exported_file_obeys_a_threshold(trained, faint, tmp_path):
    (data, image), file = faint, tmp_path / "strict.onnx"
    transom.evaluate(trained("classify")[1], data, recall="red=100%", save=tmp_path / "strict")
    transom.export(tmp_path / "strict", file, end_to_end=True)
    scores, label = onnxruntime.InferenceSession(file).run(None, {"image": np.asarray(Image.open(image))})
    assert (scores.argmax(), label.tolist()) == (0, [2])
    assert transom.load(file).predict(image)[0].top[0]["label"] == "red"


@pytest.mark.parametrize(
    "flags, words",
    [
        ({"threshold": "0.3"}, "takes a class and a share"),
        ({"recall": {"red": 90}}, "blue=90%"),
        ({"threshold": "red=nan"}, "takes a class and a share"),
        ({"threshold": ["rde=0.2"]}, "Did you mean 'red'"),
        ({"threshold": "red=0.2", "recall": "red=0.9"}, "not both"),
        ({"save": "new"}, "needs --threshold or --recall"),
    ],
)
def test_bad_wishes_are_refused(flags, words, trained):
    data, run, _ = trained("classify")
    with pytest.raises(transom.InputError, match=words):
        transom.evaluate(run, data, **flags)


def test_save_replaces_no_other_model(trained):
    data, run, _ = trained("classify")
    with pytest.raises(transom.InputError, match="new or empty folder for --save"):
        transom.evaluate(run, data, threshold="red=0.2", save=run / "model")
