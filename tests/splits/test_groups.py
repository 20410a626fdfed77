"""What belongs together stays on one side."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import transom
from tests.data.drawing import smooth_photo
from tests.helpers import save, write
from tests.splits.rounds import next_round, number_of, photo, rewrite, scored, sides
from transom.cli import main
from transom.data.loading import load_for_training


def patients(root, template, first=0, count=10):
    """Each has four photos, so a photo's patient is its number over four."""
    for number in range(4 * first, 4 * (first + count)):
        save(root / template.format(label="ab"[number // 4 % 2], who=number // 4, n=number), photo(number))
    return root


def patients_by_side(data):
    return [{number // 4 for number in side} for side in sides(data)]


@pytest.mark.parametrize(
    "template, group",
    [
        ("{label}/P{who}/{n}.jpg", None),
        ("patient_{who}/{label}/{n}.jpg", None),
        ("{label}/subject{who}_view{n}.jpg", None),
        ("{label}/{n}-x{who}.jpg", r"-x(\d+)"),
    ],
)
def test_a_patient_stays_on_one_side_as_the_data_grows(template, group, tmp_path):
    train, val = patients_by_side(first := load_for_training(patients(tmp_path, template), group=group))
    assert (len(train), len(val), train & val) == (8, 2, set())
    assert len({sample.group for sample in first.splits["val"]}) == 2
    later = next_round(patients(tmp_path, template, 10), first, earlier_group=group)
    later_train, later_val = patients_by_side(later)
    assert val < later_val and len(later_val) == 4 and not later_val & later_train


def test_a_new_photo_takes_the_side_of_its_patient(tmp_path):
    files = sorted(patients(tmp_path / "data", "{label}/P{who}/{n}.jpg").rglob("*.jpg"))
    late = {file: file.read_bytes() for file in files if int(file.stem) % 4 == 0}
    for file in late:
        file.unlink()
    first = load_for_training(tmp_path / "data")
    for file, content in late.items():
        file.write_bytes(content)
    assert patients_by_side(next_round(tmp_path / "data", first)) == patients_by_side(first)
    assert {number_of(each.file) // 4 for each in scored(tmp_path / "data", first)} == patients_by_side(first)[1]


def test_a_tables_column_groups_several_data_sets_on_the_command_line(tmp_path, capsys):
    for name, part in (("one", range(0, 40, 2)), ("two", range(1, 40, 2))):
        rows = [f"{save(tmp_path / name / f'{n}.jpg', photo(n)).name},{'ab'[n // 4 % 2]},w{n // 4}\n" for n in part]
        write(tmp_path / name / "labels.csv", "file,label,who\n" + "".join(rows))
    both = [str(tmp_path / "one"), str(tmp_path / "two")]
    train, val = patients_by_side(load_for_training(both, group="who"))
    assert (len(val), train & val) == (2, set())
    main(["check", *both, "--group", "who", "--json"])
    assert [split["images"] for split in json.loads(capsys.readouterr().out)["splits"].values()] == [32, 8]


def test_a_pattern_may_be_found_in_the_name_of_each_data_set(tmp_path):
    for number in range(40):
        save(tmp_path / f"w{number // 8}" / "ab"[number % 2] / f"{number}.jpg", photo(number))
    _, val = sides(load_for_training(sorted(tmp_path.iterdir()), group=r"/w(\d)/"))
    assert len(val) == 8 and len({number // 8 for number in val}) == 1


def test_a_class_of_one_patient_trains_and_is_said_to_be_unscored(tmp_path):
    patients(patients(tmp_path, "{label}/P{who}/{n}.jpg"), "rare/P{who}/{n}.jpg", 10, 1)
    found = transom.check(tmp_path)
    assert found["splits"]["train"]["per_class"]["rare"] == 4
    assert "says nothing of the classes rare" in found["problems"][0]["cause"]


def test_a_named_group_that_a_given_split_shares_is_not_scored(tmp_path):
    patients(tmp_path / "train", "{label}/{n}-x{who}.jpg", 0, 6)
    patients(tmp_path / "val", "{label}/{n}-x{who}.jpg", 6, 4)
    save(tmp_path / "val/a/99-x0.jpg", photo(99))
    data = load_for_training(tmp_path, group=r"-x(\d+)")
    assert data.left_out == {"trained": 1} and sides(data)[1] == set(range(24, 40))
    assert scored(tmp_path, data, earlier_group=r"-x(\d+)") == data.splits["val"]


@pytest.mark.parametrize(
    "group, cause", [("ward", "no table's column"), ("(", "regular expression"), ("^(.)/", "too few groups")]
)
def test_a_group_that_cannot_split_the_data_is_refused(group, cause, tmp_path):
    with pytest.raises(transom.InputError, match=cause):
        transom.check(patients(tmp_path, "{label}/{n}.jpg", count=4), group=group)


def pan(root, template, video, frames=20):
    scene = smooth_photo(video, (160, 48))
    for frame in range(frames):
        save(root / template.format(video=video, frame=frame), scene.crop((2 * frame, 0, 2 * frame + 64, 48)))


@pytest.mark.parametrize("name", ["walk{video}_frame{frame:03}.png", "{video}x{frame}.png"])
def test_a_videos_frames_stay_on_one_side(name, tmp_path):
    for video in range(8):
        pan(tmp_path / "ab"[video % 2], name, video)
    splits = load_for_training(tmp_path).splits
    train, val = ({Path(each.file).stem.removeprefix("walk")[0] for each in splits[side]} for side in splits)
    assert (len(val), train & val) == (2, set())


def test_a_class_that_is_one_video_is_cut_by_time(tmp_path):
    for video in range(2):
        pan(tmp_path / "ab"[video], "frame{frame}.png", video)
    assert sorted(sample.frame for sample in load_for_training(tmp_path).splits["val"]) == sorted([16, 17, 18, 19] * 2)


def fixed_camera(path, number, with_object):
    generator = np.random.default_rng(number)
    pixels = np.asarray(smooth_photo(0, (160, 120))) + generator.normal(0, 2, (120, 160, 3))
    if with_object:
        y, x = generator.integers(10, 100, 2)
        pixels[y : y + 6, x : x + 6] = 255
    save(path, Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), quality=92)


def test_a_fixed_cameras_frames_that_differ_by_a_small_object_are_not_copies(tmp_path):
    for number in range(70):
        split, label = "train" if number < 39 else "val", number % 2
        fixed_camera(tmp_path / split / ("empty", "bolt")[label] / f"{number * 37 % 101}.jpg", number, label)
    found = transom.check(tmp_path)
    assert found["splits"]["val"]["images"] == 31
    (problem,) = found["problems"]
    assert "empty" in problem["file"] and "14 more images" in problem["cause"]


def fixed_camera_set(root, numbers, first_name=0):
    for name, number in enumerate(numbers, first_name):
        fixed_camera(root / ("empty", "bolt")[number % 2] / f"{name * 37 % 101}.jpg", number, number % 2)
    return root


def names(samples):
    return {Path(sample.file).name.partition(".")[0] for sample in samples}


def test_a_fixed_cameras_frames_are_known_when_saved_again_in_place_and_new_ones_of_the_same_names_are_not(tmp_path):
    first = load_for_training(data := fixed_camera_set(tmp_path / "monday", range(40)))
    assert len(scored(fixed_camera_set(tmp_path / "tuesday", range(60, 80)), first)) == 20
    for file in list(data.glob("*/*")):
        rewrite(file, quality=80)
    val = names(next_round(fixed_camera_set(data, range(40, 60), 40), first, seed=1).splits["val"])
    assert val >= names(first.splits["val"]) and not val & names(first.splits["train"])


def test_frames_that_differ_by_a_passer_by_are_known_when_saved_again_under_other_names(tmp_path):
    for number in range(40):
        scene = smooth_photo(0)
        scene.paste(smooth_photo(number + 1, (14, 30)), (number * 37 % 140, number * 53 % 90))
        save(tmp_path / "ab"[number % 2] / f"{number}.x.jpg", scene, quality=92)
    first = load_for_training(tmp_path)
    for file in list(tmp_path.glob("*/*")):
        rewrite(file, name=file.name.replace(".x", ".y"), quality=70)
    val = names(next_round(tmp_path, first, seed=1).splits["val"])
    assert val and val <= names(first.splits["val"])
