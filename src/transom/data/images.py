"""Decoding an image as a viewer shows it."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError
from torch import Tensor

from transom.errors import FileError, InputError

MAX_PIXELS = 150_000_000
FULL_RANGE = 65535
SUFFIXES = frozenset(
    (
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".webp",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".mpo",
        ".avif",
        ".ppm",
        ".pgm",
    )
)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")  # not EPS, which would start Ghostscript
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} megapixels; cut it into parts or scale it down"

Source = str | Path | bytes


@contextmanager
def open_image(source: Source, name: object = None) -> Iterator[ImageFile.ImageFile]:
    """Open a file or its bytes without decoding. Any fault, here or in the body, becomes a `FileError`."""
    name = name or (source if not isinstance(source, bytes) else "image bytes")
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")  # ours is the limit
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise FileError(name, _TOO_LARGE)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise FileError(name, _TOO_LARGE) from None
    except UnidentifiedImageError:
        raise FileError(name, "is empty or not an image; replace or remove it") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FileError(name, str(error.strerror).lower()) from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise FileError(name, f"is truncated or damaged ({error}); replace or remove it") from None


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8, that is still to apply. Pillow turns a TIFF by itself."""
    # PNG's own getexif decodes the whole file to look past its pixels.
    value = 1 if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return value if value in range(1, 9) else 1


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to (H, W, ...)."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _is_deep_colour(image: Image.Image) -> bool:
    return any(_raw_mode(tile).startswith(("RGB;16", "RGBA;16")) for tile in getattr(image, "tile", ()))


def is_16_bit(image: Image.Image) -> bool:
    return image.mode.startswith("I") or _is_deep_colour(image)


def _low_bytes(image: ImageFile.ImageFile) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it gives the low one."""
    for index, tile in enumerate(image.tile):
        mode = _raw_mode(tile)
        mode = mode[:-1] + ("L" if mode.endswith("B") else "B")
        image.tile[index] = tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
    return np.asarray(image)


def _viewed(image: Image.Image) -> np.ndarray:
    """(H, W) or (H, W, 3), as stored: uint8, uint16 or float32."""
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, FULL_RANGE).astype(np.uint16)
    if image.mode == "F":
        return np.asarray(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        try:
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        except ImageCms.PyCMSError:  # viewers pass over a profile that they cannot use
            image = image.convert("RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def decode(source: Source, name: object = None) -> np.ndarray:
    """Upright pixels, (H, W) or (H, W, 3), at the file's own depth."""
    with open_image(source, name) as image:
        deep = _is_deep_colour(image)
        image.load()
        if deep:
            with open_image(source, name) as again:
                pixels = np.asarray(image).astype(np.uint16) << 8 | _low_bytes(again)
        else:
            pixels = _viewed(image)
        _check_unit_range(pixels, name or source)
        return turn_upright(pixels, orientation_of(image))


def _check_unit_range(pixels: np.ndarray, name: object) -> None:
    if pixels.dtype.kind == "f" and not (pixels.min() >= -1e-3 and pixels.max() <= 1 + 1e-3):
        raise FileError(name, "floating-point pixels must lie from 0 to 1; scale them, or use 8 or 16 bits")


class PixelSettings(Protocol):
    """How a model reads deep and many-band images. Its `Preprocessing` is one."""

    black_level: float
    white_level: float
    bands: tuple[int, ...] | None


def _as_tensor(pixels: np.ndarray, settings: PixelSettings | None) -> Tensor:
    white_level = settings.white_level if settings else FULL_RANGE
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if pixels.shape[2] == 4:
        top = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
        alpha = pixels[..., 3:].astype(np.float32) / top
        mixed = pixels[..., :3] * alpha + top * (1 - alpha)
        pixels = (mixed if top == 1 else mixed.round()).astype(pixels.dtype)
    if pixels.dtype != np.uint8:
        pixels = (pixels.astype(np.float32) / (white_level if pixels.dtype == np.uint16 else 1)).clip(0, 1)
    return torch.from_numpy(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy()).permute(2, 0, 1)


def read_image(source: Source, settings: PixelSettings | None = None, name: object = None) -> Tensor:
    """(3, H, W): uint8, or for a 16-bit file float32 with the white level at 1."""
    return _as_tensor(decode(source, name), settings)


def image_from(value: Source | Image.Image | np.ndarray | Tensor, settings: PixelSettings | None = None) -> Tensor:
    """`read_image` for anything that a caller may hold. Arrays are (H, W[, C]) and tensors ([C, ]H, W), in RGB."""
    if isinstance(value, Image.Image):
        pixels = turn_upright(_viewed(value), orientation_of(value))
    elif isinstance(value, Tensor):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
        pixels = (value.permute(1, 2, 0) if value.ndim == 3 else value).numpy()
    elif isinstance(value, np.ndarray):
        pixels = value
    elif isinstance(value, Source):
        return read_image(value, settings)
    else:
        raise InputError(f"an image is a path, a PIL image, an array or a tensor, not {type(value).__name__}")
    known_type = pixels.dtype in (np.uint8, np.uint16) or pixels.dtype.kind == "f"
    if not known_type or not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            "an array must be (H, W, C) and a tensor (C, H, W), with 1, 3 or 4 channels of uint8, uint16 or float; "
            f"got {tuple(getattr(value, 'shape', ()))} of {pixels.dtype}"
        )
    _check_unit_range(pixels, "image")
    return _as_tensor(pixels, settings)


def to_pil(image: Tensor) -> Image.Image:
    """(3, H, W) as `read_image` gives it -> an 8-bit picture."""
    pixels = image if image.dtype == torch.uint8 else (image * 255).round().clamp(0, 255).byte()
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())
