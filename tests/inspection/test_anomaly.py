"""The anomaly task, from training to its answers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import mannwhitneyu

import transom
from tests.helpers import save, weights
from tests.inspection.parts import SPOT, draw, mvtec, part
from transom.engine.runs.folder import BEST
from transom.tasks.anomaly.bank import PatchBank
from transom.tasks.anomaly.objective import _sizing
from transom.tasks.anomaly.thresholds import checked, limit_for, raised_towards
from transom.tasks.anomaly.tiling import HeatTiles

SMALL = {"bank_size": 256, "image_size": 96}


@pytest.fixture(scope="module")
def inspected(tmp_path_factory, small_backbone):
    root = tmp_path_factory.mktemp("anomaly")
    return (
        root / "data",
        root / "run",
        transom.train(mvtec(root / "data"), root / "run", model=small_backbone, set=SMALL),
    )


def by_scipy(bad, good):
    return 100 * mannwhitneyu(bad, good).statistic / len(bad) / len(good)


def covers(region, spot):
    x0, y0, x1, y1 = region["box"]
    return x0 <= spot[1] + SPOT / 2 <= x1 and y0 <= spot[0] + SPOT / 2 <= y1


def test_good_images_alone_give_no_auroc_and_say_so(inspected):
    _, run, result = inspected
    assert "auroc" not in result and "recall" not in result and result["false_alarms"] <= 20
    assert "All scored images are good" in result["warnings"][0]
    assert "never beat" not in (run / "report.html").read_text("utf-8")


def test_eval_scores_the_test_split_as_scipy_does(inspected, tmp_path):
    data, run, _ = inspected
    scores, results = transom.evaluate(run, data, out=tmp_path), transom.load(run).predict(data / "test")
    bad = np.array([Path(each.image).parent.name != "good" for each in results])
    own, heat = np.array([each.score for each in results]), np.stack([each.prediction.heat_map() for each in results])
    masks = np.zeros(heat.shape, bool)
    masks[bad] = [np.asarray(Image.open(path)) > 0 for path in sorted(data.glob("ground_truth/*/*"))]
    assert scores["auroc"] == pytest.approx(by_scipy(own[bad], own[~bad])) == 100
    assert scores["pixel_auroc"] == pytest.approx(by_scipy(heat[masks], heat[~masks]), abs=0.1)
    assert scores["pixel_auroc"] > 90 and scores["recall"] == 100 and scores["false_alarms"] <= 20
    assert (
        scores["images"] == 18
        and scores["interval"][0] < 100
        and scores["per_class"]["anomalous: stain"]["images"] == 4
    )
    assert "pixel_auroc" in (tmp_path / "report.html").read_text("utf-8")


def test_an_answer_has_its_regions_and_heat_in_the_images_pixels(inspected, tmp_path):
    model, spot = transom.load(inspected[1]), (60, 20)
    (result,) = model.predict(save(tmp_path / "a.png", part(9, spot=spot)[0]))
    assert result.anomalous and covers(result.regions[0], spot) and result.regions[0]["score"] == result.score
    assert result.regions[0]["mask"]["size"] == [96, 128] and result.regions[0]["box"][2] < 96
    assert np.max(json.loads(json.dumps(result.with_masks()))["heat"]) == pytest.approx(result.score, abs=1e-3)
    for threshold in (result.score, np.nextafter(result.score, 2)):
        (again,) = model.predict(tmp_path / "a.png", float(threshold))
        assert again.anomalous == bool(again.regions) == (threshold == result.score)
    (written,) = transom.predict(inspected[1], tmp_path / "a.png", out=tmp_path / "out", format=["overlay", "regions"])
    assert Image.open(written["heat"]).size == (128, 96)
    assert "anomalous" in (tmp_path / "out/regions.csv").read_text("utf-8")
    (explained,) = transom.explain(inspected[1], tmp_path / "a.png", out=tmp_path / "why")["explanations"]
    assert np.max(explained["heat"]) == pytest.approx(result.score, abs=0.02)


def test_the_threshold_can_be_set_afterwards(inspected, tmp_path):
    data, run, _ = inspected
    assert transom.evaluate(run, data, threshold="anomalous=0.001")["false_alarms"] == 100
    assert transom.evaluate(run, data, recall="good=99%", save=tmp_path / "strict")["false_alarms"] == 0
    assert transom.load(tmp_path / "strict").threshold != transom.load(run).threshold
    assert [row["score"] for row in transom.compare([run, tmp_path / "strict"], data)["models"]] == [100, 100]
    with pytest.raises(transom.InputError, match="no auroc to compare"):
        transom.compare([run, run], data / "test/good")


def test_a_second_round_learns_a_new_kind_of_good_part_and_keeps_its_size(inspected, tmp_path):
    data, run, _ = inspected
    draw(tmp_path / "dotted", 40, 7, bad=True)
    transom.train([data / "train/good", tmp_path / "dotted"], tmp_path / "run", model=run, task="anomaly")
    assert sum(each.anomalous for each in transom.load(tmp_path / "run").predict(data / "test/spot")) <= 1
    shapes = [{name: x.shape for name, x in weights(each / BEST).items()} for each in (run, tmp_path / "run")]
    assert shapes[0] == shapes[1]


def test_a_small_defect_in_a_large_image_is_found_in_tiles(small_backbone, tmp_path):
    shape, spot = (200, 2200), (150, 1900)
    good = draw(tmp_path / "good", 8, 0, shape=shape)
    transom.train(good, tmp_path / "run", model=small_backbone, task="anomaly", set={"bank_size": 256})
    clean, spoilt = transom.load(tmp_path / "run").predict([part(9, shape)[0], part(9, shape, spot)[0]])
    assert not clean.anomalous and len(spoilt.regions) == 1 and covers(spoilt.regions[0], spot)


@pytest.mark.parametrize("seen", [(32, 64), (512, 544), (96, 2112), (1344, 1760)])
def test_tiles_cover_the_image_and_join_to_the_same_map(seen):
    tiles, pixels = HeatTiles(512), torch.rand(3, *seen)
    parts = tiles.cut(pixels)
    kept = [tiles.kept({"heat": x[:1, ::16, ::16]}, torch.tensor(n), seen) for n, x in enumerate(parts)]
    whole = tiles.joined({name: torch.cat([each[name] for each in kept]) for name in kept[0]}, seen)["heat"]
    assert max(max(x.shape) for x in parts) <= 512 and torch.allclose(whole, pixels[:1, ::16, ::16])


def test_the_size_follows_the_images():
    sizings = [_sizing([shape]) for shape in ((64, 64), (300, 400), (1024, 1024), (6000, 6000))]
    assert sizings == [{"image_size": 224}] * 2 + [{"scale": 0.5}, {"scale": 0.256}]


@pytest.mark.parametrize("size, noise", [(64, 0.1), (64, 3), (4096, 0.1)])
def test_an_image_left_out_scores_like_a_new_one(size, noise):
    maps, bank = torch.randn(6, 6, 16) + noise * torch.randn(60, 6, 6, 16), PatchBank(16, size)
    left_out = torch.stack(bank.fill(list(maps[:30]), range(30))).amax((1, 2))
    assert float(left_out.mean()) == pytest.approx(float(bank(maps[30:]).amax((1, 2)).mean()), rel=0.15)


def test_an_odd_image_gains_nothing_from_its_own_patches():
    maps, bank, others = torch.randn(20, 4, 4, 16), PatchBank(16, 1024), PatchBank(16, 1024)
    maps[0] += 3 * torch.randn(16)
    others.fill(list(maps[1:]), range(19))
    assert float(bank.fill(list(maps), range(20))[0].max()) == pytest.approx(float(others(maps[:1]).max()), rel=0.3)


@pytest.mark.parametrize("count", [5, 19, 80])
def test_the_limit_gives_the_false_alarms_that_were_asked_for(count):
    draws = np.exp(np.random.default_rng(0).normal(0, 0.3, (1500, count + 20)))
    assert 0.035 < np.mean([row[count:] >= limit_for(row[:count], 0.05) for row in draws]) < 0.06


def test_unseen_images_move_the_limit_only_on_evidence():
    good, none = np.linspace(0.6, 1.05, 20), np.array([])
    assert checked(good * 0.96, none, 0.05) == 1 and checked(good * 2, none, 0.05) > 2
    assert 1.05 < raised_towards(1, good, np.array([2, 3, 4])) <= 2**0.5
    assert raised_towards(1, good, np.array([1.0, 3, 4])) == raised_towards(1, good, np.array([9])) == 1
