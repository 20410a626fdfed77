"""Decoding an image as a viewer shows it."""

import io
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from transom.console import log
from transom.data.media.colours import FULL_RANGE, in_srgb, is_unit_range, on_white, shown, to_unit_range
from transom.errors import FileError, InputError, require_extra

if TYPE_CHECKING:
    from transom.data.media.tiff import Tiff

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .mpo .avif .heic .heif .ppm .pgm .pbm".split()  # noqa: SIM905
)
# Valid images that transom cannot decode, by what they are.
UNREADABLE = {
    **dict.fromkeys((".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"), "a camera's raw file"),
    **dict.fromkeys((".dcm", ".dicom"), "a DICOM file"),
    **dict.fromkeys((".jp2", ".j2k"), "a JPEG 2000 file"),
    ".jxl": "a JPEG XL file",
    ".exr": "an OpenEXR file",
    ".psd": "a Photoshop file",
    ".nii": "a NIfTI volume",
}
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "AVIF", "PPM")  # not EPS, which would start Ghostscript
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} megapixels; cut it into parts or scale it down"

_LARGE_DECODES = threading.Semaphore(2)

ImageSource = str | Path | bytes


class ImageTooLarge(FileError):
    """An image past `MAX_PIXELS`, or with so many bands and pages that they come to the same."""


class PixelSettings(Protocol):
    """How a model reads deep and many-band images. Its `Preprocessing` is one."""

    black_level: float
    white_level: float
    bands: tuple[int, ...] | None


class Header(NamedTuple):
    shape: tuple[int, int]  # upright height and width
    orientation: int  # the EXIF turn, 1 to 8, that the stored pixels need
    format: str
    deep: bool  # more than 8 bits a value


