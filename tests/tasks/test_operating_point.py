import json
import shutil

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import transom
from tests.helpers import scene, write
from transom.data.dataset import Instance, Sample
from transom.models.spec import Calibration, ModelSpec
from transom.tasks.answers.objects import Objects
from transom.tasks.detect.training.defaults import classes_overlap
from transom.tasks.parts import ClassMapping
from transom.tasks.task import Task


def detector(**calibration):
    spec = ModelSpec(
        architecture="win_tiny", task="detect", classes=list("abcd"), calibration=Calibration(**calibration)
    )
    return Task(spec)


def objects(*rows):
    """Each row is a label, a score and a box."""
    labels, scores, boxes = zip(*rows, strict=True)
    return Objects.of(np.array(boxes, np.float32), np.array(labels), np.array(scores, np.float32))


def sample_of(*annotations):
    return Sample("a.png", objects=list(annotations), shape=(200, 200))


MAPPING = ClassMapping([0, 1, 2, 3], {}, False)
A, B, C = (0, 0, 20, 20), (50, 0, 70, 20), (100, 0, 120, 20)


def noisy_detections(images=30):
    generator, samples, found = np.random.default_rng(0), [], []
    for _ in range(images):
        corners = generator.uniform(0, 150, (6, 2))
        boxes, labels = np.hstack([corners, corners + 40]), generator.integers(0, 4, 6)
        crowds = generator.random(6) < 0.1
        samples.append(
            sample_of(
                *(Instance(int(n), tuple(b), crowd=bool(c)) for n, b, c in zip(labels, boxes, crowds, strict=True))
            )
        )
        spread = generator.uniform(0, 10, 18)
        guesses = np.tile(boxes, (3, 1)) + generator.normal(0, 1, (18, 4)) * spread[:, None]
        scores = (0.9 - spread / 12 + generator.normal(0, 0.1, 18)).clip(0.06, 1)
        found.append(objects(*zip(np.tile(labels, 3), scores, guesses, strict=True)))
    return samples, found


def oracle_rates(samples, found, threshold):
    """Precision, recall and F1 from pycocotools' own matches at an overlap of 0.5."""

    def as_coco(rows):
        coco = COCO()
        entries = [
            {
                "id": n,
                "image_id": i,
                "category_id": int(c),
                "bbox": [b[0], b[1], b[2] - b[0], b[3] - b[1]],
                "area": 9,
                **more,
            }
            for n, (i, c, b, more) in enumerate(rows, 1)
        ]
        images, categories = ([{"id": n} for n in range(count)] for count in (len(samples), 4))
        coco.dataset = {"images": images, "categories": categories, "annotations": entries}
        coco.createIndex()
        return coco

    truth = as_coco([(i, o.label, o.box, {"iscrowd": o.crowd}) for i, s in enumerate(samples) for o in s.objects])
    rows = [(i, *row) for i, f in enumerate(found) for row in zip(f.labels, f.boxes.tolist(), f.scores, strict=True)]
    evaluation = COCOeval(truth, as_coco([(i, c, b, {"score": s}) for i, c, b, s in rows if s >= threshold]), "bbox")
    evaluation.params.areaRng = [[0, 1e10]]
    evaluation.evaluate()
    parts = [each for each in evaluation.evalImgs if each]
    hits = sum(((each["dtMatches"][0] > 0) & ~each["dtIgnore"][0].astype(bool)).sum() for each in parts)
    reported = sum((~each["dtIgnore"][0].astype(bool)).sum() for each in parts)
    wanted = sum((each["gtIgnore"] == 0).sum() for each in parts)
    return {"precision": 100 * hits / reported, "recall": 100 * hits / wanted, "f1": 200 * hits / (reported + wanted)}


def test_the_stored_threshold_has_the_best_f1_as_pycocotools_matches():
    samples, found = noisy_detections()
    task, _ = detector().evaluator(MAPPING).calibrated(samples, found)
    scores = task.summarise(samples, found)
    assert scores.metrics["threshold"] == task.spec.calibration.threshold != 0.3
    expected = oracle_rates(samples, found, task.predictor.threshold)
    assert {key: scores.metrics[key] for key in expected} == pytest.approx(expected)
    curve = dict(zip(scores.by_threshold["threshold"], scores.by_threshold["f1"], strict=True))
    for threshold in (0.1, 0.3, 0.5, 0.7, 0.9):
        assert curve[threshold] == pytest.approx(oracle_rates(samples, found, threshold)["f1"])
    assert expected["f1"] == pytest.approx(max(curve.values()))


def test_a_clear_gap_in_the_scores_gets_a_threshold_in_its_middle():
    found = objects((0, 0.9, A), (0, 0.3, B))
    assert detector().evaluator(MAPPING).calibrated([sample_of(Instance(0, A))], [found])[
        0
    ].predictor.threshold == pytest.approx(0.6, abs=0.02)


