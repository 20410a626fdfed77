from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from benchmarks.features import intervals
from tests.scores.made_up import appraised, evaluator_of, rankings
from transom.data.dataset import Sample
from transom.data.labels.objects import encode_mask
from transom.tasks.answers.objects import Objects
from transom.tasks.scoring.weighted import auroc


def with_masks_and_crowds(generator, ease):
    def outlined(each):
        mask, (x0, y0, x1, y1) = np.zeros((125, 125), bool), (np.array(each.box) / 4).clip(0).astype(int)
        mask[y0:y1, x0:x1] = True
        return each._replace(outline=encode_mask(mask))

    sample, (found, _) = intervals.detected(generator, ease)
    sample.shape = 125, 125
    sample.objects = [outlined(each)._replace(crowd=generator.random() < 0.2) for each in sample.objects]
    return sample, [Objects([outlined(each) for each in found.instances], outlined=True)]


@pytest.mark.parametrize(
    "case",
    [
        *(intervals.CASES[name] for name in ("10 classes, 100 images", "tags, 60 images", "masks, 9 images")),
        intervals.CASES["20 uneven classes of boxes, 60 images"],
        intervals.Case("instances", 2, with_masks_and_crowds, 0),
    ],
    ids=lambda case: case.task,
)
def test_a_weight_is_so_many_copies_of_an_image(case):
    generator, evaluator = np.random.default_rng(0), evaluator_of(case.task, case.classes)
    samples, measures = zip(*((s, found[0]) for s, found in (case.image(generator, 0) for _ in range(25))), strict=True)
    weights = np.vstack([np.ones(25, int), generator.integers(0, 3, (2, 25))])
    expected = []
    for row in weights:
        copies = np.repeat(range(25), row)
        scores = evaluator.summarise([samples[i] for i in copies], [measures[i] for i in copies])
        expected.append(scores.metrics[evaluator.score_key])
    assert 10 < expected[0] < 99
    assert evaluator.weighable(samples, measures).score(weights.astype(float)) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["10 classes, 100 images", "3 classes, 15 groups of 8", "masks, 10 groups of 5"])
def test_intervals_hold_the_truth(name):
    assert intervals.coverage(intervals.CASES[name], trials=400, population=2000) == pytest.approx((95, 95), abs=2.6)


@pytest.mark.parametrize("wrong", [0, 1, 3, 9])
def test_nine_images_get_at_least_wilsons_interval(wrong):
    truths = np.arange(9) % 3
    scores = appraised(evaluator_of("classify", 3), truths, (truths + (np.arange(9) < wrong)) % 3)
    wilson, exact = (100 * np.array(binomtest(9 - wrong, 9).proportion_ci(method=m)) for m in ("wilson", "exact"))
    assert scores.interval[0] <= wilson[0] + 1e-6 and wilson[1] - 1e-6 <= scores.interval[1]
    assert scores.interval == pytest.approx(exact, abs=5)


def test_a_perfect_detector_on_nine_images_is_not_certain():
    generator, evaluator = np.random.default_rng(0), evaluator_of("detect", 2)
    samples = [intervals.detected(generator, 0)[0] for _ in range(9)]
    found = [Objects([each._replace(score=0.9) for each in sample.objects]) for sample in samples]
    scores = evaluator.appraise(samples, found, evaluator.summarise(samples, found))
    assert scores.interval == pytest.approx([70.1, 100], abs=0.1)


def test_five_lucky_images_of_a_rare_class_leave_the_interval_wide():
    truths = np.repeat([0, 1], [500, 5])
    scores = appraised(evaluator_of("classify", 2), truths, np.where(np.arange(505) < 10, 1, truths))
    assert scores.metrics["balanced_top1"] == 99 and scores.interval[0] < 85


def test_copies_in_one_group_tell_no_more_than_one_image():
    generator, evaluator = np.random.default_rng(0), evaluator_of("segment", 3)
    found = [intervals.segmented(generator, 0)[1][0] for _ in range(8)]

    def interval(groups, measures):
        samples = [Sample("", group=group) for group in groups]
        return evaluator.appraise(samples, measures, evaluator.summarise(samples, measures))

    alone, ungrouped = interval([None] * 8, found).interval, interval([None] * 160, found * 20).interval
    assert interval(list("abcdefgh") * 20, found * 20).interval == pytest.approx(alone)
    assert np.ptp(ungrouped) < np.ptp(alone) / 3
    one_video = interval(["video"] * 8, found)
    assert one_video.interval == alone and "one group" in one_video.warnings[0]


def test_balanced_top1_and_auroc_are_scikit_learns():
    generator = np.random.default_rng(0)
    truths = (generator.random(200) < 0.2).astype(int)
    chances = (generator.normal(0.35 + 0.25 * truths, 0.2).clip(0.02, 0.98) * 25).round() / 25.1
    samples = [Sample("", int(label)) for label in truths]
    metrics = evaluator_of("classify", 2).summarise(samples, rankings(chances)).metrics
    assert list(metrics) == ["balanced_top1", "top1", "auroc", "ece"]
    assert metrics["balanced_top1"] == pytest.approx(100 * balanced_accuracy_score(truths, chances > 0.5))
    assert metrics["auroc"] == pytest.approx(100 * roc_auc_score(truths, chances))
    weights = generator.random((1, 200))
    expected = roc_auc_score(truths, chances, sample_weight=weights[0])
    assert auroc(weights, chances, truths == 1) == pytest.approx([100 * expected])


def test_top5_needs_more_than_five_classes():
    assert ["top5" in appraised(evaluator_of("classify", n), [0, 1], [0, 1]).metrics for n in (5, 6)] == [False, True]


@pytest.mark.parametrize(
    "caught, false_alarms, words",
    [
        (0, 0, "The model does no better than always answering '0', which gets balanced_top1 50.0."),
        (2, 10, "These images do not show that the model does better than always answering '0'"),
        (9, 20, "By top1 the model does no better than always answering '0', which gets 90.0."),
        (9, 2, None),
    ],
)
def test_a_model_no_better_than_the_commonest_class_is_called_so(caught, false_alarms, words):
    guesses = np.concatenate([np.arange(90) < false_alarms, np.arange(10) < caught]).astype(int)
    warnings = appraised(evaluator_of("classify", 2), np.repeat([0, 1], [90, 10]), guesses).warnings
    assert warnings[0].startswith(words) if words else not warnings
    assert any("--task anomaly" in each for each in warnings) == (caught < 5)


@pytest.mark.parametrize(
    "task, sample, measure, words",
    [
        ("segment", Sample(""), {(0, 0): 990, (1, 0): 10}, "answering '0' everywhere, which gets miou 49.5"),
        ("tag", Sample("", tags=(0,)), np.array([0.6, 0.6]), "giving every image the same tags, which gets map 50.0"),
    ],
)
def test_so_is_one_answer_for_everything(task, sample, measure, words):
    evaluator, samples = evaluator_of(task, 2), [sample, replace(sample, tags=(1,))] * 5
    scores = evaluator.appraise(samples, [measure] * 10, evaluator.summarise(samples, [measure] * 10))
    assert scores.warnings == [f"The model does no better than {words}."]
