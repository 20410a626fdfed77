"""COCO's average precision, and its results files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from faster_coco_eval.core import mask as coco_mask

from transom.data.dataset import Instance, Sample
from transom.data.labels.objects import outline_of, to_rle, turn_object
from transom.tasks.answers.objects import Objects

_UNDO_TURN = {6: 8, 8: 6}  # the other EXIF turns undo themselves


def xywh(box: Any) -> list[float]:
    x0, y0, x1, y1 = map(float, box)
    return [x0, y0, x1 - x0, y1 - y0]


def _truths(sample: Sample, objects: Sequence[Instance], with_masks: bool) -> list[dict[str, Any]]:
    entries = []
    for each in objects:
        box = xywh(each.box)
        rle = to_rle(outline_of(each), sample.shape) if with_masks or (each.outline and not each.area) else None
        area = each.area or (float(coco_mask.area(rle)) if each.outline else box[2] * box[3])
        entry = {"category_id": each.label, "bbox": box, "area": area, "iscrowd": int(each.crowd)}
        entries.append(entry | ({"segmentation": rle} if with_masks else {}))
    return entries


def _detections(found: Objects, with_masks: bool) -> list[dict[str, Any]]:
    entries = []
    for each in found.instances:
        box = xywh(each.box)
        # A result's area is its box's, for masks too: pycocotools does so for a results file that holds both.
        entry = {"category_id": each.label, "score": each.score, "iscrowd": 0, "bbox": box, "area": box[2] * box[3]}
        entries.append(entry | ({"segmentation": dict(each.outline)} if with_masks else {}))
    return entries


def _as_coco(samples: Sequence[Sample], entries: list[list[dict[str, Any]]], classes: int) -> COCO:
    """Every id is made anew, since files repeat theirs."""
    flat = [entry | {"image_id": image} for image, found in enumerate(entries, 1) for entry in found]
    return COCO(
        {
            "images": [{"id": i, "height": s.shape[0], "width": s.shape[1]} for i, s in enumerate(samples, 1)],
            "categories": [{"id": label, "name": str(label)} for label in range(classes)],
            "annotations": [entry | {"id": index} for index, entry in enumerate(flat, 1)],
        }
    )


def precision_table(
    samples: Sequence[Sample],
    truths: Sequence[Sequence[Instance]],
    found: Sequence[Objects],
    classes: int,
    with_masks: bool,
) -> np.ndarray:
    """Precision by (10 overlaps, 101 recalls, classes, 4 sizes), and -1 where there is no such object."""
    truth = _as_coco(samples, [_truths(*pair, with_masks) for pair in zip(samples, truths, strict=True)], classes)
    guess = _as_coco(samples, [_detections(each, with_masks) for each in found], classes)
    evaluation = COCOeval_faster(truth, guess, "segm" if with_masks else "bbox", print_function=lambda *_: None)
    evaluation.params.maxDets = [max(100, *(len(each.scores) for each in found))]  # the model has its own limit
    evaluation.evaluate()
    evaluation.accumulate()
    return np.asarray(evaluation.eval["precision"])[..., -1]


def mean_precision(table: np.ndarray) -> float | None:
    return 100 * float(table[table > -1].mean()) if (table > -1).any() else None


def summary(table: np.ndarray, prefix: str) -> dict[str, Any]:
    parts = {"50": table[0, ..., 0], "75": table[5, ..., 0]}
    parts |= {f"_{size}": table[..., index] for index, size in enumerate(("small", "medium", "large"), 1)}
    overall = {prefix: mean_precision(table[..., 0]) or 0.0}
    return overall | {prefix + suffix: mean_precision(part) for suffix, part in parts.items()}


def coco_results(samples: Sequence[Sample], found: Sequence[Objects], category_ids: Sequence[Any]) -> list[Any]:
    """A COCO results file's entries, in the label file's own ids and pixels. A class with no id there is left out."""
    results = []
    for sample, objects in zip(samples, found, strict=True):
        for each in objects.instances:
            if sample.label_turn != 1:
                each = turn_object(each, _UNDO_TURN.get(sample.label_turn, sample.label_turn), sample.shape[::-1])
            image_id = Path(sample.file).stem if sample.image_id is None else sample.image_id
            entry = {"image_id": image_id, "category_id": category_ids[each.label], "bbox": xywh(each.box)}
            entry |= {"score": each.score} | ({"segmentation": each.outline} if each.outline else {})
            if entry["category_id"] is not None:
                results.append(entry)
    return results
