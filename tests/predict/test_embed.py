import runpy
import sys

import numpy as np
import pyarrow.parquet
import pytest
import timm
import torch

import transom
from tests.helpers import ROOT, noise, save, scene, tiny, write
from tests.predict.test_video import film


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return transom.save_model(tiny("lgvit_tiny", num_classes=3), tmp_path_factory.mktemp("model"))


def test_a_vector_is_timms_pooled_features_at_length_1(folder):
    model, images = transom.load(folder, precision="fp32"), [noise(), scene(0)[0]]
    network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    with torch.no_grad():
        pooled = network(
            torch.stack([model.task.predictor.prepare(torch.tensor(each).permute(2, 0, 1)) for each in images])
        )
    assert np.allclose(model.embed(images), pooled / pooled.norm(dim=1, keepdim=True), atol=1e-5)


@pytest.mark.parametrize("task", ["segment", "detect", "instances"])
def test_every_task_embeds_each_image_on_its_own(task, trained):
    model, images = transom.load(trained(task)[1], precision="fp32"), [scene(0)[0], noise(90, 50), scene(1)[0]]
    vectors = model.embed(images)
    assert vectors.shape == (3, 256) and vectors.dtype == np.float32
    assert np.allclose(vectors[2:], model.embed(images[2]), atol=1e-5) and not np.allclose(vectors[0], vectors[2])


def test_the_file_holds_the_good_images_and_frames_in_order(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transom.api.predicting.embed._ROWS_AT_ONCE", 5)
    sources, out = [save(tmp_path / "猫.png", noise()), film(tmp_path / "a.mov")], tmp_path / "new/a.parquet"
    with pytest.raises(transom.InputError, match="missing"):
        transom.embed(folder, "missing.png", *sources, out=out, precision="fp32")
    table = pyarrow.parquet.read_table(out).to_pydict()
    assert table["image"] == [str(sources[0])] + [str(sources[1])] * 12 and table["frame"] == [None, *range(12)]
    assert np.allclose(table["embedding"], transom.load(folder, precision="fp32").embed(sources), atol=1e-5)
    assert transom.embed(folder, sources[0], out=out) == {"file": str(out), "images": 1, "dimensions": 256}
    assert pyarrow.parquet.read_schema(out).names == ["image", "embedding"]


def test_only_its_own_file_is_replaced_and_never_by_nothing(folder, tmp_path):
    mine, out = write(tmp_path / "mine.parquet", "labels"), tmp_path / "a.parquet"
    with pytest.raises(transom.InputError, match=r"mine\.parquet"):
        transom.embed(folder, noise(), out=mine)
    transom.embed(folder, noise(), out=out)
    with pytest.raises(transom.InputError, match="missing"):
        transom.embed(folder, "missing.png", out=out)
    assert mine.read_text() == "labels" and pyarrow.parquet.read_metadata(out).num_rows == 1


def test_the_example_finds_a_smaller_copy_first(folder, tmp_path, monkeypatch, capsys):
    for seed in range(6):
        save(tmp_path / f"photos/{seed}.png", scene(seed)[0].repeat(2, 0).repeat(2, 1))
    query = save(tmp_path / "query.png", scene(4)[0])
    monkeypatch.setattr(sys, "argv", ["", str(query), str(tmp_path / "photos"), str(folder)])
    runpy.run_path(str(ROOT / "examples/similar_images.py"))
    assert capsys.readouterr().out.splitlines()[0].endswith("4.png")
