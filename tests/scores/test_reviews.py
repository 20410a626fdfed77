import csv
import re

import numpy as np
import pytest

import transom
from tests.helpers import class_folders, coco_set, noise, save
from tests.scores.made_up import answered, evaluator_of
from transom.cli.verbs.evaluate import run as eval_command
from transom.data.dataset import Instance, Sample
from transom.tasks.answers.objects import Objects


@pytest.mark.parametrize("bad, caught, blamed", [(25, 0, 0), (25, 14, 0), (1, 0, 0), (25, 23, 2)])
def test_labels_are_not_blamed_for_a_class_that_was_not_learnt(bad, caught, blamed):
    samples, measures = answered([0] * 50 + [1] * bad, [0] * 50 + [1] * caught + [0] * (bad - caught))
    reviews, unlearnt = evaluator_of("classify", 2).reviews(samples, measures)
    assert sum(bool(each.reason) for each in reviews) == blamed and unlearnt == ([] if blamed else ["1"])


def test_a_good_model_may_doubt_the_only_image_of_a_class():
    reviews, unlearnt = evaluator_of("classify", 20).reviews(*answered(range(20), [1, *range(1, 20)]))
    assert reviews[0].reason and not unlearnt


def test_a_mask_is_doubted_for_a_region_and_not_for_its_edges():
    def reasons(pairs):
        return evaluator_of("segment", 3).review(Sample(""), pairs).reasons

    edges = {(0, 0): 80_000, (1, 1): 19_000, (0, 1): 700, (1, 0): 700}
    assert not reasons(edges) and not reasons(edges | {(0, 2): 5})
    assert reasons(edges | {(0, 2): 2000}) == ["1.95% of its pixels are labelled 0, but look like 2"]


def test_wrong_masks_in_right_boxes_are_ranked_and_drawn(trained, tmp_path):
    def corners_only(document, split):
        for entry in document["annotations"]:
            x, y, *_ = entry["bbox"]
            entry |= {"segmentation": [[x, y, x + 8, y, x, y + 8]], "area": 32}

    data = coco_set(tmp_path / "data", corners_only)
    transom.evaluate(trained("instances")[1], data, out=tmp_path / "out")
    with (tmp_path / "out/label-mistakes.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 3 and sum(int(row["wrong_masks"]) for row in rows) >= 5
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "labelled masks" in page and "<b>val/0.png</b>" in page
    assert len(re.findall("<li>[^<]*its mask overlaps", page)) == sum(int(row["wrong_masks"]) for row in rows)


def test_eval_scores_the_shared_classes_and_names_the_rest(trained, tmp_path, capsys):
    run, data = (
        trained("classify")[1],
        class_folders(tmp_path / "data", [("train", 0), ("val", 3)], ["blue", "green", "pink"]),
    )
    result = transom.evaluate(run, data)
    assert (result["images"], result["top1"], result["unscored_classes"]) == (6, 100, ["pink"])
    eval_command(str(run), str(data))
    printed = capsys.readouterr().out
    assert "balanced_top1 100.0 (95% interval: 61.0 to 100.0)" in printed and "not scored: pink." in printed
    for seed, name in enumerate(("cat", "dog")):
        save(tmp_path / "pets" / name / "0.png", noise(seed=seed))
    with pytest.raises(transom.InputError, match="shares no class"):
        transom.evaluate(run, tmp_path / "pets")


def test_a_class_that_only_one_side_has_is_no_mistake():
    """The data's classes are the model's first, and one that the model lacks."""
    near, far = (0, 0, 9, 9), (20, 20, 29, 29)
    sample = Sample("", objects=[Instance(0, near), Instance(1, far)], tags=(0, 1), shape=(30, 30))
    cases = {
        "detect": (Objects([Instance(0, near, score=0.9), Instance(1, far, score=0.9)]), "f1"),
        "segment": ({(0, 0): 50}, "miou"),
    }
    for task, (measure, key) in cases.items():
        evaluator = evaluator_of(task, 2, shared=[0, -1])
        scores = evaluator.summarise([sample], [measure])
        assert scores.metrics[key] == 100 and list(scores.per_class) == ["0"]
        assert not evaluator.review(sample, measure).reasons
    assert evaluator.summarise([sample], [{(0, 0): 50, (0, 1): 50}]).metrics["miou"] == 50


def test_there_is_no_precision_where_nothing_is_reported():
    samples, scores = [Sample("", tags=(0,))], [np.array([0.5, 0.1])]
    curve = evaluator_of("tag", 2).summarise(samples, scores).by_threshold
    precision = dict(zip(curve["threshold"], curve["precision"], strict=True))
    assert (precision[0.05], precision[0.5], precision[0.51]) == (50, 100, None)
