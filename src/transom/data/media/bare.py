"""JPEG and PNG files that hold 8-bit pixels and nothing about them, as most files of large sets do.

Pillow takes several times longer to open such a file than these decoders take to decode it, and holds the GIL.
"""

import math
import struct
from typing import NamedTuple

import numpy as np
import simplejpeg
from imagecodecs import png_decode

END_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_MOST_PIXELS = 1_000_000  # in a larger image, opening is a small part of the work
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_KINDS = (b"\x08\x00", b"\x08\x02")  # 8 bits of grey, or of each colour
_EXIF_OR_XMP, _PROFILE_OR_MPO, _SCAN = b"\xff\xe1", b"\xff\xe2", b"\xff\xda"


class Bare(NamedTuple):
    content: bytes
    format: str
    shape: tuple[int, int]

    def decode(self, at_least: int) -> tuple[np.ndarray, int]:
        """(H, W) or (H, W, 3), and how many times it was shrunk. Damage is a `ValueError` or a `RuntimeError`."""
        if self.format == "PNG":
            return png_decode(self.content), 1
        factor = next((factor for factor in (8, 4, 2) if min(self.shape) >= factor * at_least), 1)
        height, width = (math.ceil(side / factor) for side in self.shape)
        return simplejpeg.decode_jpeg(self.content, fastupsample=True, min_height=height, min_width=width), factor


def as_bare(content: bytes) -> Bare | None:
    """`None` for any other file. A damaged header is a `ValueError`."""
    if content.startswith(_PNG_START) and content.endswith(END_MARKERS["PNG"]):
        if content[24:26] not in _PNG_KINDS or content[37:41] != b"IDAT" or b"eXIf" in content:
            return None
        format, (width, height) = "PNG", struct.unpack(">II", content[16:24])
    elif content.startswith(b"\xff\xd8") and content.endswith(END_MARKERS["JPEG"]):
        header = content[: content.find(_SCAN)]
        if _EXIF_OR_XMP in header or _PROFILE_OR_MPO in header:
            return None
        format, (height, width, colours, _) = "JPEG", simplejpeg.decode_jpeg_header(content)
        if colours not in ("YCbCr", "Gray"):
            return None
    else:
        return None
    return Bare(content, format, (height, width)) if 0 < height * width <= _MOST_PIXELS else None
