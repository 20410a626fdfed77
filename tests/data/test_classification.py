import csv
import io
import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import transom
from tests.data.drawing import FLAT, Drawing, json_lines
from tests.data.layouts import LAYOUTS
from tests.helpers import class_folders, noise, save, snapshot, write
from transom.data import loading
from transom.data.loading import load_for_scoring, load_for_training
from transom.data.splits.memory import Memory
from transom.data.tables.tags import tags_of


def counts(result):
    return {name: split["images"] for name, split in result["splits"].items()}


def labelled(data):
    return {name: [(s.file, data.classes[s.label]) for s in samples] for name, samples in data.splits.items()}


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Train", "VALID", "Test"), ("TRAIN", "Validation", "test")]
)
def test_split_names(names, tmp_path):
    class_folders(tmp_path, zip(names, (3, 2, 1), strict=True))
    before = snapshot(tmp_path)
    result = transom.check(tmp_path)
    assert (result["task"], result["classes"], result["problems"]) == ("classify", ["blue", "green", "red"], [])
    assert counts(result) == {"train": 9, "val": 6, "test": 3}
    assert snapshot(tmp_path) == before


def test_a_class_may_be_called_train(tmp_path):
    assert transom.check(class_folders(tmp_path, [("", 3)], ["bus", "train", "car"]))["classes"] == [
        "bus",
        "car",
        "train",
    ]


def test_unlabelled_splits_are_not_taken_for_classes(tmp_path):
    with pytest.raises(transom.InputError, match="no labelled images"):
        transom.check(class_folders(tmp_path, [("", 3)], ["train", "test"]))


