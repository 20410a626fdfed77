"""TIFF, in all its forms, by way of tifffile."""

import logging
import math
from typing import IO, NamedTuple

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from transom.data.media.colours import opaque
from transom.errors import FileError

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # it logs odd tags that do no harm

_PICK = "pick one or three, counted from 0, as in --set bands=0,1,2"
_COLOUR_MODES: dict[int, str] = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}


class Stored(NamedTuple):
    values: np.ndarray  # (H, W, bands)
    palette: np.ndarray | None  # (values, 3), uint8


class Tiff:
    """An open TIFF, not yet decoded. The pages of a stack count as bands, and previews and overviews do not count."""

    format = "TIFF"

    def __init__(self, file: IO[bytes], name: object) -> None:
        self.name = name
        pages = [page.aspage() for page in tifffile.TiffFile(file, name="image.tif").pages]
        self.pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
        first = self.first = self.pages[0]
        self.height, self.width = first.imagelength, first.imagewidth
        self.planes = len(self.pages) * first.imagedepth
        self.values = sum(math.prod(page.shape) for page in self.pages)
        self.orientation = int(first.tags.valueof("Orientation", 1))
        self.profile = first.tags.valueof("InterColorProfile")
        self.deep = first.dtype not in (np.uint8, bool)

    def stored(self) -> Stored:
        if any(page.shape != self.first.shape for page in self.pages):
            raise FileError(self.name, f"holds {len(self.pages)} pages of different sizes; save each as its own file")
        # Unsqueezed, a page is (planar bands, depth, H, W, interleaved bands).
        pages = [np.moveaxis(page.asarray(squeeze=False, maxworkers=1), (2, 3), (0, 1)) for page in self.pages]
        bands = [page.reshape(self.height, self.width, -1) for page in pages]
        palette = self.first.colormap if self.first.photometric == PHOTOMETRIC.PALETTE else None
        if palette is not None:
            palette = (palette.T >> (8 if palette.max() > 255 else 0)).astype(np.uint8)
        return Stored(bands[0] if len(bands) == 1 else np.concatenate(bands, 2), palette)

    def bands(self) -> np.ndarray:
        """(H, W, bands), in which more is brighter."""
        values, palette = self.stored()
        bits = self.first.bitspersample
        if palette is not None:
            return palette[values.astype(np.intp)].reshape(self.height, self.width, -1)
        if isinstance(bits, int) and bits < 8:
            values, bits = values.astype(np.uint8) * (255 // (2**bits - 1)), 8
        if values.dtype.kind != "u" and "GDAL_NODATA" in self.first.tags:
            values = np.where(values == self.first.nodata, np.nan, values).astype(np.float32)
        if self.first.photometric == PHOTOMETRIC.MINISWHITE:
            values = {"u": 2**bits - 1, "i": -1, "f": 1}[values.dtype.kind] - values
        return values

    def picture(self) -> np.ndarray | Image.Image:
        """Grey or RGB, maybe with alpha, as (H, W, 1 to 4); or a picture in another colour model."""
        if self.planes > 1:
            raise FileError(self.name, f"is a stack of {self.planes} pages; save each as its own file, or {_PICK}")
        values, photometric = self.bands(), self.first.photometric
        count = values.shape[2]
        mode = _COLOUR_MODES.get(photometric)
        if mode and not (mode == "YCbCr" and self.first.compression in (6, 7)):  # JPEG's decoder gives RGB
            if count != Image.getmodebands(mode):
                raise FileError(self.name, f"has {count} bands; {_PICK}")
            eight_bits = (values >> 8 * (values.itemsize - 1)).astype(np.uint8)
            return Image.frombytes(mode, (self.width, self.height), eight_bits.tobytes())
        if count in (1, 3):
            return values
        if count > 4:
            raise FileError(self.name, f"has {count} bands; {_PICK}")
        if not self._is_transparency(values[..., -1]):
            raise FileError(self.name, f"has {count} bands, and the last does not look like transparency; {_PICK}")
        if EXTRASAMPLE.ASSOCALPHA in self.first.extrasamples:  # already multiplied by alpha, so on black
            return values[..., :-1] + (opaque(values.dtype) - values[..., -1:])
        return values

    def _is_transparency(self, band: np.ndarray) -> bool:
        """Infrared is often tagged as alpha. Real alpha is wholly opaque over most of what it shows."""
        solid = np.count_nonzero(band == opaque(band.dtype))
        if any(self.first.extrasamples):
            return bool(2 * solid >= np.count_nonzero(band))
        return bool(solid == band.size)
