"""Boxes and outlines: cleaning, turning and drawing them into masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval.core import mask as coco_mask

from transom.data.dataset import Annotation, Problem, Sample
from transom.data.images import turn_upright
from transom.errors import FileError

Shape = tuple[int, int]  # height, width


def clean_outline(outline: Any) -> Any:
    """COCO's `segmentation` as RLE or a list of real polygons; `None` for its empty forms."""
    if isinstance(outline, dict):
        return {"size": [int(side) for side in outline["size"]], "counts": outline["counts"]} if outline else None
    if outline and not isinstance(outline[0], list):
        outline = [outline]
    polygons = [np.array(polygon, np.float64).reshape(-1, 2).ravel() for polygon in outline or () if len(polygon) >= 6]
    return polygons or None


def to_rle(outline: Any, shape: Shape) -> dict[str, Any]:
    if isinstance(outline, list):
        # Drawing takes time in proportion to an edge's length, wherever that edge lies.
        reach = 4 * max(shape)
        polygons = [np.nan_to_num(polygon).clip(-reach, reach).tolist() for polygon in outline]
        return coco_mask.merge(coco_mask.frPyObjects(polygons, *shape))
    return coco_mask.frPyObjects(outline, *outline["size"]) if isinstance(outline["counts"], list) else outline


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    """(H, W) -> compressed RLE that JSON can hold."""
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def decode_mask(outline: Any, shape: Shape) -> np.ndarray:
    return coco_mask.decode(to_rle(outline, shape))


def outline_of(each: Annotation) -> Any:
    """Its outline, or for a bare box among outlined objects that box."""
    x0, y0, x1, y1 = each.box
    return each.outline or [[x0, y0, x1, y0, x1, y1, x0, y1]]


def outline_box(outline: Any) -> Sequence[float]:
    """x, y, width, height."""
    if outline is None:
        raise KeyError("bbox")
    if isinstance(outline, dict):
        return coco_mask.toBbox(to_rle(outline, outline["size"])).tolist()
    points = np.concatenate(outline).reshape(-1, 2)
    return [*points.min(0), *np.ptp(points, axis=0)]


def _turn_points(values: Any, orientation: int, shape: Shape) -> np.ndarray:
    """Flat x, y pairs under an EXIF turn that ends at `shape`."""
    points = np.array(values, np.float64).reshape(-1, 2)[:, :: -1 if orientation > 4 else 1]
    flips = [orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)]
    return np.where(flips, np.array(shape[::-1]) - points, points).ravel()


def turn_object(each: Annotation, orientation: int, shape: Shape) -> Annotation:
    """The object under an EXIF turn that ends at `shape`."""
    x0, y0, x1, y1 = _turn_points(each.box, orientation, shape).tolist()
    outline = each.outline
    if isinstance(outline, dict):
        outline = encode_mask(turn_upright(decode_mask(outline, outline["size"]), orientation))
    elif outline:
        outline = [_turn_points(polygon, orientation, shape) for polygon in outline]
    return each._replace(box=(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)), outline=outline)


def _in_pixels(each: Annotation, shape: Shape) -> Annotation:
    def stretch(values: Any) -> np.ndarray:
        return (np.reshape(values, (-1, 2)) * shape[::-1]).ravel()

    x0, y0, x1, y1 = stretch(each.box).tolist()
    return each._replace(box=(x0, y0, x1, y1), outline=each.outline and [stretch(p) for p in each.outline])


def settle_objects(sample: Sample) -> list[Problem]:
    """Bring a scanned sample's objects into its upright pixels, clipping or dropping what does not fit."""
    height, width = sample.shape
    kept, clipped = [], 0
    for each in sample.objects:
        if sample.relative:
            each = _in_pixels(each, sample.shape)
        if sample.label_turn != 1:
            each = turn_object(each, sample.label_turn, sample.shape)
        if isinstance(each.outline, dict) and tuple(each.outline["size"]) != sample.shape:
            raise FileError(sample.name, f"is {height}x{width}, but an object's mask is {each.outline['size']}")
        x0, y0, x1, y1 = each.box
        box = (max(x0, 0.0), max(y0, 0.0), min(x1, float(width)), min(y1, float(height)))
        if box[2] > box[0] and box[3] > box[1]:
            clipped += min(x0, y0, width - x1, height - y1) < -0.5  # less is rounding
            kept.append(each if box == each.box else each._replace(box=box))
    dropped, sample.objects, sample.relative = len(sample.objects) - len(kept), kept, False
    counts = {"with no area in the image, dropped": dropped, "past the image's edge, clipped": clipped}
    return [Problem(sample.name, f"{n} {'box' if n == 1 else 'boxes'} {what}") for what, n in counts.items() if n]
