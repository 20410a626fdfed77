"""From stored values to what a viewer shows: colour profiles, transparency, and the range of deep images."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

FULL_RANGE = 65535
Levels = tuple[float, float]  # the values that become 0 and 1
BIT_DEPTHS = [(0, 2**bits - 1) for bits in range(8, 17)]


def opaque(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """`None` for sRGB itself, and for a profile that is damaged or for another mode, which viewers pass over."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB" if mode == "CMYK" else mode)
    except (OSError, ImageCms.PyCMSError):
        return None


def shown(image: Image.Image, profile: bytes | None) -> np.ndarray:
    """(H, W, C): sRGB with alpha where there is any, or one band of a deep grey image."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)[..., None]
    mode = "RGBA" if image.has_transparency_data else "CMYK" if image.mode == "CMYK" else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    if transform := profile and _to_srgb(profile, mode):
        image = transform.apply(image)
    return np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)


def in_srgb(pixels: np.ndarray, profile: bytes | None) -> np.ndarray:
    """(H, W, C) under its profile, at its own depth."""
    if not (profile and pixels.shape[2] > 2 and pixels.dtype in (np.uint8, np.uint16) and _to_srgb(profile, "RGB")):
        return pixels
    import imagecodecs  # Pillow's transforms have only 8 bits

    colour = np.ascontiguousarray(pixels[..., :3])
    colour = imagecodecs.cms_transform(colour, profile, imagecodecs.cms_profile("srgb"), colorspace="rgb")
    return np.concatenate([colour, pixels[..., 3:]], 2)


def on_white(pixels: np.ndarray) -> np.ndarray:
    """(H, W, 2 or 4) -> (H, W, 1 or 3). Other shapes have no alpha, and stay."""
    if pixels.shape[2] % 2:
        return pixels
    top = opaque(pixels.dtype)
    if pixels[..., -1].min() == top:
        return pixels[..., :-1]
    if pixels.dtype == np.uint8 and pixels.shape[2] == 4:
        image = Image.fromarray(pixels)
        return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]
    alpha = pixels[..., -1:].astype(np.float32) / top
    mixed = pixels[..., :-1] * alpha + top * (1 - alpha)
    return (mixed if top == 1 else mixed.round()).astype(pixels.dtype)


def value_range(pixels: np.ndarray) -> Levels:
    finite = pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def is_unit_range(lowest: float, highest: float) -> bool:
    return lowest >= -1e-3 and highest <= 1 + 1e-3


def levels_for(lowest: float, highest: float, floats: bool) -> Levels:
    """The levels of a training set whose deep images span these values."""
    if floats and is_unit_range(lowest, highest):
        return 0, FULL_RANGE
    if not floats and lowest >= 0 and highest <= FULL_RANGE:
        return 0, (1 << max(8, int(highest).bit_length())) - 1
    return lowest, highest if highest > lowest else lowest + 1


def to_unit_range(pixels: np.ndarray, levels: Levels) -> np.ndarray:
    """Deep pixels as float32 from 0 to 1. Values that are not numbers are black."""
    floats = pixels.dtype.kind == "f"
    if pixels.dtype != np.uint16 and levels in BIT_DEPTHS:
        # The levels are only a bit depth, which says nothing of floats or of values beyond 16 bits.
        own = value_range(pixels)
        if floats and is_unit_range(*own):
            levels = 0, 1
        elif levels[1] == FULL_RANGE and (floats or own[0] < 0 or own[1] > FULL_RANGE):
            levels = levels_for(*own, floats)
    black, white = levels
    scaled = (pixels.astype(np.float32) - np.float32(black)) / np.float32(white - black)
    return (np.nan_to_num(scaled, copy=False) if floats else scaled).clip(0, 1)
