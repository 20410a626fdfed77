import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import transom
from tests.helpers import SHARED, needs_real_data, noise, save
from transom.data.images import image_from, read_image
from transom.data.loading import load_for_training


def pixels_of(path):
    return read_image(path).permute(1, 2, 0).numpy()


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(suffix, orientation, tmp_path):
    path = save(tmp_path / f"a.{suffix}", noise(), orientation)
    with path.open("rb") as file, Image.open(file) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert expected.shape[:2] == ((48, 40) if orientation > 4 else (40, 48))
    assert np.array_equal(pixels_of(path), expected)
    assert torch.equal(image_from(Image.open(path)), read_image(path))


@pytest.mark.parametrize(
    "mode, name, format",
    [
        ("L", "a.png", None),
        ("P", "a.gif", None),
        ("CMYK", "a.JPG", None),
        ("RGB", "a.jpg", "PNG"),
        ("RGB", "a.mpo", None),
        ("1", "a.bmp", None),
    ],
)
def test_modes_read_as_a_viewer_shows_them(mode, name, format, tmp_path):
    image = Image.new("RGB", (9, 7), (255, 255, 255) if mode == "1" else (204, 51, 102)).convert(mode)
    path = save(tmp_path / name, image, format=format)
    assert np.abs(pixels_of(path).astype(int) - np.asarray(image.convert("RGB"))).max() <= 3


def test_what_is_transparent_shows_white(tmp_path):
    rgba = np.array([[[9, 9, 9, 0], [200, 0, 0, 255]]], np.uint8)
    assert pixels_of(save(tmp_path / "a.png", rgba)).tolist() == [[[255, 255, 255], [200, 0, 0]]]
    assert torch.equal(image_from(rgba), read_image(tmp_path / "a.png"))


def test_16_bits_are_scaled_and_all_kept(tmp_path):
    values = np.array([[[0, 1, 257], [40000, 40001, 65535]]], np.uint16)
    (tmp_path / "colour.png").write_bytes(png(2, 1, 16, 2, b"\0" + values.astype(">u2").tobytes()))
    np.testing.assert_allclose(pixels_of(tmp_path / "colour.png") * 65535, values, atol=0.01)
    for name in ("grey.png", "grey.tif"):
        np.testing.assert_allclose(pixels_of(save(tmp_path / name, values[0]))[..., 1] * 65535, values[0], atol=0.01)


def test_a_12_bit_set_has_its_range_measured(tmp_path):
    for index in range(6):
        save(tmp_path / "ab"[index % 2] / f"{index}.png", np.full((8, 8), 3000 + index, np.uint16))
    assert load_for_training(tmp_path).white_level == 4095


@pytest.mark.parametrize("keep, cause", [(0, "empty or not an image"), (0.6, "truncated")])
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_broken_files_are_named(name, keep, cause, tmp_path):
    path = save(tmp_path / name, noise(100, 100))
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(transom.InputError, match=f"{name}.*{cause}"):
        read_image(path)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(transom.InputError, match="150 megapixels"):
        read_image(png(side, side, 8, 0, b""))


@pytest.mark.parametrize(
    "value", [np.zeros((3, 20, 20), np.uint8), np.full((4, 4, 3), 200.0), torch.zeros(4, 4, dtype=torch.long), 3]
)
def test_arrays_that_are_not_images_are_refused(value):
    with pytest.raises(transom.InputError):
        image_from(value)


@needs_real_data
def test_real_samples():
    folder = SHARED / "formats" / "images"
    assert all(read_image(path).shape[0] == 3 for path in folder.iterdir())
    upright = pixels_of(folder / "hopper.jpg").astype(int)
    for name in ("hopper_orientation_3.jpg", "hopper_orientation_6.jpg", "hopper_orientation_8.webp"):
        assert np.abs(pixels_of(folder / name) - upright).mean() < 10
    deep = pixels_of(folder / "tiff_16bit_RGB.tiff") * 255
    assert np.abs(deep - np.asarray(Image.open(folder / "tiff_16bit_RGB.tiff"))).max() <= 1
