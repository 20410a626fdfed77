import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

import transom
from tests.helpers import mask_folders, save, scene, write
from transom.data.loading import load_for_training
from transom.data.masks import read_mask

PALETTE = np.array([[0, 0, 0], [0, 90, 200], [250, 0, 10]], np.uint8)
TRUTH = scene([0, 0])[1]


def first_mask(root):
    data = load_for_training(root)
    return data, read_mask(data.splits["train"][0], data.mask_codes, data.colour_masks)


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([255, 9, 9, 0, 0, 0, 7, 200, 7] + [1] * 759)
    return image


@pytest.mark.parametrize("classes", ["ground\nred\ngreen", None])
@pytest.mark.parametrize(
    "encode", [np.array, with_palette, lambda m: np.dstack([m] * 3), lambda m: m.astype(np.uint16)]
)
def test_forms_of_ids_and_255_is_ignored(encode, classes, tmp_path):
    def with_void(mask):
        return np.concatenate([np.full_like(mask[:1], 255), mask[1:]])

    data, mask = first_mask(mask_folders(tmp_path, encode=lambda m: encode(with_void(m)), classes=classes))
    assert np.array_equal(mask, with_void(TRUTH)) and len(data.classes) == 3


@pytest.mark.parametrize("encode", [lambda m: (m > 0).astype(np.uint8) * 255, lambda m: m > 0])
def test_0_and_255_alone_are_two_classes(encode, tmp_path):
    data, mask = first_mask(mask_folders(tmp_path, encode=encode, classes=None))
    assert np.array_equal(mask, TRUTH > 0) and data.classes == ["background", "foreground"]


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_colours_with_and_without_a_labelmap(mode, tmp_path):
    mask_folders(tmp_path, encode=lambda m: Image.fromarray(PALETTE[m]).convert(mode), classes=None)
    save(tmp_path / "masks/train/1.png", PALETTE[TRUTH * 0])  # all black, so its channels are equal
    data, mask = first_mask(tmp_path)
    assert np.array_equal(mask, TRUTH) and data.classes == ["#000000", "#005ac8", "#fa000a"]
    write(
        tmp_path / "labelmap.txt", "# label:color_rgb:parts:actions\nb:250,0,10::\nbackground:0,0,0::\na:0,90,200::\n"
    )
    data, mask = first_mask(tmp_path)
    assert np.array_equal(mask, np.array([1, 2, 0])[TRUTH]) and data.classes == ["b", "background", "a"]


def smooth(pixels):
    return Image.fromarray(pixels).filter(ImageFilter.BoxBlur(1))


@pytest.mark.parametrize(
    "spoil, classes, cause",
    [
        (lambda path: save(path, TRUTH * 7), "a\nb\nc", r"0\.png.*holds 7"),
        (lambda path: save(path, TRUTH, format="JPEG"), None, r"0\.png.*JPEG"),
        (lambda path: save(path, smooth((TRUTH > 0).astype(np.uint8) * 255)), None, r"0\.png.*anti-aliased: \d+"),
        (lambda path: save(path, smooth(PALETTE[TRUTH])), None, r"0\.png.*anti-aliased: #"),
        (lambda path: save(path, TRUTH[:30]), None, r"0\.png.*80x30.*80x64"),
        (lambda path: path.unlink(), None, r"0\.png.*no mask"),
        (lambda path: save(path.with_stem("lone"), TRUTH), None, r"lone\.png.*no image"),
    ],
)
def test_bad_masks_are_errors_with_the_file_and_value(spoil, classes, cause, tmp_path):
    spoil(mask_folders(tmp_path, classes=classes) / "masks/train/0.png")
    with pytest.raises(transom.InputError, match=cause):
        transom.check(tmp_path)


@pytest.mark.parametrize("name", ["masks", "labels", "Annotations"])
def test_either_nesting_order_and_pixel_shares(name, tmp_path):
    expected = transom.check(mask_folders(tmp_path / "a"))
    for split in ("train", "val"):
        shutil.copytree(tmp_path / "a/images" / split, tmp_path / "b" / split / "images")
        shutil.copytree(tmp_path / "a/masks" / split, tmp_path / "b" / split / name)
    shutil.copy(tmp_path / "a/classes.txt", tmp_path / "b")
    assert transom.check(tmp_path / "b") | {"read": None} == expected | {"read": None}
    red = np.mean([scene([1, index])[1] == 1 for index in range(3)])
    assert expected["splits"]["val"]["pixel_share"]["red"] == pytest.approx(red)


def test_ade20k_alone_loses_its_zero(tmp_path):
    values = np.array([0, 1, 150], np.uint8)
    mask_folders(tmp_path, [("training", 2), ("validation", 1)], lambda m: values[m], classes=None)
    (tmp_path / "masks").rename(tmp_path / "annotations")
    assert np.array_equal(first_mask(tmp_path)[1], values[TRUTH])
    write(
        tmp_path / "objectInfo150.txt",
        "Idx\tRatio\tTrain\tVal\tName\n" + "".join(f"{i}\t0\t0\t0\tc {i}\n" for i in range(1, 151)),
    )
    data, mask = first_mask(tmp_path)
    assert np.array_equal(mask, np.array([255, 0, 149])[TRUTH]) and data.classes[149] == "c 150"


@pytest.mark.parametrize("mask_is_upright", [True, False])
def test_a_mask_stays_on_a_rotated_image(mask_is_upright, tmp_path):
    mask_folders(tmp_path)
    save(tmp_path / "images/train/0.png", np.rot90(scene([0, 0])[0]), orientation=6)
    save(tmp_path / "masks/train/0.png", TRUTH if mask_is_upright else np.rot90(TRUTH))
    data, mask = first_mask(tmp_path)
    assert np.array_equal(mask, TRUTH) and np.array_equal(data.splits["train"][0].image()[0] == 220, TRUTH == 1)
