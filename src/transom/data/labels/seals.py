"""The mark that a guess carries in its own label file, and so wherever that file is copied.

A seal is a checksum of one image's labels. Any change to them breaks it, which makes them a person's.
"""

import json
import math
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from PIL import Image, PngImagePlugin

from transom.data.media.images import encoded
from transom.files import digest_of

SEAL = "transom_guess"  # its key in COCO's images and in labelme's files, its column in a table, and a mask's note
YOLO_LISTS = "transom-train.txt", "transom-val.txt"  # a split for Ultralytics, which needs one; transom makes its own
_SEALED_ROWS = re.compile(r"(.*\.\d{8})(\d{7})", re.DOTALL)
_PNG_START = 4096  # bytes, which hold the notes of a PNG file


class Label(NamedTuple):
    """A class, a tag or an object, in the terms that every format keeps."""

    name: str
    box: Sequence[float] = (0, 0, 0, 0)  # x0, y0, x1, y1 in pixels
    area: int | None = None  # of its mask


def seal_of(labels: Sequence[Label]) -> str:
    # To a tenth of a pixel, with the steps away from the round numbers that models often give.
    rounded = [(name, [math.floor(value * 10 + 0.317) for value in box], area or 0) for name, box, area in labels]
    return "g" + digest_of(json.dumps(sorted(rounded)).encode())[:11]  # a spreadsheet would round a number


def _check_digits(rows: str) -> str:
    return f"{zlib.crc32(' '.join(rows.split()).encode()) % 10**7:07d}"


def sealed_rows(rows: str) -> str:
    """YOLO's rows have no room for a mark, so it goes into the last number, after its eight decimals."""
    return f"{rows.rstrip()}{_check_digits(rows)}\n" if rows else ""


def rows_are_sealed(text: str) -> bool:
    text = text.rstrip()
    found = _SEALED_ROWS.fullmatch(text) if text[-16:-15] == "." else None
    return found is not None and found[2] == _check_digits(found[1])


def sealed_png(mask: Image.Image) -> bytes:
    notes = PngImagePlugin.PngInfo()
    notes.add_text(SEAL, digest_of(mask.tobytes()))
    return encoded(mask, "PNG", pnginfo=notes)


def png_is_sealed(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123 - pathlib is slower
        if SEAL.encode() in file.read(_PNG_START):
            mask = Image.open(file, formats=["PNG"])
            return mask.info.get(SEAL) == digest_of(mask.tobytes())
    return False
