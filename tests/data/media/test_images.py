import struct
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import transom
from tests.data.drawing import smooth_photo
from tests.helpers import SHARED, needs_real_data, noise, save
from transom.data.loading import load_for_training
from transom.data.media.images import image_from, image_shape, read_image
from transom.models.spec import Preprocessing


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


def tiff(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, **options)
    return path


DEEP = noise().astype(np.uint16) * 257 - 100 * (noise() > 0).astype(np.uint16)


@pytest.mark.parametrize(
    "stored, options, expected",
    [
        (DEEP.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, DEEP / 65535),
        (DEEP, {"photometric": "rgb", "compression": "lzw", "tile": (16, 16), "byteorder": ">"}, DEEP / 65535),
        (DEEP, {"photometric": "minisblack", "planarconfig": "contig"}, DEEP / 65535),
        (DEEP[..., 0], {"photometric": "miniswhite"}, 1 - DEEP[..., :1] / 65535),
        (noise()[..., 0], {"photometric": "miniswhite", "bigtiff": True}, 255 - noise()[..., :1]),
        (noise()[..., 0] > 128, {"photometric": "miniswhite"}, 255 * (noise()[..., :1] <= 128)),
        (np.float32(DEEP / 65535), {"photometric": "rgb"}, DEEP / 65535),
        (noise()[..., 0], {"colormap": np.arange(768, dtype=np.uint16).reshape(3, 256) % 256 * 257}, noise()[..., :1]),
        (np.dstack([255 - noise(), noise()[..., 0] * 0]), {"photometric": "separated"}, noise()),
    ],
)
def test_forms_of_tiff(stored, options, expected, tmp_path):
    found = pixels_of(tiff(tmp_path / "a.tif", stored, **options))
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), atol=1e-6)


def test_a_tiff_of_jpeg_tiles_with_a_preview(tmp_path):
    photo = np.asarray(smooth_photo(0))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(photo, compression="jpeg", tile=(32, 32))
        file.write(photo[::4, ::4], subfiletype=1)
    assert np.abs(pixels_of(tmp_path / "a.tif").astype(int) - photo).mean() < 3


@pytest.mark.parametrize("dtype, low, high", [("int16", -1000, 3000), ("uint32", 0, 900_000), ("float32", -2.5, 40)])
def test_the_range_of_signed_wide_and_float_images_is_measured(dtype, low, high, tmp_path):
    ramp = np.linspace(0, 1, 81).reshape(9, 9)
    for index in range(6):
        tiff(tmp_path / "ab"[index % 2] / f"{index}.tif", (low + (high - low) * ramp / (1 + index)).astype(dtype))
    settings = Preprocessing(**load_for_training(tmp_path).pixel_settings())
    assert (settings.black_level, settings.white_level) == (low, high)
    np.testing.assert_allclose(read_image(tmp_path / "b/1.tif", settings)[0], ramp / 2, atol=1e-3)
    assert torch.equal(
        image_from(tifffile.imread(tmp_path / "b/1.tif"), settings), read_image(tmp_path / "b/1.tif", settings)
    )
    np.testing.assert_allclose(read_image(tmp_path / "a/0.tif")[0], ramp, atol=1e-3)  # with no range known, its own


@pytest.mark.parametrize(
    "count, options",
    [
        (4, {"photometric": "rgb", "extrasamples": [2]}),
        (4, {"photometric": "minisblack"}),
        (13, {"photometric": "minisblack"}),
    ],
)
def test_more_bands_are_refused_until_some_are_picked(count, options, tmp_path):
    for index in range(6):
        pixels = np.random.default_rng(index).integers(0, 4096, (8, 9, count), np.uint16)
        path = tiff(tmp_path / "ab"[index % 2] / f"{index}.tif", pixels, planarconfig="contig", **options)
    with pytest.raises(transom.InputError, match=f"has {count} bands.*--set bands="):
        transom.check(tmp_path)
    assert transom.check(tmp_path, set=["bands=3,0,1"])["problems"] == []
    settings = Preprocessing(**load_for_training(tmp_path, bands=[3, 0, 1]).pixel_settings())
    np.testing.assert_allclose(read_image(path, settings).permute(1, 2, 0), pixels[..., [3, 0, 1]] / 4095, atol=1e-6)
    for bands, cause in (([0, 1], "one or three"), ([0, 1, count], f"has {count} bands, counted from 0")):
        with pytest.raises(transom.InputError, match=cause):
            load_for_training(tmp_path, bands=bands)


def test_a_fourth_band_that_is_plainly_transparency_shows_white(tmp_path):
    rgba = np.array([[[9, 9, 9, 0], [200, 0, 0, 255]]], np.uint8)
    path = tiff(tmp_path / "a.tif", rgba, photometric="rgb", extrasamples=[2])
    assert pixels_of(path).tolist() == [[[255, 255, 255], [200, 0, 0]]]


@pytest.mark.parametrize(
    "name, cause", [("a.tif", "stack of 3 pages"), ("a.gif", "animation"), ("a.webp", "animation")]
)
def test_the_first_of_several_pages_is_never_taken_in_silence(name, cause, tmp_path):
    first, *others = (Image.fromarray(noise(seed=seed)) for seed in range(3))
    with pytest.raises(transom.InputError, match=cause):
        read_image(save(tmp_path / name, first, save_all=True, append_images=others))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "deep.tif"])
def test_a_colour_profile_is_applied(name, tmp_path):
    """Under a linear profile with sRGB's primaries, the sRGB curve gives the right values."""
    linear = imagecodecs.cms_profile(
        "rgb", whitepoint=[0.3127, 0.329, 1], primaries=[0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1], gamma=1.0
    )
    stored = np.full((16, 16, 3), (30, 90, 160), np.uint8)
    if name == "deep.tif":
        found = pixels_of(tiff(tmp_path / name, stored.astype(np.uint16) * 257, iccprofile=linear)) * 255
    else:
        found = pixels_of(save(tmp_path / name, stored, icc_profile=linear))
    assert np.abs(found - 255 * (1.055 * (stored / 255) ** (1 / 2.4) - 0.055)).max() < 3


def test_heic_is_read_upright():
    """The file is 64x32, red on the left and blue on the right, and says to turn it clockwise."""
    path = Path(__file__).with_name("turned.heic")
    assert image_shape(path.read_bytes()) == (64, 32)
    assert np.abs(pixels_of(path)[[8, 56], 16].astype(int) - [[200, 30, 30], [30, 30, 200]]).max() < 8


def test_heic_without_its_extra_names_the_file_and_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(transom.InputError, match=r"turned.heic: looks like HEIC.*pip install '.\[heic\]'"):
        read_image(Path(__file__).with_name("turned.heic"))


def test_any_cut_of_any_format_gives_pixels_or_a_clear_error(tmp_path):
    whole = [Path(__file__).with_name("turned.heic"), tiff(tmp_path / "a.tif", DEEP, compression="zlib")]
    refused = 0
    for content in (path.read_bytes() for path in whole):
        for end in np.linspace(4, len(content) - 1, 12, dtype=int):
            try:
                assert read_image(content[:end]).shape[0] == 3
            except transom.InputError:
                refused += 1
    assert refused >= 20