def test_a_missing_validation_split_is_stratified_stable_and_said(tmp_path, capsys):
    class_folders(tmp_path, [("", 10)])
    first, again, other = (labelled(load_for_training(tmp_path, seed=seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert [name for _, name in first["val"]] == ["blue", "blue", "green", "green", "red", "red"]
    assert "set aside 6 images" in capsys.readouterr().err


def test_copies_never_straddle_a_made_split_and_eval_finds_that_split_again(tmp_path):
    for path in list(class_folders(tmp_path, [("", 10)]).rglob("*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    data = load_for_training(tmp_path)
    assert data.problems == []
    scored, split = load_for_scoring(tmp_path, "classes", None, [Memory(**data.seen)])
    assert labelled(scored)[split] == labelled(data)["val"]


def test_an_image_shared_by_train_and_val_is_listed(tmp_path):
    class_folders(tmp_path)
    save(tmp_path / "val/red/twin.bmp", noise(seed=77))
    save(tmp_path / "train/red/twin.png", noise(seed=77))
    (problem,) = transom.check(tmp_path)["problems"]
    assert problem["file"].endswith("twin.bmp") and "twin.png" in problem["cause"]


def test_val_classes_match_by_name_and_unknown_ones_are_named(tmp_path):
    class_folders(tmp_path)
    for path in (tmp_path / "val/blue").iterdir():
        path.unlink()
    data = load_for_training(tmp_path)
    assert all(name in file for file, name in labelled(data)["val"]) and len(data.classes) == 3
    save(tmp_path / "val/pink/0.png", noise())
    with pytest.raises(transom.InputError, match="pink"):
        transom.check(tmp_path)


def test_litter_is_not_data(tmp_path):
    class_folders(tmp_path)
    for name in (".DS_Store", "train/red/._0.png", "train/red/Thumbs.db"):
        write(tmp_path / name, "x")
    for name in ("train/.ipynb_checkpoints/a.png", "train/red/.ipynb_checkpoints/a.png", "__MACOSX/train/a.png"):
        save(tmp_path / name, noise())
    result = transom.check(tmp_path)
    assert (counts(result), len(result["classes"]), result["problems"]) == ({"train": 18, "val": 9}, 3, [])


@pytest.mark.parametrize("limit", [0, 5000])
def test_broken_images_are_found_even_by_the_quick_scan(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "DECODE_UP_TO", limit)
    path = save(class_folders(tmp_path) / "train/red/cut.jpg", noise(99, 99))
    path.write_bytes(path.read_bytes()[:1500])
    write(tmp_path / "train/red/empty.png", "")
    data = load_for_training(tmp_path)
    assert [problem.file.rpartition("red")[2][1:] for problem in data.problems] == ["cut.jpg", "empty.png"]
    assert len(data.splits["train"]) == 18


def csv_rows(root):
    return [
        (path.relative_to(root).as_posix(), path.parent.name, path.parts[-3]) for path in sorted(root.rglob("*.png"))
    ]


@pytest.mark.parametrize(
    "header, row, ending",
    [
        ("file,label,split", "{},{},{}", "\n"),
        ("\ufeffFile Name;LABEL;Split", "{};{};{}", "\r\n"),
        ("Labels for the spring set\n\nimage\tclass\tsplit\t", '"{}"\t {} \t{}\t', "\n\t\t\t\n"),
        ("sep=;\npath;label;split", "C:\\Users\\me\\{};{};{}", "\r\n\r\n"),
    ],
)
def test_a_csv_as_spreadsheets_save_it(header, row, ending, tmp_path):
    expected = labelled(load_for_training(class_folders(tmp_path)))
    rows = [row.format(file.replace("/", "\\") if ";" in row else file, *rest) for file, *rest in csv_rows(tmp_path)]
    (tmp_path / "labels.csv").write_bytes(ending.join([header, *rows, ""]).encode())
    for given in (tmp_path, tmp_path / "labels.csv"):
        data = load_for_training(given)
        assert (data.format, labelled(data), data.problems) == ("CSV", expected, [])


@pytest.mark.parametrize(
    "text, cause",
    [
        (b"file,label\n0.png,red", "could be"),
        (b"file,label\ntrain/red/0.png,red\ntrain/red/0.png,blue", "line 3.*both"),
        (b"train/red/0.png,red", "header"),
        (b"file,label\ntrain/red/0.png,caf\xe9", "UTF-8"),
        (b"file,label,split\ntrain/red/0.png,red,later", "line 2.*later"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(text, cause, tmp_path):
    (class_folders(tmp_path) / "labels.csv").write_bytes(text)
    with pytest.raises(transom.InputError, match=cause):
        transom.check(tmp_path / "labels.csv")


def test_a_total_row_is_not_a_class(tmp_path):
    rows = [",".join(row[:2]) for row in csv_rows(class_folders(tmp_path))]
    result = transom.check(write(tmp_path / "labels.csv", "\n".join(["file,label", *rows, "Total,27"])))
    assert result["classes"] == ["blue", "green", "red"] and "Total" in result["problems"][-1]["file"]


def test_parquet_in_the_hugging_face_layout(tmp_path):
    folders, names = load_for_training(class_folders(tmp_path / "folders")), ["red", "blue", "green"]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}})}
    (root := tmp_path / "hub" / "data").mkdir(parents=True)
    for file, split in (("train", "train"), ("validation", "val"), ("test", "val")):
        rows = labelled(folders)[split]
        images = [{"bytes": (tmp_path / path).read_bytes(), "path": None} for path, _ in rows]
        table = pa.table({"image": images, "label": [-1 if file == "test" else names.index(name) for _, name in rows]})
        pq.write_table(
            table.replace_schema_metadata(metadata), root / f"{file}-00000-of-00001.parquet", row_group_size=4
        )
    before, data = snapshot(root), load_for_training(root.parent)
    assert (data.classes, set(data.splits), snapshot(root)) == (names, {"train", "val"}, before)
    for ours, theirs in zip(data.splits["train"], folders.splits["train"], strict=True):
        assert torch.equal(ours.image(), theirs.image()) and names[ours.label] == folders.classes[theirs.label]


def shard(path, labels, names=None, seed=0, **columns):
    images = [
        {"bytes": save(path.with_name(".image.png"), noise(seed=[seed, row])).read_bytes()}
        for row in range(len(labels))
    ]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}} if names else {}}})}
    pq.write_table(
        pa.table({"image": images, **(columns or {"label": labels})}).replace_schema_metadata(metadata), path
    )
    return path


def test_parquet_configs_are_asked_for_and_shards_match_classes_by_name(tmp_path):
    shard(tmp_path / "full/train-00000.parquet", [0, 0, 1], ["cat", "dog"])
    shard(tmp_path / "full/train-00001.parquet", [0, 0, 1], ["owl", "cat"], seed=1)
    shard(tmp_path / "mini/train-00000.parquet", [0, 1], ["cat", "dog"])
    with pytest.raises(transom.InputError, match=r"--labels full .*--labels mini"):
        transom.check(tmp_path)
    data, _ = load_for_scoring(tmp_path, "classes", None, [], labels="full")
    assert [name for _, name in labelled(data)["train"]] == ["cat", "cat", "dog", "owl", "owl", "cat"]


def test_parquet_with_several_label_columns(tmp_path):
    shard(tmp_path / "train.parquet", range(4), kind=["a", "b"] * 2, seen=[["x", "y"], ["x"], [], ["y"]])
    with pytest.raises(transom.InputError, match=r"kind, seen.*--column"):
        transom.check(tmp_path)
    assert [transom.check(tmp_path, column=name)["task"] for name in ("kind", "seen")] == ["classify", "tag"]


