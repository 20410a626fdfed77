import csv
import json
import re
import shutil

import pytest

import transom
from tests.helpers import (
    COLOURS,
    TINY,
    class_folders,
    coco_set,
    mask_folders,
    needs_any_name,
    noise,
    save,
    scene,
    snapshot,
    train_tiny,
    write,
)
from transom.cli.verbs.evaluate import run as eval_command


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def drop_a_box(document, split):
    del document["annotations"][2]


def test_changed_labels_lead_the_ranking(trained, tmp_path):
    data = class_folders(tmp_path / "data")
    (data / "val/red/0.png").rename(data / "val/blue/was-red.png")
    save(data / "val/green/muddy.png", noise(colour=(90, 90, 170)))
    result = transom.evaluate(trained("classify")[1], data, out=tmp_path / "out")
    images, mistakes = (rows_of(tmp_path / "out" / name) for name in ("images.csv", "label-mistakes.csv"))
    assert sorted(row["image"] for row in images) == sorted(map(str, data.glob("val/*/*")))
    assert sorted(int(row["rank"]) for row in images) == list(range(1, 11))
    assert mistakes == sorted(images, key=lambda row: int(row["rank"]))[:2]
    assert {(row["label"], row["prediction"]) for row in mistakes} == {("blue", "red"), ("green", "blue")}
    assert float(mistakes[0]["doubt"]) > float(mistakes[1]["doubt"])
    assert result["top1"] == 80 and result["confusion"]["counts"] == [[3, 0, 1], [1, 3, 0], [0, 0, 2]]
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert page.count("<img") == 2 and "blue/was-red.png" in page and "Calibration" in page


def test_a_missing_box_and_a_wrong_mask_lead_the_ranking(trained, tmp_path):
    masks = mask_folders(tmp_path / "masks")
    save(masks / "masks/val/1.png", (3 - scene([1, 1])[1]) % 3)
    for task, data in (("detect", coco_set(tmp_path / "boxes", drop_a_box, masks=False)), ("segment", masks)):
        transom.evaluate(trained(task)[1], data, split="train" if task == "detect" else "val", out=tmp_path / task)
        first = rows_of(tmp_path / task / "label-mistakes.csv")[0]
        assert first["image"].endswith("1.png") and re.search("red|green", first["reason"])


def test_a_likely_mistake_names_its_label_file_and_its_entry(trained, tmp_path):
    def swap_a_class(document, split):
        document["annotations"][2]["category_id"] = 2

    data = coco_set(tmp_path / "data", swap_a_class, masks=False)
    transom.evaluate(trained("detect")[1], data, split="train", out=tmp_path / "out")
    first = rows_of(tmp_path / "out/label-mistakes.csv")[0]
    assert first["labelled_in"] == "annotations/instances_train.json" and "annotation 3: " in first["reason"]


@needs_any_name
def test_names_stay_text_in_the_rows_and_the_page(tmp_path, capsys):
    names = ["<b>é 猫", "=1+1", "@a,[red]\x1b[2J"]
    data = class_folders(tmp_path / "data", names=names)
    save(data / "val/=1+1/<i>.png", noise(seed=99, colour=COLOURS["red"]))
    trained = train_tiny(data, tmp_path / "run", epochs=3)
    eval_command(str(tmp_path / "run"), str(data), out=str(tmp_path / "out"))
    assert sorted(trained["per_class"]) == sorted(names)
    assert {row["label"] for row in rows_of(tmp_path / "out/images.csv")} == {names[0], "'=1+1", f"'{names[2]}"}
    for folder in ("run", "out"):
        page = (tmp_path / folder / "report.html").read_text("utf-8")
        assert "&lt;b&gt;é 猫" in page and "&lt;i&gt;.png" in page and "<b>é" not in page and "<i>.png" not in page
    printed = capsys.readouterr().out
    assert "@a,[red]" in printed and "\x1b" not in printed


def test_a_detectors_operating_point_is_printed_and_drawn(trained, tmp_path, capsys):
    data, run = coco_set(tmp_path / "data", drop_a_box, masks=False), trained("detect")[1]
    result = transom.evaluate(run, data, out=tmp_path / "out")
    curve, confusion = result["by_threshold"], result["confusion"]
    assert curve["f1"][curve["threshold"].index(result["threshold"])] == result["f1"]
    assert confusion["labels"][-1] == "(nothing)" and sum(map(sum, confusion["counts"][:-1])) == 5
    assert confusion["counts"][-1][confusion["labels"].index("red")] >= 1
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert f"f1: {result['f1']:.4g} at threshold {result['threshold']}<" in page and "(nothing)" in page
    eval_command(str(run), str(data))
    printed = " ".join(capsys.readouterr().out.split())
    assert "threshold precision recall f1 0.10" in printed and "(nothing)" in printed
    assert f"f1 {result['f1']:.2f}" in printed


def test_out_replaces_only_its_own_files(trained, tmp_path):
    data, run, _ = trained("classify")
    out = tmp_path / "out"
    for split, count in (("val", 9), ("train", 18)):
        transom.evaluate(run, data, split=split, out=out)
        assert len(rows_of(out / "images.csv")) == count
    assert (out / "label-mistakes.csv").read_text("utf-8-sig").startswith("image,label,")
    write(out / "label-mistakes.csv", "my notes")
    for folder in (out, shutil.copytree(run, tmp_path / "run")):
        before = {path: content for path, content in snapshot(folder).items() if path.name[0] != "."}
        with pytest.raises(transom.InputError, match=r"label-mistakes\.csv|other files"):
            transom.evaluate(run, data, out=folder)
        assert before.items() <= snapshot(folder).items()


@pytest.mark.parametrize(
    "foreign",
    ["[]", [{"id": 1, "data": {"image": "a.png"}}], [{"image_id": 1, "category_id": 1, "bbox": [0] * 4, "score": 1}]],
)
def test_results_replace_only_earlier_results(foreign, trained, tmp_path):
    data, run, _ = trained("detect")
    file = tmp_path / "new/results.json"
    for split, images in (("train", 6), ("val", 3)):
        transom.evaluate(run, data, split=split, results=file)
        assert len({each["image_id"] for each in json.loads(file.read_bytes())}) == images
    before = snapshot(write(file, foreign).parent)
    with pytest.raises(transom.InputError, match=r"results\.json"):
        transom.evaluate(run, data, results=file)
    assert snapshot(file.parent) == before


def test_data_is_read_with_trainings_flags_where_they_fit(tmp_path):
    data, flipped = tmp_path / "data", {"blue": "red", "green": "green", "red": "blue"}
    images = sorted(class_folders(data).glob("train/*/*"))
    rows = [f"{path.relative_to(data).as_posix()},{flipped[path.parent.name]},{path.parent.name}" for path in images]
    shutil.rmtree(data / "val")
    write(data / "table.csv", "\n".join(["image,guess,truth", *rows]))
    values = TINY | {"evaluations": 1}
    transom.train(data, run := tmp_path / "run", column="truth", from_scratch=True, image_size=32, epochs=6, set=values)
    assert transom.evaluate(run, data, out=data / "review")["top1"] == 100
    assert transom.evaluate(run, data, column="guess")["top1"] < 50
    assert transom.evaluate(run, class_folders(tmp_path / "folders"))["top1"] == 100
