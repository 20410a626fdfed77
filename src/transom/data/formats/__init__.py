"""One reader a format. Each looks at the survey, and gives a claim for each way in which it could read the data."""

from collections.abc import Callable, Iterable

from transom.data.discover.claims import Claim
from transom.data.discover.survey import Survey
from transom.data.formats import (
    anomalies,
    cityscapes,
    class_folders,
    coco,
    cvat,
    imagenet,
    label_studio,
    labelme,
    mask_folders,
    parquet,
    table,
    voc,
    yolo,
)

# Every reader is asked. The order counts only between claims on the same files, or on the same labels in two formats.
READERS: list[Callable[[Survey], Iterable[Claim]]] = [
    imagenet.claims,
    cityscapes.claims,
    anomalies.claims,
    coco.claims,
    cvat.claims,
    labelme.claims,
    label_studio.claims,
    yolo.claims,
    mask_folders.claims,
    voc.claims,
    parquet.claims,
    table.claims,
    class_folders.claims,
]
