"""Detecting in overlapping tiles, each of which answers for the objects centred in its own part."""

from collections.abc import Callable

import torch
from torch import Tensor

from transom.tasks.detect import boxes as B
from transom.tasks.parts import Outputs
from transom.tasks.parts.tiles import Tiles, ceil_div
from transom.tasks.pixels import Shape, shape_of
from transom.tasks.scale import sides_of

_TILES_A_BATCH = 4
_SLACK = 4  # pixels by which two tiles may disagree about a centre


def _take(outputs: Outputs, rows: Tensor) -> Outputs:
    return {name: column.index_select(0, rows) for name, column in outputs.items()}


class BoxTiles(Tiles):
    """The fewest tiles of one shape, at most `tile` a side, that cover the image and share at least `overlap`."""

    def __init__(self, tile: int, overlap: int) -> None:
        self.tile, self.overlap = tile, overlap

    def counts(self, sides: Tensor) -> Tensor:
        return ceil_div(sides - self.overlap, self.tile - self.overlap).clamp(min=1)

    def bounds(self, places: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        counts = self.counts(sides)
        lengths = ceil_div(sides - self.overlap, counts) + self.overlap
        starts = (sides - lengths) * places // (counts - 1).clamp(min=1)
        return starts, starts + lengths

    def kept(self, outputs: Outputs, number: Tensor, seen: Shape) -> Outputs:
        sides = sides_of(seen).long()
        place = self.places(number, sides)
        starts, ends = self.bounds(place + torch.tensor([[-1], [0], [1]]), sides)
        low, high = ((ends[:2] + starts[1:]).float() / 2).unbind()  # the middles of its overlaps
        boxes = outputs["boxes"] + starts[1].flip(0).repeat(2).float()
        centres = ((boxes[:, :2] + boxes[:, 2:]) / 2).flip(1)
        from_low = (place == 0) | (centres >= low - _SLACK)
        up_to_high = (place + 1 == self.counts(sides)) | (centres < high + _SLACK)
        inside = from_low & up_to_high
        return _take(outputs | {"boxes": boxes}, (inside[:, 0] & inside[:, 1]).nonzero()[:, 0])

    def joined(self, kept: Outputs, seen: Shape) -> Outputs:
        """Best first. A lone tile keeps what its detector kept, since each object is then a group of its own."""
        is_alone = self.counts(sides_of(seen).long()).max() == 1
        groups = torch.where(is_alone, torch.arange(kept["labels"].shape[0]), kept["labels"])
        return _take(kept, B.suppress(kept["boxes"], kept["scores"], groups, B.OVERLAP))


def detect_in_tiles(detect: Callable[[list[Tensor]], list[Outputs]], image: Tensor, tile: int, overlap: int) -> Outputs:
    """The detections in `image` (3, H, W), best first."""
    tiles, seen = BoxTiles(tile, overlap), shape_of(image)
    cuts = [image[:, top:bottom, left:right] for top, left, bottom, right in torch.cat(tiles.windows(seen), 1).tolist()]
    parts = []
    for first in range(0, len(cuts), _TILES_A_BATCH):
        for number, found in enumerate(detect(cuts[first : first + _TILES_A_BATCH]), first):
            parts.append(tiles.kept(found, torch.tensor(number), seen))
    return tiles.joined({name: torch.cat([part[name] for part in parts]) for name in parts[0]}, seen)
