"""`shrink`, from a trained model to one that every other verb takes."""

import itertools
import json
import shutil

import pytest
import timm
import torch

import transom
from tests.engine.helpers import interrupt
from tests.helpers import TINY, class_folders, mask_folders, noise, save, snapshot, tiny, weights
from tests.serve.running import post, serving
from transom.api.sources import blank_network
from transom.cli import main
from transom.data.splits.memory import Memory
from transom.engine.shrink.cut.cutter import Cutter
from transom.files import read_json
from transom.models.folder import read_spec, write_folder
from transom.models.spec import ModelSpec
from transom.report.shrinking import verdict

QUICK = {"steps": 3, "views": 18, "speedup": 1.5, "weights_share": 0.6, "device": "cpu"}


def shrink(parent, data, out, **values):
    return transom.shrink(parent, data, out, set=QUICK | values)


@pytest.fixture(scope="module")
def shrunk(trained, tmp_path_factory):
    data, parent, _ = trained("classify")
    out = tmp_path_factory.mktemp("shrunk")
    return data, parent, out, shrink(parent, data, out)


@pytest.mark.parametrize("task", ["tag", "segment", "detect", "instances", "retinanet"])
def test_every_task_gets_a_smaller_model_that_has_the_score_that_is_reported(task, trained, tmp_path):
    data, parent, trained_result = trained(task)
    result = shrink(parent, data, tmp_path, speedup=1.1, zoom=1, steps=2)
    before, after, metric = result["before"], result["after"], result["metric"]
    assert before["score"] == pytest.approx(trained_result[metric], abs=0.5)
    assert after["score"] == pytest.approx(transom.evaluate(tmp_path, data)[metric], abs=0.5)
    assert result["cut"]["score"] > 0.7 * before["score"] and after["megabytes"] < 0.62 * before["megabytes"]


def test_the_result_is_an_ordinary_model(shrunk, tmp_path):
    data, parent, out, result = shrunk
    assert result["after"]["score"] == result["before"]["score"] == 100
    assert "Score against speed" in (out / "report.html").read_text("utf-8")
    assert str(parent.parent) not in (out / "model" / "README.md").read_text("utf-8")
    photo = next((data / "val" / "red").iterdir())
    assert transom.explain(out, photo, out=tmp_path / "why")["explanations"][0]["answer"]["top"][0]["label"] == "red"
    with serving(transom.load(out)) as served:
        assert post(served, photo.read_bytes()).json()["top"][0]["label"] == "red"
    transom.train(data, tmp_path / "more", model=out, epochs=1)
    shrink(out, data, tmp_path / "smaller", steps=0)
    specs = [read_spec(each / "model") for each in (out, tmp_path / "more", tmp_path / "smaller")]
    first, more, smaller = (sum(spec.options["mlp_widths"]) for spec in specs)
    assert more == first > smaller and specs[0].preprocessing == specs[1].preprocessing


def test_a_segmenter_learns_on_whole_scenes_and_keeps_half_of_what_its_steps_changed(small_backbone, tmp_path):
    data, parent = mask_folders(tmp_path / "data"), tmp_path / "parent"
    transom.train(data, parent, model=small_backbone, image_size=32, set={"steps": 0, "scale": 1, "head_width": 16})
    for name, values in (("half", {}), ("whole", {"start_share": 0})):
        shrink(parent, data, tmp_path / name, zoom=1, **values)
    recipe = read_json(tmp_path / "half/run.json")["recipe"]
    assert (recipe["image_size"], recipe["batch_size"]) == (64, 1)
    cut, half, whole = (
        weights(tmp_path / each)["classifier.weight"] for each in ("half/cut", "half/model", "whole/model")
    )
    assert not cut.equal(whole)
    torch.testing.assert_close(half, (cut + whole) / 2)


