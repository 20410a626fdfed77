"""What a photo is known by: 32 bytes that outlast saving it again, resizing, mirroring and quarter turns.

Models store these, so a change to any of them is a change of the stored format.
"""

import hashlib
import math
import os
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations_with_replacement
from pathlib import Path
from typing import TypeGuard

import numpy as np
from PIL import Image

from transom.data.dataset import Sample
from transom.data.listing import folder_of, stem_of, text_name
from transom.data.media.images import decode, header_of, open_image

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
LEAST_SIDE = 32  # of the pixels that a look is taken from
_FREQUENCIES, _WAVES, _TINTS = 7, 20, 2
# A look of zeros says nothing: the image is blank, or was not decoded.
IDENTITY = np.dtype([("checksum", "<u8"), ("place", "<u2"), ("look", "u1", _WAVES + _TINTS)])

_PAIRS = combinations_with_replacement(range(_FREQUENCIES), 2)
_ROWS, _COLUMNS = np.array(sorted(_PAIRS, key=lambda pair: math.hypot(*pair))[1 : _WAVES + 1]).T
_JPEG_METADATA = {bytes([0xFF, marker]) for marker in (*range(0xE0, 0xF0), 0xFE)}


def checksum_of(content: bytes, format: str) -> int:
    """Equal for files that differ only in the metadata before their pixels."""
    start, header = 0, b""
    if format in ("JPEG", "MPO"):
        start = 2
        while content[start : start + 2] in _JPEG_METADATA:
            start += 2 + int.from_bytes(content[start + 2 : start + 4])
    elif format == "PNG":
        header = content[16:29]
        start = content.find(b"PLTE" if header[9] == 3 else b"IDAT")
    digest = hashlib.sha1(header, usedforsecurity=False)
    digest.update(memoryview(content)[start:])
    return int.from_bytes(digest.digest()[:8])


@lru_cache(256)
def _last_folders(folder: str, working_folder: str) -> str:
    return "/".join(Path(os.path.normpath(Path(working_folder, folder))).parts[-2:])


def places_of(samples: Sequence[Sample]) -> list[int]:
    """For each, 16 bits of its stem and of the two folders above it, as in `train/good/007`."""
    here = os.getcwd()  # noqa: PTH109
    places = (f"{_last_folders(folder_of(each.name), here)}/{stem_of(each.name)}" for each in samples)
    return [zlib.crc32(text_name(place).encode(errors="replace")) & 0xFFFF for place in places]


def thumbnail_of(pixels: np.ndarray, side: int = 16) -> np.ndarray:
    """(H, W, 1 or 3) -> (side, side, 3) in uint8."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels[:: len(pixels) // 512 + 1, :: pixels.shape[1] // 512 + 1].astype(np.float32))
        pixels = ((pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))).astype(np.uint8)
    return _resized(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), side)


def _resized(image: Image.Image, side: int, box: tuple[float, float, float, float] | None = None) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, box, reducing_gap=4).convert("RGB"))


def is_plain(image: object) -> TypeGuard[Image.Image]:
    """Whether an opened image of 8 bits needs nothing of `decode`, except to be turned upright."""
    return isinstance(image, Image.Image) and image.mode in ("RGB", "L") and "transparency" not in image.info


def read_thumbnail(sample: Sample, side: int, bands: Sequence[int] | None = None) -> np.ndarray:
    """(side, side, 3) in uint8, maybe not upright."""
    source = sample.source()
    with open_image(source, sample.name) as image:
        if is_plain(image) and not (bands or header_of(image).deep):
            drafted = image.draft(None, (2 * side, 2 * side))
            return _resized(image, side, drafted[1] if drafted else None)
    return thumbnail_of(decode(source, sample.name, bands), side)


@lru_cache(4096)
def _cosines(length: float) -> np.ndarray:
    """(7, pixels): the slowest cosines along a side. The last pixel of a shrunk image may be only part of one."""
    edges = np.minimum(np.arange(math.ceil(length) + 1) / length, 1)
    frequencies = np.arange(_FREQUENCIES)[:, None]
    over_each_pixel = np.diff(edges * np.sinc(frequencies * edges))
    # Large pixels blur the faster waves, which would make the look depend on the size.
    return (over_each_pixel / np.maximum(np.sinc(frequencies / (2 * length)), 0.5) ** 2).astype(np.float32)


def spectrum_of(pixels: np.ndarray, shape: tuple[int, int], shrunk_by: int = 1) -> np.ndarray:
    """(7, 7, 3): each colour's slowest waves, from uint8 (H, W) or (H, W, 3). The first wave is the mean.

    `shape` is the height and width before the pixels were shrunk.
    """
    if (factor := min(pixels.shape[:2]) // (2 * LEAST_SIDE)) > 1:
        pixels, shrunk_by = np.asarray(Image.fromarray(pixels).reduce(factor)), shrunk_by * factor
    columns = _cosines(shape[0] / shrunk_by) @ pixels.reshape(len(pixels), -1).astype(np.float32)
    spectrum = _cosines(shape[1] / shrunk_by) @ columns.reshape(_FREQUENCIES, pixels.shape[1], -1)
    return spectrum if pixels.ndim == 3 else spectrum.repeat(3, 2)


def spectrum_of_plain(image: Image.Image) -> np.ndarray:
    """Of an opened image that `is_plain`. A JPEG is decoded at a fraction of its size."""
    width, height = image.size
    drafted = image.draft(None, (LEAST_SIDE, LEAST_SIDE)) if min(image.size) >= LEAST_SIDE else None
    return spectrum_of(np.asarray(image), (height, width), round(width / drafted[1][2]) if drafted else 1)


def spectrum_of_decoded(pixels: np.ndarray) -> np.ndarray:
    """Of (H, W, 1 or 3), at any depth."""
    side = 2 * LEAST_SIDE
    return spectrum_of(thumbnail_of(pixels, side), (side, side))


def looks_of(spectra: np.ndarray) -> np.ndarray:
    """(N, 7, 7, 3) -> (N, 22) in uint8: how strong the slowest waves are, and the shares of red and blue.

    A mirror only changes the waves' signs and a turn swaps rows with columns, so the look keeps neither. That is also
    why no picture can be made from it.
    """
    strengths, colours = np.abs(spectra @ LUMA), spectra[:, 0, 0]
    # Slow waves are the strongest in every photo. Weighting by frequency lets the others count too.
    waves = (strengths[:, _ROWS, _COLUMNS] + strengths[:, _COLUMNS, _ROWS]) * np.hypot(_ROWS, _COLUMNS)
    contrast = np.linalg.norm(waves, axis=1, keepdims=True)
    shares = (colours[:, ::2] + 1) / (colours + 1).sum(1, keepdims=True)
    looks = np.hstack([255 * waves / np.maximum(contrast, 1), 128 + 600 * (shares - 1 / 3)])
    return np.where(contrast > 1, looks.round().clip(0, 255), 0).astype(np.uint8)
