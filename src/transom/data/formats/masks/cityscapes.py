"""Cityscapes: `leftImg8bit` and `gtFine`, with the 19 classes that it is scored on."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from transom.data.dataset import IGNORE, DataSet, Sample
from transom.data.discover.claims import MASKS, Claim
from transom.data.discover.survey import Survey, stem_key
from transom.data.labels.assemble import place
from transom.data.labels.class_lists import ClassList
from transom.data.labels.masks import interpret_masks
from transom.data.listing import name_of
from transom.errors import FileError

_SCORED = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"},
    **{20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"},
    **{27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}
_IDS = dict.fromkeys(range(34), IGNORE) | {value: index for index, value in enumerate(_SCORED)}
_KINDS = {"_gtFine_labelIds.png": _IDS, "_gtFine_labelTrainIds.png": None}


def _read(survey: Survey, masks: list[str], ending: str) -> DataSet:
    rows = []
    for mask in masks:
        if (split := survey.split_of(mask)) != "test":  # the published test masks hold no scored class
            if not (images := survey.stems.get(stem_key(name_of(mask).replace(ending, "_leftImg8bit")))):
                raise FileError(mask, "has no image; unpack leftImg8bit beside gtFine, or give --images")
            rows.append((Sample(images[0], mask=mask), split))
    data = DataSet(Path(survey.root), "masks", "Cityscapes", [], {})
    place(survey, data, rows)
    interpret_masks(data, ClassList(list(_SCORED.values()), "Cityscapes", ids=_KINDS[ending]))
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    for ending in _KINDS:
        if masks := [file for file in survey.with_suffix(".png") if file.endswith(ending)]:
            others = [f for f in survey.labels if ("_gtFine_" in f or "_gtCoarse_" in f) and not f.endswith(ending)]
            yield Claim("Cityscapes", MASKS, masks, partial(_read, survey, masks, ending), others)
            return
