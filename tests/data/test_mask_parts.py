"""Several masks for an image, and masks that differ by transparency."""

import hashlib

import numpy as np
import pytest
from PIL import Image

from tests.data.advice import causes, follow, offers, read, refusal
from tests.data.drawing import FLAT, NAMES, Drawing
from tests.helpers import noise, save
from transom.data.labels.masks import read_mask
from transom.data.labels.objects import decode_mask
from transom.data.media.images import image_from

CLEAR, BLACK, RED, FAINT_RED = (0, 0, 0, 0), (0, 0, 0, 255), (255, 0, 0, 255), (255, 0, 0, 128)


def parts(root, image, mask, value=255):
    """The mask's path also has the fields `kind`, `k` and `random`."""
    drawing = Drawing(root, FLAT).images(image)
    for each in drawing.pictures:
        for k, kind in enumerate(NAMES):
            random = hashlib.sha1(f"{each.name}{k}".encode()).hexdigest()
            path = mask.format(name=each.name, kind=kind, k=k, random=random)
            save(root / path, (each.mask == k + 1).astype(np.uint8) * value)
    drawing.mask_values = 0, 1, 2
    return drawing


@pytest.mark.parametrize(
    "image, mask",
    [
        ("images/{name}.jpg", "masks/{kind}/{name}.png"),
        ("images/{name}.jpg", "masks/{name}_{kind}.png"),
        ("images/{name}.jpg", "masks/{name}/{kind}.png"),
        ("images/{name}.jpg", "{kind}_masks/{name}.png"),
        ("images/{name}.jpg", "Groundtruths/{kind}/{name}_x{kind}.tif"),
        ("{name}/image.png", "{name}/mask_{kind}.png"),
    ],
)
def test_a_mask_for_each_class(image, mask, tmp_path):
    parts(tmp_path, image, mask).check(data := read(tmp_path), "segment")
    assert data.classes == ["background", *NAMES] and not data.unused


@pytest.mark.parametrize("mask", ["masks/{name}_class_{k}.png", "masks/{k}/{name}.png"])
def test_classes_may_be_numbers(mask, tmp_path):
    parts(tmp_path, "images/{name}.jpg", mask).check(data := read(tmp_path), "segment")
    assert data.classes == ["background", "0", "1"]


@pytest.mark.parametrize(
    "image, mask, names",
    [
        ("{name}/images/{name}.png", "{name}/masks/{random}.png", ["object"] * 2),
        ("images/{name}.jpg", "masks/{name}/{k}.png", ["object"] * 2),
        ("images/{name}.jpg", "masks/{name}_{k}.png", ["object"] * 2),
        ("images/{name}.jpg", "masks/{name}_mask_{k}.png", ["object"] * 2),
        ("images/{name}.jpg", "annotations/{name}_{kind}_{k}.png", NAMES),
    ],
)
def test_a_mask_for_each_object(image, mask, names, tmp_path):
    drawing, data = parts(tmp_path, image, mask, value=1), read(tmp_path)
    assert data.kind == "outlines" and len(list(data.samples())) == 10
    for sample in data.samples():
        truth, objects = drawing.by_content[sample.content()].mask, sorted(sample.objects, key=lambda each: each.box)
        assert [data.classes[each.label] for each in objects] == names
        assert all(np.array_equal(decode_mask(o.outline, truth.shape), truth == k) for k, o in enumerate(objects, 1))
    assert read(tmp_path, "segment").kind == "masks"


@pytest.mark.parametrize("folder", ["", "{label}/"])
def test_a_second_mask_adds_to_the_first(folder, tmp_path):
    drawing = Drawing(tmp_path, {"train": 7, "two": 3}).images(folder + "{name}.png")
    drawing.masks(folder + "{name}_mask.png", (0, 255, 0), ["two"]).masks(
        folder + "{name}_mask_1.png", (0, 0, 255), ["two"]
    )
    drawing.masks(folder + "{name}_mask.png", (0, 255, 255), ["train"])
    for each in drawing.pictures:
        each.split = "train"
    drawing.check(read(tmp_path, "segment" if folder else None), "segment")
    if folder:
        drawing.check(read(tmp_path), "classify")


