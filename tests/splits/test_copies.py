from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import transom
from tests.data.drawing import smooth_photo
from tests.helpers import noise, save
from transom.data.dataset import Sample
from transom.data.loading import load_for_training
from transom.data.media.bare import as_bare
from transom.data.media.scan import identities_of
from transom.data.splits import validation

CHANGES = {
    "saved again": lambda photo: (photo, {"quality": 40}),
    "smaller": lambda photo: (photo.resize((100, 75)), {}),
    "brighter": lambda photo: (ImageEnhance.Brightness(photo).enhance(1.2), {}),
    "mirrored": lambda photo: (ImageOps.mirror(photo), {}),
    "turned": lambda photo: (photo.transpose(Image.ROTATE_90), {}),
    "other metadata": lambda photo: (photo, {"quality": 90, "comment": "edited"}),
}


def photos(root, count=20, change=None):
    for number in range(count):
        save(root / "ab"[number % 2] / f"{number}-photo.jpg", smooth_photo(number), quality=90)
        if change:
            copy, options = CHANGES[change](smooth_photo(number))
            save(root / "ab"[number % 2] / f"{number}-other.jpg", copy, **options)
    return root


def origins(data):
    return [{Path(sample.file).name.partition("-")[0] for sample in data.splits[split]} for split in ("train", "val")]


@pytest.mark.parametrize("change", CHANGES)
def test_copies_stay_on_one_side_of_a_made_split(change, tmp_path):
    train, val = origins(data := load_for_training(photos(tmp_path, change=change)))
    assert (len(train), len(val), train & val) == (16, 4, set())
    assert load_for_training(tmp_path, thorough=True).seen == data.seen


@pytest.mark.parametrize("change", ["turned", "saved again", "other metadata"])
def test_copies_stay_together_in_sets_too_large_to_compare_all_pairs(change, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "SEARCH_ALL_UP_TO", 0)
    monkeypatch.setattr("transom.data.loading.DECODE_UP_TO", 0)
    train, val = origins(data := load_for_training(photos(tmp_path, change=change)))
    assert not train & val and load_for_training(tmp_path, thorough=True).seen == data.seen


@pytest.mark.parametrize("name", ["{}-x_jpg.rf.{:032x}.jpg", "{}-x_aug{}.jpg"])
def test_augmented_copies_are_known_by_their_names(name, tmp_path):
    for number in range(30):
        save(tmp_path / "ab"[number // 15] / name.format(number // 3, number), noise(seed=number))
    train, val = origins(load_for_training(tmp_path))
    assert (len(train), len(val), train & val) == (8, 2, set())


@pytest.mark.parametrize("change", CHANGES)
def test_check_lists_the_copies_that_a_given_split_shares(change, tmp_path):
    photos(tmp_path / "train")
    copy, options = CHANGES[change](smooth_photo(4))
    save(tmp_path / "val/a/copy.jpg", copy, **options)
    save(tmp_path / "val/b/new.jpg", smooth_photo(99))
    (problem,) = transom.check(tmp_path)["problems"]
    assert problem["file"].endswith("copy.jpg") and "4-photo.jpg" in problem["cause"]


def test_images_that_all_look_alike_are_not_copies(tmp_path):
    """As scans do, or parts on a belt."""
    for number in range(30):
        pixels = 0.92 * np.asarray(smooth_photo(0)) + 0.08 * np.asarray(smooth_photo(number + 1))
        save(
            tmp_path / ("train" if number < 20 else "val") / "ab"[number % 2] / f"{number}.png", pixels.astype(np.uint8)
        )
    assert transom.check(tmp_path)["problems"] == []


def test_one_image_under_two_labels_is_listed(tmp_path):
    save(photos(tmp_path) / "b/again.jpg", smooth_photo(4), quality=90)
    (problem,) = transom.check(tmp_path)["problems"]
    assert "is labelled b, but the same image is labelled a" in problem["cause"]


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("size", [(1, 1), (33, 47), (131, 67), (523, 261)])
def test_a_bare_file_has_the_size_and_the_look_that_pillow_gives(suffix, mode, size, tmp_path):
    photo = smooth_photo(1, size).convert(mode)
    files = [save(tmp_path / f"bare{suffix}", photo), save(tmp_path / f"tagged{suffix}", photo, orientation=1)]
    assert [as_bare(file.read_bytes()) is None for file in files] == [False, True]
    bare, tagged = identities_of(samples := [Sample(str(file)) for file in files])
    assert samples[0].shape == samples[1].shape == size[::-1] and bare["checksum"] == tagged["checksum"]
    assert np.abs(bare["look"].astype(int) - tagged["look"]).max() <= 1
