"""The copy of each image that goes with its labels."""

from collections.abc import Sequence
from pathlib import Path

from transom.data.media.images import SUFFIXES, encoded, header_of, open_image
from transom.outputs.base import Answer, Place, Writer
from transom.outputs.folder import IMAGES

_COPIED = {"JPEG": ".jpg", "PNG": ".png", "WEBP": ".webp", "BMP": ".bmp", "TIFF": ".tif"}


class Images(Writer):
    def patterns(self, result: Answer, converted: tuple[str, bytes]) -> Sequence[str]:
        return [f"{IMAGES}/{{}}{converted[0]}"]

    def convert(self, result: Answer) -> tuple[str, bytes]:
        """A suffix and the content. Tools disagree about EXIF turns, so a turned image is saved upright."""
        source, lossy = result.source, bool(result.source.moment)
        if source.name and not source.moment:
            with open_image(source.name) as image:
                header = header_of(image)
            if header.format in _COPIED and (header.orientation == 1 or header.deep):
                suffix = Path(source.name).suffix.lower()
                return suffix if suffix in SUFFIXES else _COPIED[header.format], Path(source.name).read_bytes()
            lossy = header.format in ("JPEG", "MPO", "HEIF", "AVIF")
        if lossy:
            return ".jpg", encoded(result.picture(), "JPEG", quality=95, subsampling=0)
        return ".png", encoded(result.picture(), "PNG", compress_level=1)

    def write(self, result: Answer, converted: tuple[str, bytes], place: Place) -> None:
        self.folder.own.write(self.folder.path / place.image, converted[1])
