"""Segmenting an image of any size, a band of rows at a time, so that memory never holds pixels x classes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from transom.tasks.segment.upernet import STRIDE

Logits = Callable[[Tensor], Tensor]  # pixels (3, H, W) -> logits (classes, H / 4, W / 4)

_ALIGN = 32 // STRIDE  # tiles start on the coarsest map's grid
_BAND = 1 << 21  # logits in a band of output rows


def tile_spans(cells: int, tile: int) -> list[tuple[int, int]]:
    """Equal spans of about `tile` cells that cover `cells`, each overlapping the next by an eighth of a tile."""
    if cells <= tile:
        return [(0, cells)]
    overlap = max(1, tile // 8)
    count = -(-(cells - overlap) // (tile - overlap))
    starts = sorted({round(index * (cells - overlap) / count / _ALIGN) * _ALIGN for index in range(count)})
    return list(zip(starts, [*(min(cells, start + overlap) for start in starts[1:]), cells], strict=True))


def _blend_weights(spans: list[tuple[int, int]], cells: int) -> list[Tensor]:
    """For each span, weights that fade across its overlaps. They sum to 1 at every cell."""
    ramps, total = [], torch.zeros(cells)
    for start, end in spans:
        place = torch.arange(start, end) + 0.5
        ramps.append(torch.minimum(place - start, end - place))
        total[start:end] += ramps[-1]
    return [ramp / total[start:end] for ramp, (start, end) in zip(ramps, spans, strict=True)]


Taps = tuple[Tensor, Tensor, Tensor]  # along one axis: each output's two cells, and the second one's share


def _taps(outputs: int, pixels: Tensor | int) -> Taps:
    """Bilinear sampling of the cells over `pixels`, at `outputs` places."""
    last = torch.as_tensor((pixels - 1) // STRIDE)
    place = (torch.arange(outputs, dtype=torch.float64) + 0.5) * pixels / outputs / STRIDE - 0.5
    place = place.clamp(min=0).minimum(last)
    low = place.long()
    return low, (low + 1).minimum(last.long()), (place - low).float()


def _sample(cells: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """Logits (h, w, classes) -> (rows, columns, classes)."""
    (left, right, across), (low, high, down) = columns, rows
    wide = cells.index_select(1, left).lerp_(cells.index_select(1, right), across[:, None])
    return wide.index_select(0, low).lerp_(wide.index_select(0, high), down[:, None, None])


def whole_label_map(logits: Tensor, seen: Tensor, output: tuple[int, int]) -> Tensor:
    """Class ids (H, W) in one piece, from the logits (classes, h, w) of an image resized to `seen` (2,)."""
    scores = _sample(logits.permute(1, 2, 0), _taps(output[0], seen[0]), _taps(output[1], seen[1]))
    return scores.argmax(2).to(torch.uint8)


class LogitRows:
    """One view's logits at the output's size. Ask for rows from top to bottom: tiles run when first needed."""

    def __init__(self, logits: Logits, image: Tensor, output: tuple[int, int], tile: int | None) -> None:
        self.logits, self.image = logits, image
        rows, columns = (-(-side // STRIDE) for side in image.shape[1:])
        limit = max(tile // STRIDE, 2 * _ALIGN) if tile else max(rows, columns)
        down, across = tile_spans(rows, limit), tile_spans(columns, limit)
        self.waiting = list(zip(down, _blend_weights(down, rows), strict=True))
        self.across = list(zip(across, _blend_weights(across, columns), strict=True))
        self.row_taps = _taps(output[0], image.shape[1])
        self.column_taps = _taps(output[1], image.shape[2])
        self.first, self.held = 0, torch.zeros(0, columns, 0)  # cell rows from `first` on: (rows, columns, classes)

    def _run_tile_row(self, keep_from: int) -> None:
        (top, bottom), row_weights = self.waiting.pop(0)
        keep_from = min(keep_from, top)
        kept, self.first = self.held[keep_from - self.first :].clone(), keep_from
        for (left, right), column_weights in self.across:
            tile = self.logits(self.image[:, top * STRIDE : bottom * STRIDE, left * STRIDE : right * STRIDE])
            if left == 0:
                self.held = torch.zeros(bottom - self.first, kept.shape[1], len(tile))
                self.held[: len(kept), :, : kept.shape[2]] = kept
            weights = row_weights[:, None, None] * column_weights[:, None]
            self.held[top - self.first :, left:right].addcmul_(tile.permute(1, 2, 0), weights)

    def rows(self, start: int, end: int) -> Tensor:
        """Output rows `start` to `end`: (rows, W, classes)."""
        low, high, share = (part[start:end] for part in self.row_taps)
        top, bottom = int(low[0]), int(high[-1])
        while self.waiting and self.waiting[0][0][0] <= bottom:
            self._run_tile_row(keep_from=top)
        cells = self.held[top - self.first : bottom + 1 - self.first]
        return _sample(cells, (low - top, high - top, share), self.column_taps)


def label_map(views: Sequence[tuple[LogitRows, bool]], output: tuple[int, int], classes: int) -> np.ndarray:
    """Class ids (H, W) from the mean probability over `views`, each with whether it is mirrored."""
    ids = np.empty(output, np.uint8)
    band = max(STRIDE, _BAND // (output[1] * classes))
    for start in range(0, output[0], band):
        parts = (
            view.rows(start, start + band).flip(1) if mirrored else view.rows(start, start + band)
            for view, mirrored in views
        )
        scores = next(parts) if len(views) == 1 else sum((part.softmax(2) for part in parts), torch.zeros(()))
        ids[start : start + band] = scores.numpy().argmax(2)
    return ids