def test_a_classifiers_head_is_fitted_to_the_features_that_its_steps_left(small_backbone, tmp_path):
    data, parent = class_folders(tmp_path / "data"), tmp_path / "parent"
    transom.train(data, parent, model=small_backbone, image_size=32, set={"steps": 0})
    assert shrink(parent, data, tmp_path / "run", head_lr_scale=1e5)["after"]["score"] == 100


def test_a_cut_classifier_starts_from_its_parents_whole_head(tmp_path):
    spec = ModelSpec(architecture="win_tiny", options=TINY | {"shortcut": True}, classes=["blue", "green", "red"])
    theirs = blank_network(spec)[1].state_dict()
    write_folder(tmp_path / "parent", spec, {name: x.normal_(0, 0.1) for name, x in theirs.items()})
    shrink(tmp_path / "parent", class_folders(tmp_path / "data"), tmp_path / "run", steps=0, zoom=0.25)
    cut = weights(tmp_path / "run/cut")
    assert all(cut[name].equal(theirs[name]) for name in ("head.fc.weight", "shortcut"))


def test_the_input_is_not_made_smaller_once_the_cut_is_fast_enough(trained, tmp_path, monkeypatch):
    data, parent, _ = trained("segment")
    ever_better = itertools.count()
    monkeypatch.setattr("transom.engine.shrink.cut.cutter.agreement", lambda *_: next(ever_better))
    monkeypatch.setattr("transom.engine.shrink.cut.costs._CALL", 0)  # it would be nearly all of so small a model's time
    shrink(parent, data, tmp_path, speedup=1.01, weights_share=0.15, steps=0)
    assert read_spec(tmp_path / "model").preprocessing == read_spec(parent / "model").preprocessing


def test_each_input_size_is_tried_with_a_refitted_cut(trained, tmp_path, monkeypatch):
    data, parent, _ = trained("segment")
    refitted, original = [], Cutter.refitted
    monkeypatch.setattr(Cutter, "refitted", lambda *given: refitted.append(given[1].zoom) or original(*given))
    ever_worse = itertools.count(0, -1)
    monkeypatch.setattr("transom.engine.shrink.cut.cutter.agreement", lambda *_: next(ever_worse))
    monkeypatch.setattr("transom.engine.shrink.cut.cutter._LEAST_TIME_SHARE", 0)
    shrink(parent, data, tmp_path, speedup=1.01, steps=0)
    *trials, chosen = refitted
    assert len(trials) > 1 and chosen == max(trials)


def test_blocks_that_are_cut_or_gone_export(tmp_path):
    sizes = {"heads": [0, 1, 0, 3, 0], "mlp_widths": [0, 32, 96, 0, 32], "merge_ranks": [32, 128, 64]}
    transom.save_model(tiny("win_tiny", **sizes), tmp_path / "model")
    assert transom.export(tmp_path / "model", tmp_path / "cut.onnx", size=32)["max_difference"] < 1e-3


def test_a_stopped_run_resumes_exactly_and_another_is_refused(shrunk, tmp_path, monkeypatch):
    data, parent, whole, _ = shrunk
    interrupt(monkeypatch, 2, data, tmp_path, train=lambda data, out: shrink(parent, data, out))
    assert shrink(parent, data, tmp_path)["resumed_from"] == 2
    for name in ("model.safetensors", "config.json"):
        assert (tmp_path / "model" / name).read_bytes() == (whole / "model" / name).read_bytes()
    before = snapshot(parent), snapshot(tmp_path)
    with pytest.raises(transom.InputError, match=r"holds another run, with speedup 1\.5"):
        shrink(parent, data, tmp_path, speedup=2)
    with pytest.raises(transom.InputError, match="holds another run"):
        transom.train(data, tmp_path)
    with pytest.raises(transom.InputError, match="written over"):
        shrink(parent, data, parent)
    assert before == (snapshot(parent), snapshot(tmp_path))


