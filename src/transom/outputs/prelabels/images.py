"""The copy of each image that goes with its labels."""

from pathlib import Path
from typing import NamedTuple

from transom.data.media.images import SUFFIXES, encoded, header_of, open_image
from transom.errors import FileError
from transom.outputs.base import Answer

_COPIED = {"JPEG": ".jpg", "PNG": ".png", "WEBP": ".webp", "BMP": ".bmp", "TIFF": ".tif"}
_SHOWN = ("JPEG", "MPO", "PNG", "WEBP", "BMP", "GIF")  # by browsers and by labelme


class Copy(NamedTuple):
    suffix: str
    content: bytes
    original: bytes | None = None  # the file's own content, where there is a file
    preview: bytes | None = None  # an 8-bit PNG, for an image that labelling tools cannot show


def _saved_again(result: Answer, lossy: bool) -> tuple[str, bytes]:
    if lossy:
        return ".jpg", encoded(result.picture(), "JPEG", quality=95, subsampling=0)
    return ".png", encoded(result.picture(), "PNG", compress_level=1)


def copy_of(result: Answer, in_place: bool, needs_preview: bool) -> Copy:
    """Tools disagree about EXIF turns, so a turned image is saved upright. A deep one keeps all its bits."""
    source = result.source
    if not source.name or source.moment:
        return Copy(*_saved_again(result, lossy=bool(source.moment)))
    try:
        original = Path(source.name).read_bytes()
    except OSError as error:
        raise FileError(source.name, str(error.strerror).lower()) from None
    with open_image(original, source.name) as image:
        header = header_of(image)
    if not (in_place or (header.format in _COPIED and (header.orientation == 1 or header.deep))):
        return Copy(*_saved_again(result, lossy=header.format in ("JPEG", "MPO", "HEIF", "AVIF")), original)
    suffix = Path(source.name).suffix.lower()
    copy = Copy(suffix if suffix in SUFFIXES else _COPIED.get(header.format, suffix), original, original)
    if needs_preview and (header.deep or header.format not in _SHOWN):
        return copy._replace(preview=_saved_again(result, lossy=False)[1])
    return copy
