"""Mask files: what their values mean is decided once, from the whole set."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from transom.console import progress
from transom.data.class_lists import ClassList
from transom.data.dataset import IGNORE, DataSet, Sample
from transom.data.images import open_image, orientation_of, turn_upright
from transom.errors import FileError

_VOC_VOID = 0xE0E0C0
_GREY = 0x010101
_HARD_EDGES = "export the masks again as PNG without smoothing, and resize them only by nearest neighbour"


class _Contents(NamedTuple):
    shape: tuple[int, int]
    ids: dict[int, int] | None  # value -> pixels; none for a mask in colour
    colours: dict[int, int]  # packed colour -> pixels
    solid: set[int]  # the ids, or else colours, that fill a 3x3 square somewhere
    palette: bool


def _colours(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image.convert("RGBA"))
    packed = pixels[..., 0].astype(np.int32) << 16 | pixels[..., 1].astype(np.int32) << 8 | pixels[..., 2]
    return packed * (pixels[..., 3] > 0) if "A" in image.mode else packed


def _ids(image: Image.Image) -> np.ndarray:
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    return np.asarray(image) if len(image.getbands()) == 1 else _colours(image) & 0xFF


def _count(values: np.ndarray) -> dict[int, int]:
    if values.dtype == np.uint8:
        return {value: count for value, count in enumerate(Image.fromarray(values).histogram()) if count}
    return dict(zip(*(part.tolist() for part in np.unique(values, return_counts=True)), strict=True))


def _solid(values: np.ndarray) -> set[int]:
    across = (values[:, :-2] == values[:, 1:-1]) & (values[:, 1:-1] == values[:, 2:])
    middle = values[:, 1:-1]
    filled = across[:-2] & across[1:-1] & across[2:] & (middle[:-2] == middle[1:-1]) & (middle[1:-1] == middle[2:])
    return set(_count(middle[1:-1][filled][None])) if filled.any() else set()


def _inspect(file: str, find_solid: bool) -> _Contents:
    with open_image(file) as image:
        if image.format in ("JPEG", "MPO"):
            values = sorted(_count(np.asarray(image.convert("L"))))
            raise FileError(file, f"is a JPEG, which blurs ids (it holds {values[:8]}...); {_HARD_EDGES}")
        if "A" in image.mode and len(alphas := set(_count(np.asarray(image.getchannel("A")))) - {0, 255}) > 1:
            raise FileError(file, f"has soft edges, with alpha {min(alphas)} among others; {_HARD_EDGES}")
        if image.mode == "F":
            raise FileError(file, "holds floating-point values; save the ids as an 8-bit PNG")
        ids: dict[int, int] | None
        if len(image.getbands()) == 1:
            ids = _count(values_seen := _ids(image))
            palette = image.getpalette() or []
            colours: dict[int, int] = Counter()
            for value, count in ids.items():
                shown = int.from_bytes(palette[3 * value : 3 * value + 3]) if palette else value * _GREY
                colours[shown] += count
        else:
            colours = _count(values_seen := _colours(image))
            grey = all(colour == (colour & 0xFF) * _GREY for colour in colours)
            ids = {colour & 0xFF: count for colour, count in colours.items()} if grey else None
            values_seen = values_seen & 0xFF if grey else values_seen
        height, width = turn_upright(values_seen, orientation_of(image)).shape
        solid = _solid(values_seen) if find_solid else set()
        return _Contents((height, width), ids, colours, solid, image.mode == "P")


def _describe(value: int, colour: bool) -> str:
    return f"#{value:06x}" if colour else str(value)


def _check_hard_edges(files: list[str], masks: list[_Contents], found: set[int], colour: bool) -> None:
    """With no class list to check against, smoothing shows as several values that only ever lie in thin lines."""
    solid = {value * _GREY if colour and mask.ids else value for mask in masks for value in mask.solid}
    thin = found - solid
    consecutive_ids = not colour and max(found - {IGNORE}, default=0) < min(len(found), 200)
    if solid and len(thin) > 1 and not consecutive_ids and not all(mask.palette for mask in masks):
        value = min(thin)
        file = next(
            f for f, mask in zip(files, masks, strict=True) if value in (mask.colours if colour else mask.ids or ())
        )
        raise FileError(
            file,
            f"looks anti-aliased: {_describe(value, colour)} and {len(thin) - 1} other values lie only along edges; "
            f"{_HARD_EDGES}. If they are classes, list them in classes.txt or labelmap.txt",
        )


def _choose_codes(
    found: set[int], colour: bool, listed: ClassList | None, zero_is_void: bool
) -> tuple[list[str], dict[int, int]]:
    """The class names, and the class of each stored value."""
    names = listed.names if listed else []
    if colour and listed and listed.colours:
        return names, {_VOC_VOID: IGNORE} | {value: index for index, value in enumerate(listed.colours)}
    if colour:
        return [_describe(value, True) for value in sorted(found)], {v: i for i, v in enumerate(sorted(found))}
    if zero_is_void:
        return names, {0: IGNORE} | {index + 1: index for index in range(len(names))}
    if IGNORE in found and found <= {0, IGNORE} and len(names) <= 2:
        return ["background", "foreground"][: 2 - len(names)] + names, {0: 0, IGNORE: 1}
    names = names or [str(index) for index in range(max((v for v in found if v < IGNORE), default=0) + 1)]
    return names, {index: index for index in range(len(names))} | {IGNORE: IGNORE}


def interpret_masks(data: DataSet, listed: ClassList | None, zero_is_void: bool = False) -> None:
    """Read every mask, and fill in the classes, their codes and their pixel counts."""
    samples = [sample for found in data.splits.values() for sample in found]
    files, masks = [str(sample.mask) for sample in samples], []
    with ThreadPoolExecutor() as pool, progress("reading masks", len(files)) as advance:
        for mask in pool.map(partial(_inspect, find_solid=listed is None), files):
            masks.append(mask)
            advance()
    shown = {value for mask in masks for value in mask.colours}
    colour = any(mask.ids is None for mask in masks) or bool(listed and shown <= {*(listed.colours or ()), _VOC_VOID})
    counts = [mask.colours if colour else mask.ids or {} for mask in masks]
    found = {value for count in counts for value in count}
    if listed is None:
        _check_hard_edges(files, masks, found, colour)
    if colour and listed and not listed.colours:
        raise FileError(
            listed.source, "gives no colours, but the masks are in colour; use a labelmap.txt, or remove it"
        )
    data.colour_masks = colour
    data.classes, data.mask_codes = _choose_codes(found, colour, listed, zero_is_void)
    data.named_classes = listed is not None
    if len(data.classes) > IGNORE:
        raise FileError(files[0], f"the masks have {len(data.classes)} classes, and the limit is 255; {_HARD_EDGES}")
    for sample, mask, count in zip(samples, masks, counts, strict=True):
        sample.stated = mask.shape
        for value in count:
            if value not in data.mask_codes:
                known = f"the {len(data.classes)} classes of {listed.source}" if listed else "the ids 0 to 255"
                cause = f"holds {_describe(value, colour)}, which is not among {known}; list it, or {_HARD_EDGES}"
                raise FileError(sample.mask, cause)
        sample.pixels = tuple((data.mask_codes[v], n) for v, n in count.items() if data.mask_codes[v] != IGNORE)


def read_mask(sample: Sample, codes: dict[int, int], colour: bool) -> np.ndarray:
    """Class ids (H, W) in uint8, upright like the image."""
    with open_image(str(sample.mask)) as image:
        values = _colours(image) if colour else _ids(image)
        values = turn_upright(turn_upright(values, orientation_of(image)), sample.label_turn)
    if not colour:
        return np.array([codes.get(value, IGNORE) for value in range(256)], np.uint8)[values.astype(np.uint8)]
    known = sorted(codes)
    return np.array([codes[value] for value in known], np.uint8)[np.searchsorted(known, values)]