def test_validation_only_reports(shrunk, tmp_path):
    data, parent, out, _ = shrunk
    swapped = shutil.copytree(data, tmp_path / "data") / "val"
    for old, new in (("red", "x"), ("blue", "red"), ("x", "blue")):
        (swapped / old).rename(swapped / new)
    assert shrink(parent, tmp_path / "data", tmp_path / "run")["after"]["score"] < 40
    assert (tmp_path / "run/model/model.safetensors").read_bytes() == (out / "model/model.safetensors").read_bytes()
    assert read_spec(tmp_path / "run/model").calibration == read_spec(out / "model").calibration


def test_unlabelled_photos_teach_and_are_remembered_but_not_copies_of_validation(shrunk, tmp_path):
    data, parent, _, _ = shrunk
    for index in range(12):
        save(
            tmp_path / "photos" / f"camera{index % 2}" / f"{index}.png",
            noise(seed=500 + index, colour=(20 * index, 90, 60)),
        )
    shutil.copy(next((data / "val" / "red").iterdir()), tmp_path / "photos" / "camera0" / "again.png")
    result = shrink(parent, [data, tmp_path / "photos"], tmp_path / "both")
    before, after = (Memory(**read_spec(each / "model").seen.model_dump()) for each in (parent, tmp_path / "both"))
    assert len(after.trained) == len(before.trained) + 12 and result["images"] == 9

    result = shrink(parent, tmp_path / "photos", tmp_path / "plain")
    assert result["metric"] == "agreement" and result["before"]["score"] == 100 > result["after"]["score"] > 50


@pytest.mark.parametrize("task", ["classify", "segment"])
def test_it_distils_into_a_timm_backbone(task, trained, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, False, **options))
    data, parent, _ = trained(task)
    result = transom.shrink(parent, data, tmp_path, to="test_resnet", set={"steps": 2, "views": 36})
    assert read_json(tmp_path / "model" / "config.json")["architecture"] == "test_resnet"
    assert result["cut"]["score"] > 0.6 * result["before"]["score"]
    assert not any("attn" in name for name in weights(tmp_path / "model"))
    with pytest.raises(transom.InputError, match="can be cut"):
        transom.shrink(tmp_path, data, tmp_path / "again")


def test_the_command_says_when_time_is_too_short_and_prints_the_costs(shrunk, tmp_path, capsys):
    data, parent, _, _ = shrunk
    command = ["shrink", str(parent), str(data), "--out", str(tmp_path), "--minutes", "0.001"]
    main(command)
    printed = capsys.readouterr()
    assert "times as fast" in printed.out and "no cut fits in 0.001 minutes" in printed.err
    main([*command, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["steps"] == 0 and all({"score", "ms", "megabytes"} <= set(result[key]) for key in ("before", "after"))


@pytest.mark.parametrize(
    "flags, cause",
    [
        ({"speedup": 1}, "speedup"),
        ({"to": "mobilnet"}, "--to takes"),
        ({"set": {"vews": 20}}, "views"),
        ({"minutes": 1, "set": {"steps": 3}}, "--minutes"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(flags, cause, trained, tmp_path):
    with pytest.raises(transom.InputError, match=cause):
        transom.shrink(trained("classify")[1], class_folders(tmp_path / "data"), tmp_path / "run", **flags)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kind", [{"task": "anomaly"}, {"head": {"rare_class": 1}}])
def test_a_model_with_a_bank_of_features_is_refused(kind, tmp_path):
    spec = ModelSpec(architecture="win_tiny", options=TINY, classes=["good", "anomalous"], **kind)
    write_folder(tmp_path / "parent", spec, blank_network(spec)[1].state_dict())
    with pytest.raises(transom.InputError, match="cannot be shrunk"):
        transom.shrink(tmp_path / "parent", tmp_path, tmp_path / "run")


@pytest.mark.parametrize(
    "difference, interval, words",
    [(-8, [-11, -5], "real and large"), (-1, [-1.5, -0.5], "real, but small"), (-4, [-9, 1], "cannot tell")],
)
def test_the_verdict_is_plain(difference, interval, words):
    assert words in verdict({"metric": "miou", "difference": difference, "difference_interval": interval})