def test_classes_within_one_another_are_read_when_named(tmp_path):
    drawing = Drawing(tmp_path, FLAT).images("images/{name}.jpg").masks("masks/cup/{name}.png", (0, 255, 0))
    drawing.masks("masks/disc/{name}.png", (0, 255, 255)).mask_values = 0, 1, 2
    drawing.check(data := follow(tmp_path, "If each of those folders is a class", choice=-1), "segment")
    assert data.classes == ["background", "cup", "disc"]


def test_folders_of_masks_of_different_images_may_be_classes_or_batches(tmp_path):
    Drawing(tmp_path, FLAT).images("images/{name}.jpg").masks("masks/{label}/{name}.png", (0, 255, 255))
    found = [follow(tmp_path, "classes, or only batches", choice).classes for choice in (0, 1)]
    assert found == [["background", *NAMES], ["background", "foreground"]]


def test_two_peoples_masks_are_not_two_classes(tmp_path):
    drawing = Drawing(tmp_path, FLAT).images("images/{name}.jpg")
    drawing.masks("masks/amy/{name}.png", (0, 255, 255)).masks("masks/bob/{name}.png", (0, 255, 255))
    assert offers(refusal(tmp_path, "more than one part")) == [{"labels": "masks/amy"}, {"labels": "masks/bob"}]


def test_an_image_with_none_of_its_masks_is_named(tmp_path):
    parts(tmp_path, "images/{name}.jpg", "masks/{kind}/{name}.png")
    for path in ("cat/p00.png", "cat/p01.png", "dog/p01.png"):
        (tmp_path / "masks" / path).unlink()
    assert "p01.jpg: has no mask, as 1 images" in causes(data := read(tmp_path))
    assert len(list(data.samples())) == 9


@pytest.mark.parametrize(
    "colours, listed, names",
    [
        ((CLEAR, BLACK, RED), {}, ["background", "#000000", "#ff0000"]),
        ((CLEAR, BLACK, BLACK), {}, ["background", "foreground", "foreground"]),
        ((CLEAR, RED, FAINT_RED), {}, ["background", "#ff0000", "#ff000080"]),
        (((9, 9, 9, 0), RED, RED), {}, ["#000000", "#ff0000", "#ff0000"]),
        ((CLEAR, BLACK, RED), {"classes.txt": "cat\ndog"}, ["background", *NAMES]),
        ((CLEAR, BLACK, RED), {"labelmap.txt": "dog:255,0,0::\ncat:0,0,0::"}, ["background", *NAMES]),
    ],
)
def test_masks_that_differ_by_transparency(colours, listed, names, tmp_path):
    drawing = Drawing(tmp_path, FLAT).images("images/{name}.jpg").masks("masks/{name}.png", colours)
    for name, text in listed.items():
        drawing.file(name, text)
    data = read(tmp_path)
    for sample in data.samples():
        found = np.array(data.classes)[read_mask(sample, data.mask_codes, data.colour_masks)]
        assert np.array_equal(found, np.array(names)[drawing.by_content[sample.content()].mask])


def test_a_wholly_transparent_image_is_said_aloud(tmp_path, capsys):
    hidden = Image.fromarray(noise())
    hidden.putalpha(0)
    image_from(save(tmp_path / "white.png", np.full((8, 8, 4), 255, np.uint8)))
    assert not capsys.readouterr().err
    image_from(save(tmp_path / "hidden.png", hidden))
    assert "hidden.png: every pixel is transparent" in capsys.readouterr().err


def test_two_spellings_of_the_background_are_one_class(tmp_path):
    colours = (0, 215, 255), (48, 112, 32), (176, 112, 32)
    drawing = Drawing(tmp_path, FLAT).images("JPEGImages/{name}.jpg").masks("SegmentationClass/{name}.png", colours)
    drawing.file("labelmap.txt", "Background:0,215,255::\ncat:48,112,32::\ndog:176,112,32::\nbackground:0,0,0::")
    drawing.check(data := read(tmp_path), "segment", [0, 1, 2])
    assert data.classes == ["Background", *NAMES]
