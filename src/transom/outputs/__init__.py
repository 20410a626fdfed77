"""One writer a format of `predict --out`."""

from transom.outputs.base import Writer
from transom.outputs.overlay import Overlay
from transom.outputs.prelabels.class_folders import ClassFolders
from transom.outputs.prelabels.coco import Coco
from transom.outputs.prelabels.label_studio import LabelStudio
from transom.outputs.prelabels.labelme import Labelme
from transom.outputs.prelabels.yolo import Yolo
from transom.outputs.regions import Regions
from transom.outputs.table import Predictions
from transom.outputs.tracks import Events, Mot

WRITERS: dict[str, type[Writer]] = {
    "overlay": Overlay,
    "csv": Predictions,
    "regions": Regions,
    "folders": ClassFolders,
    "coco": Coco,
    "yolo": Yolo,
    "labelme": Labelme,
    "label-studio": LabelStudio,
    "mot": Mot,
    "events": Events,
}
