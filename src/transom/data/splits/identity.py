"""What a photo is known by: 32 bytes that outlast saving it again, resizing, mirroring and quarter turns.

Models store these, so a change to any of them is a change of the stored format.
"""

import hashlib
import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from transom.data.dataset import Sample
from transom.data.listing import stem_of, text_name
from transom.data.media.images import decode, header_of, open_image

SIDE = 32
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_WAVES, _TINTS = 20, 2
# A look of zeros says nothing: the image is blank, or was not decoded.
IDENTITY = np.dtype([("checksum", "<u8"), ("name", "<u2"), ("look", "u1", _WAVES + _TINTS)])

_COSINES = np.cos(np.pi / SIDE * np.arange(7)[:, None] * (np.arange(SIDE) + 0.5)).astype(np.float32)
_SLOWEST = sorted(((y, x) for y in range(7) for x in range(y, 7)), key=lambda wave: np.hypot(*wave))[1 : _WAVES + 1]
_ROWS, _COLUMNS = np.array(_SLOWEST).T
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


def name_hash(sample: Sample) -> int:
    return zlib.crc32(text_name(stem_of(sample.name)).encode(errors="replace")) & 0xFFFF


def _shrunk(image: Image.Image, side: int, box: tuple[float, float, float, float] | None = None) -> np.ndarray:
    small = image.resize((side, side), Image.Resampling.BILINEAR, box, reducing_gap=4)
    return np.asarray(small if small.mode == "RGB" else small.convert("RGB"))


def thumbnail_of(pixels: np.ndarray, side: int = 16) -> np.ndarray:
    """(H, W, 1 or 3) -> (side, side, 3) in uint8."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels[:: len(pixels) // 512 + 1, :: pixels.shape[1] // 512 + 1].astype(np.float32))
        pixels = ((pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))).astype(np.uint8)
    return _shrunk(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), side)


def plain_thumbnail(image: object, side: int) -> np.ndarray | None:
    """(side, side, 3) of an opened 8-bit image, maybe not upright. `None` for one that needs all of `decode`."""
    if not isinstance(image, Image.Image) or image.mode not in ("RGB", "L") or "transparency" in image.info:
        return None
    # A shrunk JPEG is padded to whole pixels, on other edges once the photo has been turned. The box leaves that out.
    drafted = image.draft(None, (2 * side, 2 * side)) if min(image.size) >= 4 * side else None
    return _shrunk(image, side, drafted[1] if drafted else None)


def read_thumbnail(sample: Sample, side: int, bands: Sequence[int] | None = None) -> np.ndarray:
    source = sample.source()
    with open_image(source, sample.name) as image:
        plain = None if bands or header_of(image).deep else plain_thumbnail(image, side)
    return thumbnail_of(decode(source, sample.name, bands), side) if plain is None else plain


def looks_of(thumbnails: np.ndarray) -> np.ndarray:
    """(N, SIDE, SIDE, 3) -> (N, 22) in uint8: how strong the slowest waves are, and the shares of red and blue.

    A mirror only changes the waves' signs and a turn swaps rows with columns, so the look keeps neither. That is also
    why no picture can be made from it.
    """
    pixels = thumbnails.reshape(len(thumbnails), -1, 3).astype(np.float32)
    colours = np.full(SIDE * SIDE, 1 / SIDE**2, np.float32) @ pixels
    grey = (pixels @ LUMA - (colours @ LUMA)[:, None]).reshape(-1, SIDE, SIDE)
    strengths = np.abs(_COSINES @ grey @ _COSINES.T)
    # Slow waves are the strongest in every photo. Weighting by frequency lets the others count too.
    waves = (strengths[:, _ROWS, _COLUMNS] + strengths[:, _COLUMNS, _ROWS]) * np.hypot(_ROWS, _COLUMNS)
    contrast = np.linalg.norm(waves, axis=1, keepdims=True)
    shares = (colours[:, ::2] + 1) / (colours + 1).sum(1, keepdims=True)
    looks = np.hstack([255 * waves / np.maximum(contrast, 1), 128 + 600 * (shares - 1 / 3)])
    return np.where(contrast > SIDE**2, looks.round().clip(0, 255), 0).astype(np.uint8)
