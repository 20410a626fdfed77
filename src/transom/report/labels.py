"""Where an object's label can go without hiding an object or another label."""

import numpy as np

_MOST_HIDDEN = 0.12  # of any object's box, by all labels together
_MOST_OUTSIZED = 0.02  # of the picture, under labels that are larger than their objects


def _overlaps(spots: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(m, 4) and (n, 4) -> the area (m, n) that each pair shares."""
    sides = np.minimum(spots[:, None, 2:], boxes[:, 2:]) - np.maximum(spots[:, None, :2], boxes[:, :2])
    return sides.clip(min=0).prod(2)


class LabelPlacer:
    """Places labels one by one, around the `boxes` (n, 4) of a picture of `size` (width, height)."""

    def __init__(self, boxes: np.ndarray, size: tuple[int, int]) -> None:
        self.boxes, self.size = boxes, np.array(size)
        self.areas = (boxes[:, 2:] - boxes[:, :2]).clip(min=1).prod(1)
        self.hidden = np.zeros(len(boxes))
        self.taken = np.zeros((0, 4))
        self.room_for_outsized = _MOST_OUTSIZED * size[0] * size[1]

    def _spots(self, index: int, width: int, height: int) -> np.ndarray:
        """Above the box, inside its top, below it, then beside it; all within the picture."""
        x0, y0, x1, y1 = self.boxes[index]
        corners = [(x, y) for y in (y0 - height, y0, y1) for x in (x0, x1 - width)] + [(x1, y0), (x0 - width, y0)]
        inside = np.minimum(corners, self.size - (width, height)).clip(min=0)
        return np.hstack([inside, inside + np.array([width, height])])

    def place(self, index: int, width: int, height: int, insist: bool = False) -> list[float] | None:
        """The box of a label for object `index`. With no room it is `None`, or with `insist` the least bad."""
        outsized = width * height if width * height > self.areas[index] else 0
        if outsized > max(0, self.room_for_outsized) and not insist:
            return None
        spots = self._spots(index, width, height)
        covered = _overlaps(spots, self.boxes) / self.areas
        clashes = _overlaps(spots, self.taken).sum(1) / (width * height)
        free = (clashes == 0) & ((covered == 0) | (covered + self.hidden <= _MOST_HIDDEN)).all(1)
        if not (free.any() or insist):
            return None
        best = free.argmax() if free.any() else (covered.sum(1) + 100 * clashes).argmin()
        self.room_for_outsized -= outsized
        self.hidden += covered[best]
        self.taken = np.vstack([self.taken, spots[best]])
        return spots[best].tolist()

    def place_in_column(self, index: int, width: int, height: int) -> list[float]:
        """The box of a label that must be shown: at its object's corner, or in the nearest free row above or below."""
        rows = sorted(range(-len(self.taken) - 1, len(self.taken) + 2), key=abs)
        corners = self.boxes[index, :2] + [(0, (row - 1) * (height + 1)) for row in rows]
        inside = np.minimum(corners, self.size - (width, height)).clip(min=0)
        spots = np.hstack([inside, inside + np.array([width, height])])
        best = spots[_overlaps(spots, self.taken).sum(1).argmin()]
        self.taken = np.vstack([self.taken, best])
        return best.tolist()
