"""Folders written by released versions must open, whole, in every later one. Never regenerate these fixtures.

Their weights repeat a short random pattern, so that they compress to almost nothing.
"""

import json
import shutil
import tarfile

import pytest
import torch

import transom
from tests.helpers import ROOT, class_folders, snapshot, train_tiny


@pytest.fixture(scope="module")
def version_1(tmp_path_factory):
    with tarfile.open(ROOT / "tests/fixtures/version-1.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("version-1"), filter="data")
    return folder


@pytest.mark.parametrize("name", ["finished-run", "stopped-run", "segment", "detect", "instances"])
@torch.no_grad()
def test_a_stored_model_gives_the_outputs_that_it_gave(name, version_1):
    expected, model = (
        json.loads((version_1 / "expected.json").read_text())[name],
        transom.load(version_1 / name, device="cpu"),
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
