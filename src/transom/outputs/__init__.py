"""One writer a format of `predict --out`."""

from transom.outputs.base import Writer
from transom.outputs.coco import Coco
from transom.outputs.label_studio import LabelStudio
from transom.outputs.labelme import Labelme
from transom.outputs.overlay import Overlay
from transom.outputs.table import Table
from transom.outputs.tracks import Events, Mot
from transom.outputs.yolo import Yolo

WRITERS: dict[str, type[Writer]] = {
    "overlay": Overlay,
    "csv": Table,
    "coco": Coco,
    "yolo": Yolo,
    "labelme": Labelme,
    "label-studio": LabelStudio,
    "mot": Mot,
    "events": Events,
}
