import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import transom
from tests.helpers import class_folders, noise, save, snapshot, write
from transom.data import scan
from transom.data.loading import load_for_scoring, load_for_training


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
    scored, split = load_for_scoring(tmp_path, "classify", None, data.held_out)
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
    monkeypatch.setattr(scan, "DECODE_UP_TO", limit)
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
    assert result["classes"] == ["blue", "green", "red"] and "Total" in result["problems"][0]["file"]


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
