"""One mask file: its stored values, and whether it looks like a mask at all."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image

from transom.data.media.images import decoding_slot, open_image, orientation_of, turn_upright
from transom.errors import FileError

GREY = 0x010101  # a packed colour is 0xRRGGBB
RGB, CLEAR = 0xFFFFFF, 0xFF000000  # a fourth byte holds 255 less the alpha
HARD_EDGES = "export the masks again as PNG without smoothing, and resize them only by nearest neighbour"
PHOTO, COLOURS, IDS = range(3)
_BAND = 256  # rows at a time, so that a large mask is never held as numbers all at once


class Opened(NamedTuple):
    image: Image.Image
    orientation: int
    lossy: bool


@contextmanager
def open_mask(file: str) -> Iterator[Opened]:
    """The values as stored: no colour profile or transparency is applied."""
    with open_image(file) as source:
        if isinstance(source, Image.Image):
            yield Opened(source, orientation_of(source), source.format in ("JPEG", "MPO"))
            return
        values, palette = source.stored()
        if source.planes > 1 or values.shape[2] > 4:
            raise FileError(file, f"has {values.shape[2]} pages or bands; save a mask as one band of ids")
        if values.dtype == bool:
            values = source.bands() if palette is None else values.astype(np.uint8)
        elif values.dtype != np.uint8:
            if not np.array_equal(whole := values.astype(np.int32), values):
                raise FileError(file, "holds floating-point values; save the ids as an 8-bit PNG")
            values = whole[..., :1]
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        if palette is not None:
            image.putpalette(palette[:256].tobytes())
        yield Opened(image, orientation_of(source), source.first.compression in (6, 7))


def colours_of(image: Image.Image) -> np.ndarray:
    """Packed colours (H, W), with their transparency above them. All that is wholly transparent is `CLEAR`."""
    pixels = np.asarray(image.convert("RGBA"))
    packed = pixels[..., 0].astype(np.uint32) << 16 | pixels[..., 1].astype(np.uint32) << 8 | pixels[..., 2]
    if "A" not in image.mode:
        return packed
    return packed * (pixels[..., 3] > 0) | (~pixels[..., 3]).astype(np.uint32) << 24


def ids_of(image: Image.Image, lossy: bool = False) -> np.ndarray:
    if image.mode == "1" or lossy:
        return np.asarray(image.convert("L"))
    return np.asarray(image) if len(image.getbands()) == 1 else (colours_of(image) & 0xFF).astype(np.uint8)


def bands_of(image: Image.Image, overlap: int = 0) -> Iterator[Image.Image]:
    for top in range(0, image.height, _BAND):
        yield image.crop((0, top, image.width, min(image.height, top + _BAND + overlap)))


def _count(values: np.ndarray) -> dict[int, int]:
    if values.dtype == np.uint8:
        return {value: count for value, count in enumerate(Image.fromarray(values).histogram()) if count}
    # Masks are long runs, so only each run's first value is sorted.
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    distinct, which = np.unique(flat[starts], return_inverse=True)
    return dict(
        zip(distinct.tolist(), np.bincount(which, np.diff(starts, append=flat.size)).astype(int).tolist(), strict=True)
    )


def _solid(values: np.ndarray) -> set[int]:
    across = (values[:, :-2] == values[:, 1:-1]) & (values[:, 1:-1] == values[:, 2:])
    middle = values[:, 1:-1]
    filled = across[:-2] & across[1:-1] & across[2:] & (middle[:-2] == middle[1:-1]) & (middle[1:-1] == middle[2:])
    return set(_count(middle[1:-1][filled][None])) if filled.any() else set()


class Contents(NamedTuple):
    file: str
    shape: tuple[int, int]
    ids: dict[int, int] | None  # value -> pixels; none for a mask in colour
    colours: dict[int, int]  # packed colour -> pixels
    solid: set[int]  # the ids, or else colours, that fill a 3x3 square somewhere
    palette: dict[int, int]  # the colour of each id that it holds, if it has a palette
    lossy: bool
    layers: dict[int, int] | None = None  # `colours` with their transparency, where it has any

    @property
    def needs_alpha(self) -> bool:
        """Whether only transparency tells two of its regions apart. A few pixels along an edge are no region."""
        alike = Counter(value & RGB for value, count in (self.layers or {}).items() if count >= 9)
        return any(count > 1 for count in alike.values())


def inspect_mask(file: str, find_solid: bool) -> Contents:
    with open_mask(file) as (image, orientation, lossy), decoding_slot(image.width * image.height):
        if "A" in image.mode and len(alphas := set(_count(np.asarray(image.getchannel("A")))) - {0, 255}) > 1:
            raise FileError(file, f"has soft edges, with alpha {min(alphas)} among others; {HARD_EDGES}")
        one_band = lossy or len(image.getbands()) == 1
        counts, solid = Counter[int](), set[int]()
        for band in bands_of(image, overlap=2):
            values = ids_of(band, lossy) if one_band else colours_of(band)
            counts.update(_count(values[:_BAND]))
            solid |= _solid(values) if find_solid else set()
            if len(counts) > 1 << 16:
                raise FileError(file, f"has more than 65,536 colours, so it is a picture and not a mask; {HARD_EDGES}")
        palette = image.getpalette() or []
        shape = (image.width, image.height) if orientation > 4 else (image.height, image.width)
        image.close()
    if one_band:
        shown = {value: int.from_bytes(palette[3 * value : 3 * value + 3]) for value in counts if palette}
        colours = Counter[int]()
        for value, count in counts.items():
            colours[shown.get(value, value * GREY)] += count
        return Contents(file, shape, dict(sorted(counts.items())), colours, solid, shown, lossy)
    colours, layers = Counter[int](), dict(counts) if max(counts) > RGB else None
    for value, count in sorted(counts.items()):
        colours[value & RGB] += count
    if any(colour != (colour & 0xFF) * GREY for colour in colours):
        return Contents(file, shape, None, colours, {value & RGB for value in solid}, {}, False, layers)
    ids = {colour & 0xFF: count for colour, count in colours.items()}
    return Contents(file, shape, ids, colours, {colour & 0xFF for colour in solid}, {}, False, layers)


def read_values(file: str, colour: bool) -> np.ndarray:
    """Upright ids or packed colours, (H, W)."""
    with open_mask(file) as (image, orientation, lossy):
        return turn_upright(colours_of(image) if colour else ids_of(image, lossy), orientation)


def read_region(file: str) -> np.ndarray:
    """(H, W), upright: where a mask of one class or one object is not empty."""
    with open_mask(file) as (image, orientation, lossy):
        if "A" in image.mode and (alpha := np.asarray(image.getchannel("A"))).min() == 0:
            values = alpha
        elif len(image.getbands()) == 1:
            values = np.asarray(image.convert("L") if image.mode == "1" else image)
        else:
            values = np.asarray(image.convert("RGB")).max(2)
    top = 255 if lossy else int(values.max())
    counts = _count(values)
    between = [
        count for value, count in counts.items() if value != top and (top < 32 or 32 <= value < top - 32) and value
    ]
    if between and (len(counts) <= 4 or top < 32 or sum(between) > values.size / 4) and not lossy:
        raise FileError(file, "holds several values, but a mask of one class or one object needs just 0 and one other")
    return turn_upright(values > top / 2, orientation)


class Appearance(NamedTuple):
    """What one file of a series shows."""

    kind: int = PHOTO
    file: str = ""
    size: tuple[int, ...] = ()
    mode: str = ""
    values: int = 0  # how many differ
    small_ids: bool = False  # too dark to be meant for the eye

    @property
    def blank(self) -> bool:
        return self.values == 1


def _look(file: str) -> Appearance:
    with open_mask(file) as (image, _, lossy):
        size, mode = tuple(sorted(image.size)), image.mode
        image.draft(None, (256, 256))
        small = image.resize((min(image.width, 256), min(image.height, 256)), Image.Resampling.NEAREST)
    if mode == "P" or mode.startswith("I"):
        values = grey = np.asarray(small)
        is_grey = True
    else:
        values, grey = colours_of(small), np.asarray(small.convert("L"))
        if CLEAR in values and len(np.unique(values & RGB)) == 1:  # it is drawn in its transparency alone
            grey = np.asarray(small.getchannel("A"))
            values = grey * np.uint32(GREY)
        values = (values & RGB).astype(np.int32)
        is_grey = np.mean(np.abs((values >> 16) - (values & 0xFF)) + np.abs((values >> 8 & 0xFF) - grey) <= 8) > 0.99
    distinct, flat = len(np.unique(values)), np.mean(values[:, 1:] == values[:, :-1]) if values.shape[1] > 1 else 1
    small_ids = is_grey and not lossy and mode != "P" and grey[grey != 255].max(initial=0) in range(1, 32)
    two_tone = (
        is_grey and mode != "P" and np.mean((grey < 24) | (grey > 231)) > 0.9 and grey.min() < 24 < 231 < grey.max()
    )
    if distinct == 1:
        kind = IDS if is_grey and (grey.max() < 32 or grey.max() == 255) else PHOTO
    elif two_tone or small_ids or (is_grey and distinct <= 64 and flat >= 0.5):
        kind = IDS
    else:
        kind = COLOURS if flat >= (0.5 if distinct <= 64 else 0.85) else PHOTO
    return Appearance(kind, file, size, mode, distinct, bool(small_ids))


def look_at(files: list[str]) -> Appearance:
    """The first of a few, spread over `files`, that opens and is not blank."""
    found = Appearance()
    for file in files[:: len(files) // 12 + 1]:
        try:
            found = _look(file)
        except FileError:
            continue
        if not found.blank:
            break
    return found
