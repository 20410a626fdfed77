"""One writer a format of `predict --out`."""

from transom.deploy.writers.base import Writer
from transom.deploy.writers.coco import Coco
from transom.deploy.writers.label_studio import LabelStudio
from transom.deploy.writers.labelme import Labelme
from transom.deploy.writers.overlay import Overlay
from transom.deploy.writers.table import Table
from transom.deploy.writers.yolo import Yolo

WRITERS: dict[str, type[Writer]] = {
    "overlay": Overlay,
    "csv": Table,
    "coco": Coco,
    "yolo": Yolo,
    "labelme": Labelme,
    "label-studio": LabelStudio,
}
