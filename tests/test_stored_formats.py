"""Folders written by released versions must open, whole, in every later one. Never regenerate these fixtures.

Their weights repeat a short random pattern, so that they compress to almost nothing.
"""

import csv
import hashlib
import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch

import transom
from tests.helpers import ROOT, TINY, class_folders, coco_set, mask_folders, snapshot, train_tiny
from transom.files import read_json, write_json

RUNS_OF_2 = ["classify", "unsplit", "tag", "segment", "detect", "instances", "second-round"]


def unpacked(folder, *names):
    for name in names:
        with tarfile.open(ROOT / f"tests/fixtures/{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def version_1(tmp_path_factory):
    return unpacked(tmp_path_factory.mktemp("version-1"), "version-1", "version-1-runs")


@pytest.fixture(scope="module")
def version_2(tmp_path_factory):
    folder = unpacked(tmp_path_factory.mktemp("version-2"), "version-2")
    for path in folder.glob("*-second-round/run.json"):  # it holds the absolute path of the run that it started from
        record = read_json(path)
        record["request"]["model"] = str((folder / "finished-unsplit").resolve())
        write_json(path, record)
    return folder


@pytest.mark.parametrize("name", ["finished-run", "stopped-run", "segment", "detect", "instances"])
@torch.no_grad()
def test_a_stored_model_gives_the_outputs_that_it_gave(name, version_1):
    expected, model = (
        json.loads((version_1 / "expected.json").read_text())[name],
        transom.load(version_1 / name, device="cpu", precision="fp32"),
    )
    outputs = model.run(torch.arange(3 * 70 * 90).mul(0.37).sin().view(1, 3, 70, 90))
    assert model.classes == expected["classes"]
    assert outputs[expected["output"]].flatten()[:3].tolist() == pytest.approx(expected["values"], abs=1e-3)


def test_a_finished_run_is_recognised_and_a_stopped_one_resumes(version_1, tmp_path):
    data, before = class_folders(tmp_path), snapshot(version_1 / "finished-run")
    assert train_tiny(data, version_1 / "finished-run")["steps"] == 5
    assert snapshot(version_1 / "finished-run") == before
    stopped = shutil.copytree(version_1 / "stopped-run", tmp_path / ".run")
    result = train_tiny(data, stopped, "lgvit_tiny", epochs=2, ema=0.9)
    assert (result["resumed_from"], result["steps"]) == (5, 10)


@pytest.mark.parametrize(
    "name, make, values",
    [
        ("segment-run", mask_folders, {"head_width": 16}),
        ("detect-run", lambda root: coco_set(root, masks=False), {"head_width": 16}),
        ("instances-run", coco_set, {"head_width": 16, "regions": 16, "proposals": 20}),
        ("unsplit-run", None, {}),
    ],
)
def test_a_stopped_run_of_each_task_finishes_as_the_model_that_it_began(name, make, values, version_1, tmp_path):
    data, out = make(tmp_path) if make else version_1 / "unsplit", version_1 / name
    before, values = read_json(out / "last/config.json"), values | {"epochs": 2, "depths": [1, 1, 1, 1]}
    result = train_tiny(data, out, **values)
    assert result["resumed_from"] == 2 < result["steps"]
    after = read_json(out / "model/config.json")
    assert (after["seen"]["held_out"], after["label_names"]) == (before["held_out"], before["label_names"])
    assert list(after["head"].values()) == list(before["head"].values())
    assert after["preprocessing"].items() >= before["preprocessing"].items()
    assert train_tiny(data, out, **values) == result | {"resumed_from": result["steps"]}


def test_a_run_with_other_data_or_of_a_later_version_is_refused(version_1, tmp_path):
    with pytest.raises(transom.InputError, match="other images"):
        train_tiny(class_folders(tmp_path / "data", [("train", 5), ("val", 3)]), version_1 / "finished-run")
    write_json(tmp_path / "run.json", {"format_version": 99, "request": {}})
    with pytest.raises(transom.InputError, match="version 99"):
        train_tiny(tmp_path / "data", tmp_path)


def test_a_finished_graft_is_recognised_and_a_stopped_one_resumes(version_1):
    def graft(name, **changes):
        values = TINY | {"steps": 4, "batch_size": 2, "image_size": 64, "rank": 2} | changes
        return transom.graft(
            version_1 / "swin.safetensors", "win_tiny", version_1 / "unsplit", version_1 / name, set=values
        )

    before = snapshot(version_1 / "finished-graft")
    assert graft("finished-graft")["kl"] == read_json(version_1 / "finished-graft/graft.json")["result"]["kl"]
    with pytest.raises(transom.InputError, match="another graft, with rank 2"):
        graft("finished-graft", rank=3)
    assert snapshot(version_1 / "finished-graft") == before
    assert graft("stopped-graft")["resumed_from"] == 2
    assert transom.create_model(version_1 / "stopped-graft").num_classes == 5


@pytest.mark.parametrize(
    "name", [*(f"finished-{name}" for name in (*RUNS_OF_2, "graft")), "network.onnx", "end-to-end.onnx"]
)
@torch.no_grad()
def test_a_version_2_model_gives_the_outputs_that_it_gave(name, version_2):
    expected = read_json(version_2 / "expected.json")["models"][name]
    model = transom.load(version_2 / name, device="cpu", precision="auto" if name.endswith(".onnx") else "fp32")
    outputs = model.run(torch.arange(3 * 64 * 96).mul(0.37).sin().view(1, 3, 64, 96))
    assert model.classes == expected["classes"]
    for key, values in expected["outputs"].items():
        assert outputs[key].flatten()[:8].tolist() == pytest.approx(values, abs=2e-4, rel=1e-4)


def train_as_before(version_2, state, name, monkeypatch):
    data, values = read_json(version_2 / "expected.json")["runs"][name]
    monkeypatch.chdir(version_2)
    return transom.train(data, f"{state}-{name}", set=values)


@pytest.mark.parametrize("name", RUNS_OF_2)
def test_a_finished_version_2_run_is_recognised(name, version_2, monkeypatch):
    out = version_2 / f"finished-{name}"
    before, result = snapshot(out), read_json(out / "run.json")["result"]
    assert train_as_before(version_2, "finished", name, monkeypatch).items() >= result.items()
    assert snapshot(out) == before


@pytest.mark.parametrize("name", RUNS_OF_2)
def test_a_stopped_version_2_run_finishes_as_it_would_have(name, version_2, monkeypatch):
    would_have = read_json(version_2 / f"finished-{name}/run.json")["result"]
    result = train_as_before(version_2, "stopped", name, monkeypatch)
    assert (result["resumed_from"], result["steps"], result["images"]) == (2, would_have["steps"], would_have["images"])
    ours, theirs = (transom.load(version_2 / f"{state}-{name}").task.spec for state in ("stopped", "finished"))
    assert (ours.classes, ours.head, ours.preprocessing) == (theirs.classes, theirs.head, theirs.preprocessing)
    assert train_as_before(version_2, "stopped", name, monkeypatch) == result | {"resumed_from": result["steps"]}


def test_a_version_2_model_is_scored_on_the_images_that_it_set_aside(version_2):
    held_out = read_json(version_2 / "finished-unsplit/model/config.json")["held_out"]
    assert transom.evaluate(version_2 / "finished-unsplit", version_2 / "unsplit")["images"] == len(held_out) == 6


def test_training_on_from_a_version_2_model_keeps_its_validation_images(version_2, tmp_path):
    data = shutil.copytree(version_2 / "unsplit", tmp_path / "data")
    class_folders(data.with_name("more"), [("", 0), ("", 0), ("", 4)])
    model, both = version_2 / "finished-unsplit", [data, data.with_name("more")]
    assert transom.train(both, tmp_path / "run", model=model, seed=9, set={"steps": 1})["images"] == 6
    transom.evaluate(tmp_path / "run", both, out=tmp_path / "review")
    with (tmp_path / "review/images.csv").open(encoding="utf-8-sig") as file:
        scored = {hashlib.sha1(Path(row["image"]).read_bytes()).hexdigest()[:16] for row in csv.DictReader(file)}
    assert scored == set(read_json(model / "model/config.json")["held_out"])


def test_version_2_grafts_are_recognised_and_resume(version_2):
    def graft(name):
        values = read_json(version_2 / "expected.json")["graft"]
        return transom.graft(version_2 / "swin", "win_tiny", version_2 / "unsplit", version_2 / name, set=values)

    before = snapshot(version_2 / "finished-graft")
    assert graft("finished-graft")["kl"] == read_json(version_2 / "finished-graft/graft.json")["result"]["kl"]
    assert snapshot(version_2 / "finished-graft") == before
    assert graft("stopped-graft")["resumed_from"] == 2
    assert transom.create_model(version_2 / "stopped-graft").num_classes == 5
