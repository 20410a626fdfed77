"""Label formats that transom knows by sight but does not read, so that a refusal can name them."""

import re
from typing import NamedTuple

from transom.data.discover.survey import head
from transom.data.listing import name_of, suffix_of

CONVERT = "convert the labels to COCO JSON, YOLO, Pascal VOC XML or a CSV, and put that in their place"
STUDIO_BRUSH = re.compile(r"task-\d+-annotation-\d+-by-.*\.(png|npy)")

_N = r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_ROW_ENDS = r"[ \t,]*\r?$"


class _Format(NamedTuple):
    what: str
    suffixes: str
    start: str = ""  # a pattern that is found in a file's start
    mend: str = CONVERT


_FORMATS = (
    _Format("Supervisely JSON", ".json", r'"classTitle"|"size"[\s\S]*"objects"|"objects"[\s\S]*"size"'),
    _Format("FiftyOne's JSON", ".json", r'"classes"\s*:[\s\S]*"labels"\s*:\s*\{|"samples"\s*:[\s\S]*"filepath"'),
    _Format("BDD100K's or Scalabel's JSON", ".json", r'"box2d"|"poly2d"'),
    _Format("Labelbox's JSON", ".json .ndjson .jsonl", r'"data_row"|"Labeled Data"'),
    _Format("V7 Darwin's JSON", ".json", r'darwin|"slot_names"'),
    _Format("Datumaro's JSON", ".json", r'"categories"[\s\S]*"items"\s*:'),
    _Format("GeoJSON", ".json .geojson", r'"Feature(Collection)?"'),
    _Format("a SageMaker Ground Truth manifest that names the images", ".manifest .jsonl .json", r'"source-ref"'),
    _Format("Edge Impulse's labels", ".labels", r'"boundingBoxes"|"files"'),
    _Format("CrowdHuman's ODGT", ".odgt"),
    _Format("KITTI's boxes", ".txt", rf"^[A-Za-z]\S*(?: +{_N}){{14,15}}{_ROW_ENDS}"),
    _Format("DOTA's turned boxes", ".txt", rf"^imagesource:|^(?:{_N}[ ,]+){{8}}[A-Za-z]\S* +[012]{_ROW_ENDS}"),
    _Format("ICDAR's text boxes", ".txt", rf"^(?:{_N}, ?){{8}}[^\d\s,-]"),
    _Format("VisDrone's boxes", ".txt", rf"^(?:(?:-?\d+,){{2}})?(?:-?\d+,){{4}}[01],\d+,[012],[012]{_ROW_ENDS}"),
    _Format("WIDER FACE's boxes", ".txt", rf"\.jpg\s+\d+\s+\d+(?: \d+){{3,9}}{_ROW_ENDS}"),
    _Format(
        "boxes as the OIDv4 toolkit writes them in its Label folders (a class name, then two corners)",
        ".txt",
        rf"^[^\W\d][^\d\n.]*(?: +{_N}){{4}}{_ROW_ENDS}",
    ),
    _Format("labels as rows of coordinates", ".txt .pts", rf"^(?:{_N}[ ,\t]+){{3,}}\S+{_ROW_ENDS}"),
    _Format("NumPy arrays", ".npy .npz", mend="if they are masks, save each as a PNG of class ids in its place"),
    _Format("MATLAB data", ".mat"),
    _Format("TensorFlow records", ".tfrecord .tfrecords .record"),
)


def foreign_format(file: str) -> str | None:
    """What a file holds and how to mend that, if its format is one of those known here."""
    if STUDIO_BRUSH.fullmatch(name_of(file)):
        cause = "is one of Label Studio's brush masks, which are named by task and not by image"
        return f"{cause}; export the project as JSON, which holds the same masks"
    for what, suffixes, start, mend in _FORMATS:
        if suffix_of(file) in suffixes.split() and re.search(start, head(file), re.MULTILINE):
            return f"holds {what}, a format that transom does not read; {mend}"
    return None
