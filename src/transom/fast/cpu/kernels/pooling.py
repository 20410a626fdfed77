# mypy: ignore-errors
"""GSA's pooled keys and values at one scale. An item is one head's K or V in one row of cells."""

from typing import NamedTuple

from transom.fast.cpu.kernels.rows import RowsView, read
from transom.fast.cpu.kernels.vectors import LANES, Floats, Int, load, routine, splat, store


class Scale(NamedTuple):
    images: Int
    height: Int
    width: Int
    heads: Int
    rows: Int
    columns: Int
    first: Int  # its first cell among those of all scales
    pooled: Int  # the number of those


@routine
def pool_keys(
    item: Int, strip: Floats, scale: Scale, qkv: RowsView, row_weights: Floats, column_weights: Floats, out: Floats
) -> None:
    """The weights are (rows, H) and (columns, W). `out` is (2, B, h, P, d)."""
    line, part = divmod(item, 2 * scale.heads)
    image, row = divmod(line, scale.rows)
    for x in range(scale.width):
        store(strip + x * LANES, splat(0.0))
    for y in range(scale.height):
        weight = row_weights[row * scale.height + y]
        if weight != 0:
            for x in range(scale.width):
                values = read(qkv, (image * scale.height + y) * scale.width + x, (scale.heads + part) * LANES)
                store(strip + x * LANES, load(strip + x * LANES) + values * weight)
    kind, head = divmod(part, scale.heads)
    first = ((kind * scale.images + image) * scale.heads + head) * scale.pooled + scale.first + row * scale.columns
    for column in range(scale.columns):
        total = splat(0.0)
        for x in range(scale.width):
            total += load(strip + x * LANES) * column_weights[column * scale.width + x]
        store(out + (first + column) * LANES, total)
