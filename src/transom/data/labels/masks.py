"""A data set's masks: reading them all once, and each again as class ids."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from transom.console import progress
from transom.data.dataset import IGNORE, DataSet, Instance, MaskCoding, Sample
from transom.data.labels.class_lists import ClassList
from transom.data.labels.mask_codes import choose_codes, describe
from transom.data.labels.objects import decode_mask, masked_object, outline_of, to_rle
from transom.data.labels.run_lengths import mask_area
from transom.data.media.images import MAX_PIXELS, turn_upright
from transom.data.media.mask_files import CLEAR, HARD_EDGES, Contents, inspect_mask, read_values
from transom.errors import FileError

_COARSE = 256  # the side of the grid on which shares of an image are measured


def _inspect_all(samples: list[Sample], find_solid: bool) -> list[Contents]:
    masks, inspect = [], partial(inspect_mask, find_solid=find_solid)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool, progress("reading masks", len(samples)) as advance:
        for mask in pool.map(inspect, [str(sample.mask) for sample in samples]):
            masks.append(mask)
            advance()
    return masks


def interpret_masks(data: DataSet, listed: ClassList | None) -> None:
    """Read every mask, and fill in the classes, their codes and their pixel counts."""
    samples = list(data.samples())
    masks = _inspect_all(samples, find_solid=listed is None or len(listed.names) <= 2)
    data.classes, data.mask_codes, data.colour_masks, problems = choose_codes(masks, listed)
    data.named_classes = listed is not None
    data.problems += problems
    if len(data.classes) > IGNORE:
        raise FileError(
            masks[0].file, f"the masks have {len(data.classes)} classes, and the limit is 255; {HARD_EDGES}"
        )
    for sample, mask in zip(samples, masks, strict=True):
        sample.stated, pixels = mask.shape, dict[int, int]()
        for value, count in ((mask.layers or mask.colours) if data.colour_masks else mask.ids or {}).items():
            if value not in data.mask_codes:
                known = f"the {len(data.classes)} classes of {listed.source}" if listed else "the ids 0 to 255"
                shown = describe(value, data.colour_masks)
                raise FileError(mask.file, f"holds {shown}, which is not among {known}; list it, or {HARD_EDGES}")
            pixels[data.mask_codes[value]] = pixels.get(data.mask_codes[value], 0) + count
        sample.pixels = tuple((label, count) for label, count in pixels.items() if label != IGNORE)


def paint_objects(sample: Sample) -> np.ndarray:
    """(H, W) of a scanned sample's classes. Smaller objects lie on top, and crowds are as good as any object."""
    labels = np.full(sample.shape, sample.backdrop, np.uint8)
    for each in sorted(sample.objects, key=lambda each: -(each.box[2] - each.box[0]) * (each.box[3] - each.box[1])):
        labels[decode_mask(outline_of(each), sample.shape).astype(bool)] = each.label
    if sample.ignored:
        labels[decode_mask(outline_of(sample.ignored), sample.shape).astype(bool)] = IGNORE
    return labels


def painted_pixels(sample: Sample) -> tuple[tuple[int, int], ...]:
    """`Sample.pixels` for a scanned sample that has objects in place of a mask."""
    counts = np.bincount(paint_objects(sample).ravel())[:IGNORE].tolist()
    return tuple((label, count) for label, count in enumerate(counts) if count)


def _decoded(values: np.ndarray, codes: dict[int, int]) -> np.ndarray:
    if values.dtype == np.uint8:
        return np.array([codes.get(value, IGNORE) for value in range(256)], np.uint8)[values]
    known = sorted(codes)
    return np.array([*(codes[value] for value in known), IGNORE], np.uint8)[np.searchsorted(known, values)]


def read_mask(sample: Sample, codes: dict[int, int], colour: bool) -> np.ndarray:
    """Class ids (H, W) in uint8, upright like the image."""
    if sample.mask is None:
        return _decoded(paint_objects(sample), codes)
    own = sample.coding
    values = turn_upright(read_values(sample.mask, own.colour if own else colour), sample.label_turn)
    return _decoded(_decoded(values, own.codes) if own else values, codes)


