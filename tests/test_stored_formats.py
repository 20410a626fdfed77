"""Folders written by released versions must open, whole, in every later one. Never regenerate these fixtures.

Their weights repeat a short random pattern, so that they compress to almost nothing.
"""

import json
import shutil
import tarfile

import pytest
import torch

import transom
from tests.helpers import ROOT, TINY, class_folders, coco_set, mask_folders, snapshot, train_tiny
from transom.files import read_json, write_json


@pytest.fixture(scope="module")
def version_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version-1")
    for name in ("version-1", "version-1-runs"):
        with tarfile.open(ROOT / f"tests/fixtures/{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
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
    assert all(after[key] == before[key] for key in ("held_out", "label_names"))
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
