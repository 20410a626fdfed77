"""Two classes, of which one has only a few images."""

import numpy as np
import pytest

import transom
from tests.helpers import save
from tests.inspection.parts import draw, part
from transom.data.dataset import Sample
from transom.tasks.classify.rare import blend_of, rare_class


@pytest.mark.parametrize(
    "counts, rare",
    [((80, 4), 1), ((4, 80), 0), ((80, 40), None), ((900, 40), None), ((12, 2), None), ((80, 4, 9), None)],
)
def test_which_class_is_rare(counts, rare):
    samples = [Sample("", label) for label, count in enumerate(counts) for _ in range(count)]
    assert rare_class(samples, len(counts)) == rare


@pytest.mark.parametrize("gaps, most_alarms, least_caught", [((0, 1.5), 0.18, 0.55), ((8, 0), 0.01, 0.99)])
def test_the_score_that_parts_the_classes_decides(gaps, most_alarms, least_caught):
    generator, is_rare, alarms, caught = np.random.default_rng(0), np.arange(84) < 4, [], []
    for _ in range(100):
        seen, unseen = generator.normal(0, 1, (2, 84, 2)) + is_rare[:, None] * gaps
        weights, bias = blend_of(seen, is_rare)
        flagged = unseen @ weights + bias > 0
        alarms.append(flagged[~is_rare].mean()), caught.append(flagged[is_rare].mean())
    assert np.mean(alarms) < most_alarms and np.mean(caught) > least_caught


@pytest.mark.parametrize("rare, common", [("dented", "whole"), ("worn", "new")])
def test_a_kind_of_defect_that_training_lacked_gets_the_rare_classs_name(rare, common, small_backbone, tmp_path):
    for split, seed, counts in (("train", 0, (24, 3)), ("val", 2, (6, 1))):
        draw(tmp_path / "data" / split / common, counts[0], seed)
        draw(tmp_path / "data" / split / rare, counts[1], seed + 1, bad=True)
    transom.train(tmp_path / "data", tmp_path / "run", model=small_backbone, image_size=96)
    model, (clean, _), (blue, mask) = transom.load(tmp_path / "run"), part(8), part(9, spot=(70, 100))
    blue[mask > 0] = 20, 20, 230
    assert [each.top[0]["label"] for each in model.predict([clean, blue])] == [common, rare]
    assert model.embed([clean]).shape == (1, 256)
    why = transom.explain(tmp_path / "run", save(tmp_path / "a.png", blue), out=tmp_path / "why")["explanations"][0]
    assert min(np.unravel_index(np.argmax(why["heat"]), (6, 6))) >= 3
    if rare == "worn":  # a length that the user gives asks for fine-tuning
        transom.train(tmp_path / "data", tmp_path / "tuned", model=tmp_path / "run", epochs=1)
        assert not transom.load(tmp_path / "tuned").task.predictor.has_bank