def test_the_parquet_cache_is_rebuilt_and_keeps_no_old_copy(tmp_path):
    def first_image():
        sample = load_for_scoring(tmp_path, "classes", None, [])[0].splits["train"][0]
        return Path(sample.file), sample.image().permute(1, 2, 0).numpy()

    shard(tmp_path / "train.parquet", [0, 1])
    old, _ = first_image()
    shard(tmp_path / "train.parquet", [0, 1], seed=1)
    cached, pixels = first_image()
    assert not old.exists() and (pixels == noise(seed=[1, 0])).all()
    cached.write_bytes(cached.read_bytes()[:99])
    assert (first_image()[1] == pixels).all()


@pytest.mark.parametrize(
    "cells, tags",
    [
        (["golden retriever", "labrador retriever", "pug"], False),
        (["hot dog", "dog", "red apple", "green apple"], False),
        (["tench, Tinca tinca", "goldfish, Carassius auratus"], False),
        (["scab", "rust", "scab rust", "healthy"], True),
        (["haze primary", "clear primary", "clear primary water", "cloudy", "haze primary water", "clear water"], True),
        (["3 17", "4", "9 1 2"], True),
        (["Mass|Nodule", "Mass", "No Instance"], True),
    ],
)
def test_cells_that_join_labels_are_told_from_labels_of_several_words(cells, tags):
    assert (tags_of(cells, expected=False) is not None) == tags


def test_labels_that_differ_in_case_or_kind_of_space_are_one_class(tmp_path):
    spellings = {"blue": ["sky blue", "Sky Blue", "sky blue"], "green": ["a b", "a\u00a0b", "a b"], "red": ["red"] * 3}
    rows = [f"{file},{spellings[label][n % 3]}" for n, (file, label, _) in enumerate(csv_rows(class_folders(tmp_path)))]
    result = transom.check(write(tmp_path / "labels.csv", "\n".join(["file,label", *rows])))
    assert sorted(result["classes"]) == ["a b", "red", "sky blue"]
    assert ["read as one class" in problem["cause"] for problem in result["problems"]] == [False, True, True]
    assert "add a `split` column" in result["problems"][0]["cause"]


WITH_LISTS = ("Roboflow masks", "Kaggle's CamVid", "ADE20K", "Pascal VOC with every kind of label")


def dressed(text, delimiter):
    """As a spreadsheet on Windows saves it, with a title, empty rows, and a comma for the decimal point."""
    rows = list(csv.reader(io.StringIO(text), skipinitialspace=True))
    blank, buffer = [""] * len(rows[0]), io.StringIO()
    rows = [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) if delimiter == ";" else cell for cell in row] for row in rows]
    csv.writer(buffer, delimiter=delimiter).writerows([["Spring 2024", *blank[1:]], blank, *rows, blank])
    return buffer.getvalue()


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, layout in LAYOUTS.items()
        if not layout.refusal and (layout.task != "segment" or name in WITH_LISTS)
    ],
)
def test_every_text_format_as_windows_saves_it(name, tmp_path):
    layout = LAYOUTS[name]
    drawing = layout.drawn(tmp_path)
    for path in tmp_path.rglob("*"):
        if path.suffix in (".csv", ".txt", ".json", ".jsonl", ".xml", ".yaml", ".names"):
            text = dressed(path.read_text(), ";\t"[len(name) % 2]) if path.suffix == ".csv" else path.read_text()
            path.write_text("\ufeff" + text.replace("\r\n", "\n") + "\n", encoding="utf-8", newline="\r\n")
    drawing.check(load_for_training(tmp_path), layout.task, layout.names, layout.splits)


def test_a_table_in_another_encoding_is_named_and_not_passed_over(tmp_path):
    rows = [",".join(row[:2]) for row in csv_rows(class_folders(tmp_path))]
    (tmp_path / "labels.csv").write_text("\n".join(["photo,kind", *rows]), encoding="utf-16")
    with pytest.raises(transom.InputError, match=r"labels\.csv: is not UTF-8"):
        transom.check(tmp_path)


@pytest.mark.parametrize("cell", ["", "NaN", "#N/A", "#DIV/0!"])
def test_a_spreadsheets_missing_value_is_not_a_class(cell, tmp_path):
    drawing = Drawing(tmp_path, FLAT).images("{name}.jpg")
    drawing.table("a.csv", "photo,grade", lambda each: [[each.name, each.number % 2.0 if each.number else cell]])
    result = transom.check(tmp_path)
    assert result["classes"] == ["0", "1"] and [p["cause"] for p in result["problems"]] == [
        "line 2 lacks a label; not used"
    ]


def test_the_first_json_line_may_lack_its_label(tmp_path):
    Drawing(tmp_path, FLAT).images("{name}.jpg").indexes(
        "a.jsonl", json_lines(lambda p: {"label": p.label} if p.number else {})
    )
    assert sum(counts(transom.check(tmp_path)).values()) == 9
