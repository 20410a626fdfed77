"""Which commands are the same run, and what becomes of files that break in its course."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

import transom
from tests.engine.helpers import history, interrupt, on_call
from tests.helpers import class_folders, coco_set, mask_folders, noise, save, snapshot, train_tiny, weights, write
from tools.pretrain_head import write_head
from transom.data.dataset import Sample
from transom.engine.runs import fingerprints as inputs
from transom.engine.runs.folder import RunFolder
from transom.engine.steps.stepper import Stepper
from transom.files import read_json
from transom.tasks.detect.anchor_free.pretrained import SHIPPED

SMALL_HEAD = {"head_width": 16, "regions": 16, "proposals": 20}


def replace_image(data):
    path = data / "train/red/2.png"
    before = path.stat()
    save(path, noise(seed=99))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def mirror_mask(data):
    """Every class keeps its number of pixels."""
    save(data / "masks/val/1.png", np.array(Image.open(data / "masks/val/1.png"))[:, ::-1])


def edit_object(**changes):
    def edit(data):
        document = read_json(path := data / "annotations/instances_train.json")
        document["annotations"][3] |= changes
        write(path, document)

    return edit


@pytest.mark.parametrize(
    "make, values, changes",
    [
        (
            class_folders,
            {},
            {
                "train/red/2.png has changed": replace_image,
                "train/red/9.png is new": lambda data: save(data / "train/red/9.png", noise()),
                "val/red/0.png is missing": lambda data: (data / "val/red/0.png").unlink(),
            },
        ),
        (mask_folders, {"head_width": 16}, {"masks/val/1.png": mirror_mask}),
        (
            coco_set,
            SMALL_HEAD,
            {
                "labels of train/1.png have": edit_object(iscrowd=1),
                "labels of train/1.png": edit_object(segmentation=[[45, 20, 60, 20, 60, 30]]),
            },
        ),
    ],
)
def test_changed_content_is_another_run_and_moved_data_is_the_same(make, values, changes, tmp_path):
    data, out = make(tmp_path / "data"), tmp_path / "run"
    result, before = train_tiny(data, out, **values), snapshot(out)
    for number, (named, change) in enumerate(changes.items()):
        copy = shutil.copytree(data, tmp_path / str(number), copy_function=shutil.copyfile)
        assert train_tiny(copy, out, **values) == result | {"resumed_from": result["steps"]}
        change(copy)
        with pytest.raises(transom.InputError, match=f"another run, .*{named}"):
            train_tiny(copy, out, **values)
    assert snapshot(out) == before


def test_a_starting_model_is_known_by_its_content(tmp_path):
    data, values = class_folders(tmp_path / "data"), {"image_size": 32, "set": {"steps": 1}}
    train_tiny(data, tmp_path / "first")
    transom.train(data, tmp_path / "run", model=tmp_path / "first", **values)
    assert read_json(tmp_path / "run/run.json")["request"]["model"] == str(tmp_path / "first")  # as version 1 has it
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert transom.train(data, tmp_path / "run", model=moved, **values)["resumed_from"] == 1
    shutil.copy(tmp_path / "run/last/model.safetensors", moved / "model")
    with pytest.raises(transom.InputError, match=r"starting model's model\.safetensors has changed"):
        transom.train(data, tmp_path / "run", model=moved, **values)


def test_a_starting_head_is_known_by_its_content(tmp_path):
    data, head = coco_set(tmp_path / "data"), tmp_path / "head.safetensors"
    values = SMALL_HEAD | {"epochs": None, "steps": 1, "head_weights": str(shutil.copy(SHIPPED["coco"], head))}
    train_tiny(data, tmp_path / "run", **values)
    write_head(head, weights(tmp_path / "run/last"), ["thing"], "")
    with pytest.raises(transom.InputError, match="the starting head has changed"):
        train_tiny(data, tmp_path / "run", **values)


@pytest.mark.parametrize("name, seen", [("photo.jpg", False), ("scan.bmp", True)])
def test_of_a_large_set_only_the_ends_of_compressed_images_are_read(name, seen, tmp_path, monkeypatch):
    def fingerprints():
        return inputs.Fingerprints.of(tmp_path, {"train": [Sample(str(path))]}, {}, None).files

    path = save(tmp_path / name, noise(300, 300))
    monkeypatch.setattr(inputs, "READ_WHOLE_UP_TO", 0)
    before, content = fingerprints(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert (fingerprints() != before) == seen
    pixels = noise(300, 300)
    pixels[150:158, 150:158] = 0
    save(path, pixels)
    assert fingerprints() != before


@pytest.mark.parametrize("workers", [0, 1])
def test_files_that_break_in_mid_run_are_named_and_skipped(workers, tmp_path, monkeypatch, capsys):
    data, out = class_folders(tmp_path / "data"), tmp_path / "run"
    broken = [data / "train/red/1.png", data / "val/blue/2.png"]
    on_call(monkeypatch, Stepper, "step", {1: broken[0].unlink, 6: lambda: broken[1].write_bytes(b"cut")})
    result, said = train_tiny(data, out, epochs=3, workers=workers), capsys.readouterr().err
    assert [said.count(str(path)) for path in broken] == [1, 1]
    assert (result["steps"], result["images"]) == (15, 8)
    assert [line["images"] for line in history(out)] == [9, 9, 8, 8]
    broken[1].unlink()
    assert train_tiny(data, out, epochs=3)["resumed_from"] == 15


def test_an_image_lost_after_the_best_score_is_left_out_of_the_result(tmp_path, monkeypatch):
    data = class_folders(tmp_path / "data")
    train_tiny(data, tmp_path / "first", epochs=3)
    on_call(monkeypatch, Stepper, "step", {1: (data / "val/red/0.png").unlink})
    result = transom.train(data, tmp_path / "run", model=tmp_path / "first", image_size=32, lr=1, epochs=1)
    assert history(tmp_path / "run")[-1]["top1"] < result["top1"] == transom.evaluate(tmp_path / "run", data)["top1"]
    assert result["images"] == 8 == sum(row["images"] for row in result["per_class"].values())


def test_too_many_lost_files_stop_the_run_until_they_are_back(tmp_path, monkeypatch):
    data, out = class_folders(tmp_path / "data"), tmp_path / "run"
    shutil.copytree(data, tmp_path / "backup")

    def lose():
        for index in range(4):
            (data / f"train/red/{index}.png").unlink()

    with monkeypatch.context() as patch, pytest.raises(transom.InputError, match="Too many images"):
        on_call(patch, Stepper, "step", {6: lose})
        train_tiny(data, out, epochs=3)
    with pytest.raises(transom.InputError, match=r"red/0\.png is missing or unreadable, as are 3 more"):
        train_tiny(data, out, epochs=3)
    assert train_tiny(tmp_path / "backup", out, epochs=3)["resumed_from"] == 5


def test_removing_an_image_leaves_a_run_resumable_with_its_length_and_its_validation_set(tmp_path, monkeypatch, capsys):
    data, out = class_folders(tmp_path / "data", [("", 7)]), tmp_path / "run"
    interrupt(monkeypatch, 2, data, out, epochs=2, batch_size=17)
    seen = read_json(out / "last/config.json")["seen"]
    trained = list(RunFolder(out).read_inputs())
    for name in trained[:2]:
        (data / name).unlink()
    result = train_tiny(data, out, epochs=2, batch_size=17)
    assert (result["resumed_from"], result["steps"], result["images"]) == (2, 4, 3)
    assert read_json(out / "model/config.json")["seen"] == seen
    assert f"goes on without {trained[0]}" in capsys.readouterr().err


def test_a_run_remembers_where_the_labels_are(tmp_path, monkeypatch):
    data = class_folders(tmp_path / "data/pictures", [("", 5)]).parent
    rows = [f"{path.relative_to(data)},{path.parent.name},{n % 2}" for n, path in enumerate(data.rglob("*.png"))]
    write(data / "labels.csv", "\n".join(["file,colour,parity", *rows]))
    interrupt(monkeypatch, 1, data, tmp_path / "run", column="colour", bands=0)
    result = train_tiny(data, tmp_path / "run")
    config = read_json(tmp_path / "run/model/config.json")
    assert result["resumed_from"] == 1 and config["label_names"] == ["blue", "green", "red"]
    assert (config["data_flags"], config["preprocessing"]["bands"]) == ({"column": "colour"}, [0])
    with pytest.raises(transom.InputError, match="another run"):
        train_tiny(data, tmp_path / "run", column="parity")
