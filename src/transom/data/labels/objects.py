"""Boxes and outlines: cleaning, turning and drawing them into masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.data.dataset import Instance, Problem, Sample
from transom.data.labels.run_lengths import whole_mask
from transom.data.media.images import MAX_PIXELS, turn_upright
from transom.errors import FileError

Shape = tuple[int, int]  # height, width


def _coco() -> Any:
    from faster_coco_eval.core import mask  # slow to import, and most predictions do without it

    return mask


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
        return _coco().merge(_coco().frPyObjects(polygons, *shape))
    return _coco().frPyObjects(outline, *outline["size"]) if isinstance(outline["counts"], list) else outline


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    """(H, W) -> compressed RLE that JSON can hold."""
    rle = _coco().encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def decode_mask(outline: Any, shape: Shape) -> np.ndarray:
    return whole_mask(to_rle(outline, shape))


def masked_object(label: int, mask: np.ndarray) -> Instance:
    return _encoded_object(label, encode_mask(mask))


def _encoded_object(label: int, outline: dict[str, Any]) -> Instance:
    x, y, width, height = outline_box(outline)
    return Instance(label, (x, y, x + width, y + height), outline)


def encode_patch(patch: np.ndarray, left: int, top: int, shape: Shape) -> dict[str, Any]:
    """`encode_mask` for an image of `shape` that is empty but for `patch`, (h, w), at that place."""
    height, width = shape
    patch = patch[max(0, -top) :, max(0, -left) :]
    left, top = max(0, left), max(0, top)
    patch = patch[: max(0, height - top), : max(0, width - left)] > 0
    # The runs come from the patch alone, since the image may be thousands of times as large.
    columns, rows = np.divmod(np.flatnonzero(np.diff(patch.T, prepend=False, append=False)), len(patch) + 1)
    edges, counts = np.unique((left + columns) * height + top + rows, return_counts=True)
    runs = np.diff(edges[(counts == 1) & (edges < height * width)], prepend=0, append=height * width)
    rle = _coco().frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)
    return {"size": [height, width], "counts": rle["counts"].decode()}


def pasted_object(patch: np.ndarray, left: int, top: int, shape: Shape) -> Instance:
    """The object whose mask is `patch`, at that place in an image of `shape`. Its label is still to be set."""
    if not 0 < shape[0] * shape[1] <= MAX_PIXELS:
        raise ValueError(f"a mask's image is said to be {shape[1]}x{shape[0]}")
    return _encoded_object(-1, encode_patch(patch, left, top, shape))


def outlined_object(points: Any) -> Instance:
    """The object within a polygon of (x, y) points. Its label is still to be set."""
    corners = np.array(points, np.float64).reshape(-1, 2)
    (x0, y0), (x1, y1) = corners.min(0).tolist(), corners.max(0).tolist()
    return Instance(-1, (x0, y0, x1, y1), [corners.ravel()] if len(corners) > 2 else None)


def ellipse(centre: Sequence[float], radii: Sequence[float]) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], 1) * radii + centre


def rotated(points: Any, degrees: float, pivot: Sequence[float]) -> np.ndarray:
    """(N, 2) points, turned clockwise as seen in an image."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (np.array(points, np.float64) - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot


def turned_box(box: Sequence[float], degrees: float) -> tuple[float, float, float, float]:
    """The upright box around one that is turned about its centre."""
    x0, y0, x1, y1 = box
    corners = rotated([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], degrees, ((x0 + x1) / 2, (y0 + y1) / 2))
    return outlined_object(corners.round(6)).box


def joined_object(parts: Sequence[Instance], shape: Shape) -> Instance:
    """One object of several shapes, as where something hides its middle."""
    if len(parts) == 1:
        return parts[0]
    if any(isinstance(each.outline, dict) for each in parts):
        joined = masked_object(-1, np.any([decode_mask(outline_of(each), shape) for each in parts], 0))
    else:
        outline = [polygon for each in parts for polygon in outline_of(each)]
        outlined = any(each.outline for each in parts)
        joined = outlined_object([each.box for each in parts])._replace(outline=outline if outlined else None)
    return joined._replace(crowd=parts[0].crowd, entry=parts[0].entry)


def outline_of(each: Instance) -> Any:
    """Its outline, or for a bare box among outlined objects that box."""
    x0, y0, x1, y1 = each.box
    return each.outline or [[x0, y0, x1, y0, x1, y1, x0, y1]]


def outline_box(outline: Any) -> Sequence[float]:
    """x, y, width, height."""
    if outline is None:
        raise KeyError("bbox")
    if isinstance(outline, dict):
        return _coco().toBbox(to_rle(outline, outline["size"])).tolist()
    points = np.concatenate(outline).reshape(-1, 2)
    return [*points.min(0), *np.ptp(points, axis=0)]


def _turn_points(values: Any, orientation: int, shape: Shape) -> np.ndarray:
    """Flat x, y pairs under an EXIF turn that ends at `shape`."""
    points = np.array(values, np.float64).reshape(-1, 2)[:, :: -1 if orientation > 4 else 1]
    flips = [orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)]
    return np.where(flips, np.array(shape[::-1]) - points, points).ravel()


def turn_object(each: Instance, orientation: int, shape: Shape) -> Instance:
    """The object under an EXIF turn that ends at `shape`."""
    x0, y0, x1, y1 = _turn_points(each.box, orientation, shape).tolist()
    outline = each.outline
    if isinstance(outline, dict):
        outline = encode_mask(turn_upright(decode_mask(outline, outline["size"]), orientation))
    elif outline:
        outline = [_turn_points(polygon, orientation, shape) for polygon in outline]
    return each._replace(box=(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)), outline=outline)


def _in_pixels(each: Instance, shape: Shape) -> Instance:
    (height, width), (x0, y0, x1, y1) = shape, each.box
    outline = each.outline and [(np.reshape(polygon, (-1, 2)) * (width, height)).ravel() for polygon in each.outline]
    return Instance(each.label, (x0 * width, y0 * height, x1 * width, y1 * height), outline, *each[3:])


def settle_objects(sample: Sample) -> list[Problem]:
    """Bring a scanned sample's objects into its upright pixels, clipping or dropping what does not fit."""
    if sample.ignored and sample.label_turn != 1:
        sample.ignored = turn_object(sample.ignored, sample.label_turn, sample.shape)
    if not sample.objects:
        return []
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
        if 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height:
            kept.append(each)
            continue
        box = (max(x0, 0.0), max(y0, 0.0), min(x1, float(width)), min(y1, float(height)))
        if box[2] > box[0] and box[3] > box[1]:
            clipped += min(x0, y0, width - x1, height - y1) < -0.5  # less is rounding
            kept.append(each._replace(box=box))
    dropped, sample.objects, sample.relative = len(sample.objects) - len(kept), kept, False
    counts = {"with no area in the image, dropped": dropped, "past the image's edge, clipped": clipped}
    return [Problem(sample.name, f"{n} {'box' if n == 1 else 'boxes'} {what}") for what, n in counts.items() if n]