def recode_masks(data: DataSet, new: dict[int, int]) -> None:
    """Give the masks' classes `new` numbers. Each sample then has its own coding, and may join any other set."""
    shared = MaskCoding(data.mask_codes, data.colour_masks)
    before = {id(sample.coding): sample.coding or shared for sample in data.samples()}
    after = {
        key: MaskCoding({value: new.get(label, IGNORE) for value, label in old.codes.items()}, old.colour)
        for key, old in before.items()
    }
    for sample in data.samples():
        if sample.mask:
            sample.coding = after[id(sample.coding)]
        counts = Counter[int]()
        for label, count in sample.pixels:
            counts[new[label]] += count
        sample.pixels, sample.backdrop = tuple(counts.items()), new.get(sample.backdrop, IGNORE)
        sample.objects = [each._replace(label=new[each.label]) for each in sample.objects]
    data.mask_codes, data.colour_masks = {label: label for label in new.values()}, False


def _covered_share(sample: Sample) -> float:
    height, width = (_COARSE, _COARSE) if sample.relative else map(int, sample.stated or (0, 0))
    outlines = [each.outline for each in sample.objects if each.outline]
    if not 0 < height * width <= MAX_PIXELS:
        return 0
    if sample.relative:
        outlines = [[np.multiply(polygon, _COARSE) for polygon in outline] for outline in outlines]
    return sum(mask_area(to_rle(outline, (height, width))) for outline in outlines) / (height * width)


def _leave_no_background(data: DataSet) -> bool:
    """Whether the outlines fill their images, as a segmenter's pre-labels do, but for gaps that correcting leaves."""
    samples = list(data.samples())
    shares = [_covered_share(sample) for sample in samples[:: max(1, len(samples) // 32)]]
    return len(data.classes) > 1 and bool(shares) and bool(np.median(shares) > 0.99 and np.quantile(shares, 0.1) > 0.8)


def objects_as_masks(data: DataSet) -> None:
    """Outlines become classes of pixels, on a background that is class 0. They are painted when they are needed."""
    background = next((name for name in data.classes if name.strip("_").lower() == "background"), "background")
    if background not in data.classes and _leave_no_background(data):
        classes, backdrop = data.classes, IGNORE
    else:
        classes, backdrop = [background, *(name for name in data.classes if name != background)], 0
    if len(classes) > IGNORE:
        raise FileError(data.root, f"has {len(classes)} classes, and the limit for masks is 255")
    new = [classes.index(name) for name in data.classes]
    for sample in data.samples():
        sample.objects = [each._replace(label=new[each.label]) for each in sample.objects]
        sample.backdrop = backdrop
    data.kind, data.classes, data.mask_codes = "masks", classes, {label: label for label in range(len(classes))}


def numbers_instances(data: DataSet) -> bool:
    """Whether each mask's values are 1 to some count, and the counts vary as those of classes seldom do."""
    found = [sorted(label for label, _ in sample.pixels if label) for sample in data.samples()]
    counted = not data.named_classes and all(labels == list(range(1, len(labels) + 1)) for labels in found)
    return counted and not data.colour_masks and len({len(labels) for labels in found if labels}) >= 3


def instances_in(file: str) -> tuple[list[Instance], tuple[int, int]]:
    """One object for each value but 0, and the mask's shape."""
    contents = inspect_mask(file, find_solid=False)
    in_colour = contents.ids is None or contents.needs_alpha
    values = read_values(file, in_colour)
    found = (contents.layers or contents.colours) if in_colour else contents.ids or {}
    void = {CLEAR} if contents.needs_alpha else {0, CLEAR, IGNORE} if contents.palette else {0, CLEAR}
    return [masked_object(0, values == value) for value in sorted(found) if value not in void], values.shape
