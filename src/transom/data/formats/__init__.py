"""One reader a format. Each looks at the survey, and gives a claim for each way in which it could read the data."""

from collections.abc import Callable, Iterable

from transom.data.discover.claims import Claim
from transom.data.discover.survey import Survey
from transom.data.formats import parquet, table
from transom.data.formats.classes import anomalies, class_folders, imagenet
from transom.data.formats.masks import cityscapes, mask_folders, mask_parts, run_length_table
from transom.data.formats.objects import coco, create_ml, keras_list, mot, voc, yolo
from transom.data.formats.tools import cvat, label_studio, labelme, via

# Every reader is asked. The order counts only between claims on the same files, or on the same labels in two formats.
READERS: list[Callable[[Survey], Iterable[Claim]]] = [
    imagenet.claims,
    cityscapes.claims,
    anomalies.claims,
    coco.claims,
    cvat.claims,
    labelme.claims,
    label_studio.claims,
    via.claims,
    create_ml.claims,
    keras_list.claims,
    mot.claims,
    yolo.claims,
    mask_parts.claims,
    mask_folders.claims,
    voc.claims,
    parquet.claims,
    run_length_table.claims,
    table.claims,
    class_folders.claims,
]
