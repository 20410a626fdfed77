"""timm's models under our heads, and models on the hub."""

import shutil

import pytest
import timm
import torch
from PIL import Image

import transom
from tests.helpers import class_folders, coco_set, mask_folders, weights
from transom.models.timm_models import timm_backbone
from transom.models.weights import read_tensors
from transom.tasks.detect.anchor_free.pretrained import SHIPPED


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet", "test_vit", "swin_s3_tiny_224"])
@torch.no_grad()
def test_every_kind_gives_four_maps_at_any_size(name):
    backbone = timm_backbone(name).eval()
    backbone.drop_classifier()
    shapes = [tuple(x.shape[1:]) for x in backbone.forward_stages(torch.randn(1, 3, 45, 70))]
    assert shapes == [(*size, n) for size, n in zip([(12, 18), (6, 9), (3, 5), (2, 3)], backbone.widths, strict=True)]


@pytest.mark.parametrize(
    "name, make, values",
    [
        ("test_vit", class_folders, {}),
        ("test_convnext", mask_folders, {"head_width": 16}),
        ("test_efficientnet", coco_set, {"head_width": 16, "regions": 8}),
    ],
)
def test_a_run_on_it_is_an_ordinary_run(name, make, values, tmp_path):
    data, run = make(tmp_path / "data"), tmp_path / "run"
    result = transom.train(data, run, model=name, from_scratch=True, epochs=1, image_size=64, set=values)
    assert transom.evaluate(run, data, precision="fp32")[result["metric"]] == pytest.approx(result[result["metric"]])
    assert transom.load(run).task.spec.preprocessing.mean == pytest.approx(timm.get_pretrained_cfg(name).mean)
    again = transom.train(data, tmp_path / "again", model=run, set={"steps": 1, "probe_steps": 2})
    assert again[result["metric"]] >= result[result["metric"]]


def test_pretrained_weights_answer_as_in_timm():
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    photo = Image.open(transom.__path__[0] + "/assets/chelsea.png").convert("RGB")
    score, index = theirs(prepare(photo)[None])[0].detach().softmax(0).max(0)
    ours = transom.load("resnet18.a1_in1k", precision="fp32").predict([photo])[0].top[0]
    assert (ours["index"], ours["score"]) == (int(index), pytest.approx(float(score), abs=0.02))


def test_the_shipped_head_keeps_all_that_fits(tmp_path):
    data = coco_set(tmp_path / "data", counts=(("train", 2), ("val", 1)), masks=False)
    transom.train(data, tmp_path / "run", model="resnet18.a1_in1k", image_size=64, set={"steps": 0, "probe_images": 0})
    shipped, trained = read_tensors(SHIPPED["coco"]), weights(tmp_path / "run/model")
    kept = {name for name, x in trained.items() if name in shipped and torch.equal(x, shipped[name].float())}
    assert {"box_bins.weight", "tower.0.0.weight"} <= kept and any(name.startswith("neck.") for name in kept)


@pytest.mark.parametrize("part", ["", "model"])
def test_an_uploaded_run_or_model_opens_from_the_hub(part, trained, tmp_path, monkeypatch):
    (data, run, result), repository = trained("classify"), tmp_path / "models--someone--colours"
    shutil.copytree(run / part, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert transom.load("hf-hub:someone/colours").classes == ["blue", "green", "red"]
    assert transom.evaluate("hf-hub:someone/colours", data)["top1"] == result["top1"]
    with pytest.raises(transom.InputError, match=r"hf-hub:someone/other.*could not be downloaded"):
        transom.load("hf-hub:someone/other")


def test_the_card_says_what_the_model_is_and_names_no_local_path(small_backbone, tmp_path):
    data = class_folders(tmp_path / "my photos", names=("a`b", "red"))
    result = transom.train(data, tmp_path / "run", model=small_backbone, image_size=32, set={"steps": 0})
    card = transom.info(tmp_path / "run")["card"]
    assert "`` a`b ``, `red`" in card and "12 images to train and 6 to validate" in card
    assert "transom train 'my photos' --out run" in card and f"| top1 | {result['top1']:.1f} |" in card
    for file in ("README.md", "config.json"):
        assert tmp_path.parent.name not in (tmp_path / "run/model" / file).read_text("utf-8")