def _open(file: IO[bytes], name: object) -> "Image.Image | Tiff":
    try:
        return Image.open(file, formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        start = file.read(8)
        file.seek(0)
    if kind := UNREADABLE.get(Path(str(name)).suffix.lower()):  # raw files are TIFFs that hold a preview
        raise FileError(name, f"is {kind}, which transom cannot decode; convert it to PNG or TIFF")
    if start[:4] in _TIFF_SIGNATURES:
        from transom.data.media.tiff import Tiff

        return Tiff(file, name)
    if start[4:] == b"ftyp":
        try:
            require_extra("heic", "pillow_heif")
        except InputError as error:
            raise FileError(name, f"looks like HEIC, and {error}") from None
        from pillow_heif import HeifImageFile

        return HeifImageFile(file)
    raise FileError(name, "is empty or not an image of a kind that transom reads; replace it, or convert it to PNG")


@contextmanager
def open_image(source: ImageSource, name: object = None) -> Iterator["Image.Image | Tiff"]:
    """Open a file or its bytes without decoding. Any fault, here or in the body, becomes a `FileError`."""
    name = name or (source if isinstance(source, str | Path) else "image bytes")
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")  # ours is the limit
    try:
        with _as_file(source) as file:
            image = _open(file, name)
            if image.width * image.height > MAX_PIXELS or getattr(image, "values", 0) > 4 * MAX_PIXELS:
                raise ImageTooLarge(name, _TOO_LARGE)
            if image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
                raise FileError(name, "is an animation, not one picture; save the frames that you want as images")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise ImageTooLarge(name, _TOO_LARGE) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FileError(name, str(error.strerror).lower()) from None
    except Exception as error:  # for a damaged file, the decoders raise nearly every kind between them
        raise FileError(
            name, f"is truncated, damaged or of a kind that transom cannot decode ({error}); replace it"
        ) from None


def decoding_slot(pixels: int) -> AbstractContextManager[object]:
    """Held by the threads that look through a data set, so that many cores don't mean many large images in memory."""
    return _LARGE_DECODES if pixels > 12_000_000 else nullcontext()


def _as_file(source: ImageSource) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")  # noqa: PTH123 - pathlib is slower


def orientation_of(image: "Image.Image | Tiff") -> int:
    """The EXIF orientation, 1 to 8, that is still to apply."""
    if not isinstance(image, Image.Image):
        value = image.orientation
    elif image.format == "TIFF":  # a caller's own, which Pillow has turned
        value = 1
    else:  # PNG's own getexif decodes the whole file to look past its pixels
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return value if value in range(1, 9) else 1


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to (H, W, ...)."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _is_deep_colour_png(image: Image.Image) -> bool:
    return image.format == "PNG" and image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B")  # type: ignore[attr-defined]


def header_of(image: "Image.Image | Tiff") -> Header:
    orientation = orientation_of(image)
    shape = (image.width, image.height) if orientation > 4 else (image.height, image.width)
    deep = (
        image.mode.startswith(("I", "F")) or _is_deep_colour_png(image)
        if isinstance(image, Image.Image)
        else image.deep
    )
    return Header(shape, orientation, str(image.format), deep)


def image_shape(source: ImageSource, name: object = None) -> tuple[int, int]:
    """The upright height and width, from the header alone."""
    with open_image(source, name) as image:
        return header_of(image).shape


def _seen(pixels: np.ndarray, bands: Sequence[int] | None, name: object) -> np.ndarray:
    """(H, W, any) -> (H, W, 1 or 3)."""
    if not bands:
        return on_white(pixels)
    if max(bands) >= pixels.shape[2]:
        raise FileError(name, f"has {pixels.shape[2]} bands, counted from 0, so bands={list(bands)} cannot be read")
    return pixels[..., list(bands)]


def decode(
    source: ImageSource, name: object = None, bands: Sequence[int] | None = None, at_least: int | None = None
) -> np.ndarray:
    """Upright pixels, (H, W, 1) or (H, W, 3), at the file's own depth. A JPEG may shrink to `at_least` a side."""
    name = name or ("image bytes" if isinstance(source, bytes) else source)
    with open_image(source, name) as image:
        if not isinstance(image, Image.Image):
            picture, profile = (image.bands(), None) if bands else (image.picture(), image.profile)
        elif _is_deep_colour_png(image):  # Pillow would keep only the high bytes
            from imagecodecs import png_decode

            picture = png_decode(source if isinstance(source, bytes) else Path(source).read_bytes())
            profile = image.info.get("icc_profile")
        else:
            if at_least and image.format in ("JPEG", "MPO"):
                image.draft(None, (at_least, at_least))
            image.load()
            picture, profile = image, image.info.get("icc_profile")
        pixels = shown(picture, profile) if isinstance(picture, Image.Image) else in_srgb(picture, profile)
        return turn_upright(_seen(pixels, bands, name), orientation_of(image))


def _as_tensor(pixels: np.ndarray, settings: PixelSettings | None) -> Tensor:
    if pixels.dtype != np.uint8:
        pixels = to_unit_range(pixels, (settings.black_level, settings.white_level) if settings else (0, FULL_RANGE))
    return torch.from_numpy(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy()).permute(2, 0, 1)


def read_image(source: ImageSource, settings: PixelSettings | None = None, name: object = None) -> Tensor:
    """(3, H, W): uint8, or for a deeper file float32 with the black level at 0 and the white level at 1."""
    return _as_tensor(decode(source, name, settings.bands if settings else None), settings)


def _checked_array(pixels: np.ndarray, given_shape: Sequence[int], settings: PixelSettings | None) -> np.ndarray:
    """(H, W, C), or an error. Only a model that was trained on such values takes other types or more bands."""
    measured = settings is not None and (settings.black_level, settings.white_level) != (0, FULL_RANGE)
    known_type = pixels.dtype in (np.uint8, np.uint16) or pixels.dtype.kind in ("fiu" if measured else "f")
    known_bands = pixels.shape[2:] in ((), (1,), (3,), (4,)) or (settings and settings.bands)
    if not (known_type and known_bands and pixels.size and pixels.ndim in (2, 3)):
        raise InputError(
            "an array must be (H, W, C) and a tensor (C, H, W), with 1, 3 or 4 channels of uint8, uint16 or float; "
            f"got {tuple(given_shape)} of {pixels.dtype}"
        )
    if pixels.dtype.kind == "f" and not measured and not is_unit_range(pixels.min(), pixels.max()):
        raise InputError("floating-point pixels must lie from 0 to 1; scale them, or use 8 or 16 bits")
    return np.atleast_3d(pixels)


def is_invisible(image: "Image.Image | Tiff") -> bool:
    see_through = isinstance(image, Image.Image) and image.has_transparency_data
    return see_through and not image.convert("RGBA").getchannel("A").getbbox()  # type: ignore[union-attr]


def _say_if_invisible(image: "Image.Image | Tiff", name: object) -> None:
    if is_invisible(image):
        log.warning("warning: %s: every pixel is transparent, so it is read as plain white", name)


def image_from(value: ImageSource | Image.Image | np.ndarray | Tensor, settings: PixelSettings | None = None) -> Tensor:
    """`read_image` for anything that a caller may hold. Arrays are (H, W[, C]) and tensors ([C, ]H, W), in RGB."""
    if isinstance(value, ImageSource):
        image = read_image(value, settings)
        if image[0, 0, 0] in (1, 255) and image.min() == image.max():  # only then is it worth opening again
            with open_image(value) as opened:
                _say_if_invisible(opened, "image bytes" if isinstance(value, bytes) else value)
        return image
    if isinstance(value, Image.Image):
        _say_if_invisible(value, getattr(value, "filename", "") or "image")
        pixels = turn_upright(shown(value, value.info.get("icc_profile")), orientation_of(value))
    elif isinstance(value, Tensor):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
        if value.shape[:-2] == (3,) and value.dtype in (torch.uint8, torch.float32):
            settings = None  # it is as `read_image` gives it
        pixels = _checked_array((value.permute(1, 2, 0) if value.ndim == 3 else value).numpy(), value.shape, settings)
    elif isinstance(value, np.ndarray):
        pixels = _checked_array(value, value.shape, settings)
    else:
        raise InputError(f"an image is a path, a PIL image, an array or a tensor, not {type(value).__name__}")
    return _as_tensor(_seen(pixels, settings.bands if settings else None, "image"), settings)


def to_pil(image: Tensor) -> Image.Image:
    """(3, H, W) as `read_image` gives it -> an 8-bit picture."""
    pixels = image if image.dtype == torch.uint8 else (image * 255).round().clamp(0, 255).byte()
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def encoded(picture: Image.Image, format: str = "PNG", **options: Any) -> bytes:
    picture.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()
