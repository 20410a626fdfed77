"""Choosing the score from which a model answers."""

from collections.abc import Sequence
from typing import Any

from transom.tasks.parts import percent

DEFAULT_THRESHOLD = 0.3  # of a model that has stored none
THRESHOLDS = [step / 100 for step in range(5, 100)]


def rates(found: int, reported: int, objects: int) -> dict[str, float]:
    return {
        "precision": percent(found, reported) or 0.0,
        "recall": percent(found, objects) or 0.0,
        "f1": percent(2 * found, reported + objects) or 0.0,
    }


def rates_by_threshold(counts: Sequence[Sequence[int]]) -> dict[str, list[Any]]:
    """From what `rates` takes, at each of THRESHOLDS. Where nothing is reported, there is no precision."""
    rows = [
        rates(found, reported, objects) | {"precision": percent(found, reported)} for found, reported, objects in counts
    ]
    return {"threshold": THRESHOLDS} | {key: [row[key] for row in rows] for key in rows[0]}


def best_threshold(f1: Sequence[float]) -> float:
    """The one of THRESHOLDS with the best F1, or the middle one of several that tie."""
    if not (most := max(f1)):
        return DEFAULT_THRESHOLD
    best = [threshold for threshold, value in zip(THRESHOLDS, f1, strict=True) if value == most]
    return best[len(best) // 2]
