import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageFilter

import transom
from tests.data.drawing import Drawing
from tests.helpers import coco_set, mask_folders, noise, save, scene, write
from transom.data.labels.masks import read_mask
from transom.data.loading import load_for_scoring, load_for_training
from transom.data.media.mask_files import inspect_mask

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


def black_and_white(root):
    return mask_folders(root, encode=lambda mask: (mask > 0).astype(np.uint8) * 255, classes=None)


def with_strays(value, count):
    mask = (TRUTH > 0).astype(np.uint8) * 255
    mask.flat[np.flatnonzero(mask == (255 if value > 127 else 0))[:count]] = value
    return mask


@pytest.mark.parametrize(
    "odd", [with_strays(1, 1), with_strays(254, 9), with_strays(7, 200), (TRUTH > 0).astype(np.uint8)]
)
def test_odd_masks_in_a_black_and_white_set_are_named_and_lose_no_foreground(odd, tmp_path):
    save(black_and_white(tmp_path) / "masks/train/0.png", odd)
    data, mask = first_mask(tmp_path)
    assert data.classes == ["background", "foreground"] and np.array_equal(mask, TRUTH > 0)
    assert [problem.file for problem in data.problems] == [str(tmp_path / "masks/train/0.png")]


def test_255_that_could_be_foreground_or_void_is_refused(tmp_path):
    save(black_and_white(tmp_path) / "masks/train/0.png", np.array([0, 1, 255], np.uint8)[TRUTH])
    with pytest.raises(transom.InputError, match=r"0\.png: holds 1.*foreground or ignored"):
        transom.check(tmp_path)


def test_one_class_with_a_void_border_keeps_its_void(tmp_path):
    data, mask = first_mask(mask_folders(tmp_path, encode=lambda m: np.array([0, 1, 255], np.uint8)[m], classes=None))
    assert data.classes == ["0", "1"] and np.array_equal(mask, np.array([0, 1, 255])[TRUTH])


def test_smoothed_black_and_white_is_two_classes(tmp_path):
    mask_folders(tmp_path, encode=lambda mask: smooth((mask > 0).astype(np.uint8) * 255), classes=None)
    data, mask = first_mask(tmp_path)
    assert len(data.classes) == 2 and np.mean(mask != (TRUTH > 0)) < 0.005


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 128, 255), PALETTE])
def test_jpeg_masks_of_several_classes_are_refused(values, tmp_path):
    Drawing(tmp_path).images("images/{name}.jpg").masks("masks/{name}.jpg", values, quality=90)
    with pytest.raises(transom.InputError, match=r"masks.p\d+\.jpg: is a JPEG"):
        transom.check(tmp_path)


@pytest.mark.parametrize("values, classes", [((0, 128, 255), "a\nb\nc"), ((0, 30_000, 65_535), None)])
def test_greys_far_apart_are_classes_in_order(values, classes, tmp_path):
    codes = np.array(values, np.min_scalar_type(values[-1]))
    data, mask = first_mask(mask_folders(tmp_path, encode=lambda m: codes[m], classes=classes))
    assert np.array_equal(mask, TRUTH) and data.classes == (classes.split() if classes else list(map(str, values)))


@pytest.mark.parametrize("encode", [np.array, with_palette, lambda m: PALETTE[m], lambda m: m.astype(np.float32)])
def test_tiff_masks(encode, tmp_path):
    mask_folders(tmp_path, classes=None)
    for path in list((tmp_path / "masks").rglob("*.png")):
        save(path.with_suffix(".tif"), encode(np.asarray(Image.open(path))))
        path.unlink()
    assert np.array_equal(first_mask(tmp_path)[1], TRUTH)


def test_a_listed_class_with_no_scored_pixel_is_said(tmp_path):
    mask_folders(tmp_path, classes="ground\nred\ngreen\nviolet")
    for data in (load_for_training(tmp_path), load_for_scoring(tmp_path, "masks", None, [])[0]):
        assert [problem.cause for problem in data.problems] == [
            "the val split has no scored pixel of the classes violet"
        ]


def test_masks_that_count_objects_are_not_taken_for_classes(tmp_path):
    for index in range(6):
        mask = np.zeros((40, 48), np.uint8)
        for number in range(1 + index % 3):
            mask[5:20, 12 * number : 12 * number + 9] = number + 1
        save(tmp_path / f"images/{index}.png", noise(seed=index))
        save(tmp_path / f"masks/{index}.png", mask)
    with pytest.raises(transom.InputError, match="--task instances or --task segment"):
        transom.check(tmp_path)
    assert sum(split["objects"] for split in transom.check(tmp_path, task="instances")["splits"].values()) == 12
    assert transom.check(tmp_path, task="segment")["classes"] == ["0", "1", "2", "3"]


def test_outlines_serve_as_masks(tmp_path):
    data = load_for_training(coco_set(tmp_path), "masks")
    sample, truth = data.splits["train"][0], scene([5, 0])[1]
    assert data.classes == ["background", "red", "green"] and dict(sample.pixels) == dict(
        enumerate(np.bincount(truth.ravel()))
    )
    assert np.array_equal(read_mask(sample, data.mask_codes, data.colour_masks), truth)


def test_a_large_colour_mask_is_never_held_as_numbers(tmp_path):
    mask = Image.fromarray(PALETTE[TRUTH]).resize((2000, 4000), Image.NEAREST)
    path = save(tmp_path / "a.png", mask, compress_level=1)
    tracemalloc.start()
    contents = inspect_mask(str(path), find_solid=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert contents.colours == {int.from_bytes(colour): count for count, colour in mask.getcolors()}
    assert peak < 2 * 2000 * 4000


def test_palettes_numbered_anew_in_each_file_go_by_colour(tmp_path):
    mask_folders(tmp_path, encode=lambda mask: Image.fromarray(PALETTE[mask]).quantize(3), classes=None)
    save(tmp_path / "masks/train/1.png", Image.fromarray(PALETTE[TRUTH * 0 + 1]).quantize(1))
    data, mask = first_mask(tmp_path)
    assert np.array_equal(mask, TRUTH) and dict(data.splits["train"][1].pixels) == {1: TRUTH.size}
