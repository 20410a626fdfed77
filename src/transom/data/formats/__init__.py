"""One reader a format. Each takes the user's path, and returns a `DataSet`, or `None` if it is not its kind."""

from collections.abc import Callable
from pathlib import Path

from transom.data.dataset import DataSet
from transom.data.formats import class_folders, coco, label_csv, mask_folders, parquet, voc, yolo

Reader = Callable[[Path], DataSet | None]

# In the order tried. Class folders come last, because most other layouts also look like them.
READERS: list[tuple[Reader, tuple[str, ...]]] = [
    (coco.read, ("detect", "instances")),
    (yolo.read, ("detect", "instances")),
    (mask_folders.read, ("segment",)),
    (voc.read, ("detect", "instances")),
    (parquet.read, ("classify",)),
    (label_csv.read, ("classify",)),
    (class_folders.read, ("classify",)),
]
