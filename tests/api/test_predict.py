import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from pycocotools import mask as oracle

import transom
from tests.helpers import class_folders, fields_of, noise, save, scene, tiny, write

every_task = pytest.mark.parametrize("task", ["classify", "tag", "segment", "detect", "instances"])


def assert_same(first, second):
    for name, value in fields_of(first).items():
        other = getattr(second, name)
        assert value == other if name in ("masks", "verdicts") else np.allclose(value, other, atol=1e-4)


@every_task
def test_every_kind_of_input_gives_one_result(task, trained, tmp_path):
    model, pixels = transom.load(trained(task)[1], precision="fp32"), scene(1)[0]
    path, turned = save(tmp_path / "a.png", pixels), save(tmp_path / "b.png", np.rot90(pixels), orientation=6)
    (alone,) = model.predict(path)
    tensor = torch.tensor(pixels).permute(2, 0, 1)
    others = model.predict([str(path), turned, Image.open(path), pixels, tensor, tensor[None]])
    assert len(others) == 6
    for other in others:
        assert_same(alone.prediction, other.prediction)
    assert alone._repr_png_().startswith(b"\x89PNG") and json.loads(json.dumps(alone))["image"] == str(path)


@every_task
def test_a_result_does_not_depend_on_the_others_in_its_batch(task, trained):
    model, pixels = transom.load(trained(task)[1], precision="fp32"), scene(1)[0]
    company = [noise(150, 200), 255 - pixels, pixels, np.zeros_like(pixels)]
    prepared, batches = [model.task.predictor.prepare(torch.tensor(each).permute(2, 0, 1)) for each in company], []
    with torch.no_grad():
        together = model.task.predictor.predict(
            lambda images: batches.append(len(images)) or model.run(images), prepared
        )
    assert max(batches) >= 3
    assert_same(model.predict(pixels, 0)[0].prediction, model.task.predictor.answer(together[2], 0))


@every_task
def test_odd_sizes(task, trained):
    shapes = [(225, 223), (228, 224), (33, 47), (32, 1333), (1, 1)]
    for shape, result in zip(
        shapes, transom.load(trained(task)[1]).predict([noise(*shape) for shape in shapes], 0), strict=True
    ):
        assert result.draw().width >= shape[1]
        if task == "segment":
            assert result.prediction.ids.shape == shape
        for each in result.get("objects", ()):
            assert 0 <= each["box"][0] < each["box"][2] <= shape[1] and 0 <= each["box"][1] < each["box"][3] <= shape[0]


def test_objects_are_in_the_images_own_pixels(trained):
    pixels, mask, objects = scene([5, 0])
    large = pixels.repeat(3, 0).repeat(3, 1)
    found = transom.load(trained("instances")[1]).predict(large, threshold=0.1)[0].objects
    best = next(each for each in found if each["label"] == "red")
    assert np.abs(np.array(best["box"]) / 3 - objects[0][1]).max() < 8
    drawn = oracle.decode(best["mask"])[::3, ::3] > 0
    assert (drawn & (mask == 1)).sum() / (drawn | (mask == 1)).sum() > 0.5


def test_outputs_never_collide_or_overwrite(trained, tmp_path):
    run = trained("segment")[1]
    inputs = [
        save(tmp_path / name, scene(i)[0]) for i, name in enumerate(["a/1.jpg", "b/1.jpg", "a/1.png", "a/1.mask.png"])
    ]
    before = [path.read_bytes() for path in inputs]
    results = transom.predict(run, *inputs, out=tmp_path / "a")
    assert len({result.mask for result in results}) == 4 and [path.read_bytes() for path in inputs] == before
    for result in results:
        assert np.array_equal(Image.open(result.mask), result.prediction.ids)
    assert transom.predict(run, inputs[1], out=tmp_path / "a")[0].mask == results[1].mask


def test_the_rest_is_done_before_bad_images_are_raised(trained, tmp_path):
    write(tmp_path / "a.jpg", "")
    save(tmp_path / "b.jpg", noise())
    with pytest.raises(transom.InputError, match=r"a\.jpg") as error:
        transom.predict(trained("classify")[1], tmp_path)
    assert [result.image for result in error.value.results] == [str(tmp_path / "b.jpg")]


def test_eval_matches_by_name_and_names_what_the_model_lacks(trained, tmp_path):
    _, run, result = trained("classify")
    shutil.rmtree(class_folders(tmp_path, [("train", 0), ("val", 3)]) / "val/blue")
    scores = transom.evaluate(run, tmp_path)
    assert (result["top1"], scores["top1"], scores["images"], list(scores["per_class"])) == (
        100,
        100,
        6,
        ["green", "red"],
    )
    with pytest.raises(transom.InputError, match="split 'test'"):
        transom.evaluate(run, tmp_path, split="test")


def test_synset_folders_match_imagenets_classes(tmp_path):
    model = tiny("win_tiny")
    model.head.fc.bias.data[281] = 1000
    class_folders(tmp_path / "data", [("", 1)], ["n02123045", "n01440764"])
    scores = transom.evaluate(transom.save_model(model, tmp_path / "model"), tmp_path / "data")
    assert scores["top1"] == 50 and scores["per_class"]["tabby, tabby cat"]["top1"] == 100


def test_bench_reports_ratios_memory_and_share(trained):
    result = transom.bench(trained("classify")[1], size=64, batch_size=1, rounds=2, train=True, compile=False)
    ours, *others = result["models"]
    assert sorted(row["name"] for row in others) == ["timm convnext_tiny", "timm swin_tiny"]
    swin = next(row for row in others if "swin" in row["name"])
    assert swin["speed"] == 1 and ours["spread"][0] <= ours["speed"] <= ours["spread"][1]
    assert 0 < ours["peak_mib"] < swin["peak_mib"] and ours["matmul_share"] > 0


def test_a_trained_classifier_sees_the_whole_image_here_and_in_timm(trained):
    folder = trained("classify")[1] / "model"
    model, wide = transom.load(folder), noise(40, 200)
    marked = wide.copy()
    marked[:, :10] = 255
    assert not np.allclose(*(result.prediction.scores for result in model.predict([wide, marked])))
    config = timm.data.resolve_model_data_config(timm.create_model(f"local-dir:{folder}"))
    ours = model.task.predictor.prepare(torch.tensor(marked).permute(2, 0, 1))
    torch.testing.assert_close(ours, timm.data.create_transform(**config)(Image.fromarray(marked)), atol=0.04, rtol=0)