def test_the_confusion_matrix_has_wrong_classes_misses_and_false_alarms():
    sample = sample_of(Instance(0, A), Instance(1, B), Instance(2, C))
    found = objects((0, 0.9, A), (3, 0.8, B), (0, 0.7, (0, 100, 20, 120)), (2, 0.1, C))
    scores = detector().evaluator(MAPPING).summarise([sample], [found])
    assert scores.confusion["labels"] == ["a", "b", "c", "d", "(nothing)"]
    assert np.argwhere(scores.confusion["counts"]).tolist() == [[0, 0], [1, 3], [2, 4], [4, 0]]
    assert [scores.metrics[key] for key in ("precision", "recall", "f1")] == pytest.approx([100 / 3] * 3)
    review = detector().evaluator(MAPPING).review(sample, found)
    assert review.row == {"found": 1, "missed": 2, "false_alarms": 2}
    assert review.doubt == pytest.approx(0.8)
    assert review.reasons == [
        "an object labelled b looks like d (80%)",
        "a is found (70%) at [0, 100, 20, 120], where no box of it fits",
        "nothing is found in a box labelled c",
    ]


def test_an_unlabelled_object_is_a_stronger_doubt_than_a_second_box_on_a_labelled_one():
    found = objects((0, 0.95, A), (0, 0.9, (0, 0, 20, 8)), (0, 0.6, B))
    assert detector().evaluator(MAPPING).review(sample_of(Instance(0, A)), found).doubt == pytest.approx(0.6)


def test_one_object_gets_one_answer_unless_the_training_data_overlaps():
    found = objects((2, 0.9, A), (0, 0.8, (0, 0, 20, 21)), (1, 0.7, A), (3, 0.6, A), (3, 0.5, B), (3, 0.35, C))
    assert detector(threshold=0.4, classes_overlap=False).predictor.answer(found).labels.tolist() == [2, 3]
    assert detector(threshold=0.4, classes_overlap=False).predictor.answer(found, 0.95).labels.tolist() == []
    assert len(detector().predictor.answer(found).labels) == 6  # a model that stored neither
    assert not classes_overlap([sample_of(Instance(0, A), Instance(1, B), Instance(1, B))])
    assert classes_overlap([sample_of(Instance(0, A), Instance(1, (0, 0, 20, 22)))])


def test_training_stores_the_operating_point_and_predict_uses_it(trained, tmp_path):
    data, run, result = trained("detect")
    config = json.loads((run / "model/config.json").read_text())
    stored = config["calibration"]
    assert stored["threshold"] == result["threshold"] and not stored["classes_overlap"]
    assert transom.evaluate(run, data, precision="fp32")["f1"] == pytest.approx(result["f1"])
    best, second, *_ = transom.load(run).predict(scene(3)[0], threshold=0)[0].objects
    config["calibration"]["threshold"] = (best["score"] + second["score"]) / 2
    write(shutil.copytree(run / "model", tmp_path / "model") / "config.json", config)
    assert transom.load(tmp_path / "model").predict(scene(3)[0])[0].objects == [best]


@pytest.mark.parametrize("classes, sharpness", [(5, 3), (5, 0.4), (200, 2)])
def test_the_temperature_undoes_a_known_miscalibration(classes, sharpness):
    logits = 3 * torch.randn(3000, classes)
    samples = [Sample("a.png", int(label)) for label in torch.multinomial(logits.softmax(1), 1)]
    task = Task(ModelSpec(architecture="win_tiny", classes=list(map(str, range(classes)))))
    mapping = ClassMapping(list(range(classes)), {}, False)

    def rankings(task):
        return task.predictor.predict(lambda rows: {"logits": rows * sharpness}, list(logits))

    fitted, measures = task.evaluator(mapping).calibrated(samples, rankings(task))
    assert fitted.spec.calibration.temperature == pytest.approx(sharpness, rel=0.1)
    before, foretold, after = (
        each.summarise(samples, found).metrics["ece"]
        for each, found in ((task.evaluator(mapping), rankings(task)), (fitted, measures), (fitted, rankings(fitted)))
    )
    assert before > 10 and after < 3 and foretold == pytest.approx(after, abs=1)


def test_a_few_right_answers_do_not_prove_certainty_and_a_threshold_makes_unsure():
    task = Task(ModelSpec(architecture="win_tiny", classes=["a", "b"]))
    found = task.predictor.predict(lambda rows: {"logits": rows}, [torch.tensor([1.0, 0])] * 8)
    fitted, measures = task.evaluator(MAPPING).calibrated([Sample("a.png", 0)] * 8, found)
    assert measures[0].scores[0] == pytest.approx(0.9, abs=0.01)
    assert [fitted.predictor.answer(measures[0], threshold).unsure for threshold in (None, 0.8, 0.95)] == [
        False,
        False,
        True,
    ]
