"""Images paired with masks, under any names; and what ADE20K and Pascal VOC add to that."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.claims import MASKS, OBJECTS, Claim, pattern_of
from transom.data.discover.names import without_splits, words
from transom.data.discover.pairing import Family, find_masks
from transom.data.discover.survey import Survey
from transom.data.formats.masks.mask_parts import nested_classes_advice
from transom.data.labels.assemble import place
from transom.data.labels.class_lists import VOC_CLASSES, ClassList, ade20k_classes, find_class_list
from transom.data.labels.masks import instances_in, interpret_masks, numbers_instances
from transom.data.listing import folder_of, name_of, stem_of
from transom.errors import FileError, quoted
from transom.registry import task_for

_INSTANCE_WORDS = {"instance", "instances", "inst", "ped"}  # the last is Penn-Fudan's `PedMasks`
# What these sets ship for other tasks.
_OTHER_PARTS = {
    "ADE20K": r"sceneCategories\.txt$|annotations_instance/",
    "Pascal VOC masks": r"\.(xml|npy)$|Segmentation(Object|Class\w)",
}


def _folders(survey: Survey, family: Family) -> list[str]:
    return [name.lower() for name in survey.tree.folders_to(folder_of(family.masks[0]))]


def _lacking_masks(survey: Survey, family: Family) -> list[str]:
    """The images that lie among those with masks, or in the like folder of another split. Test images need none."""
    paired, masks = set(family.pairs.values()), {m for each in survey.once(find_masks).families for m in each.masks}

    def kind(folder: str) -> tuple[str, ...]:
        return tuple(word for name in survey.tree.folders_to(folder) for word in without_splits(name))

    own = set(map(folder_of, paired))
    kinds = set(map(kind, own))
    folders = own | {
        f for f in set(map(folder_of, survey.images)) if survey.folder_split(f) in ("train", "val") and kind(f) in kinds
    }
    return [file for file in survey.images if folder_of(file) in folders and file not in paired and file not in masks]


def _paired_samples(survey: Survey, family: Family, data: DataSet) -> None:
    for mask, images in family.ties.items():
        flag = quoted(pattern_of(survey, {folder_of(found[0]) for found in family.ties.values()}))
        if folder_of(images[0]) == folder_of(images[1]):
            flag = quoted(pattern_of(survey, [found[0] for found in family.ties.values()]))
        raise FileError(
            mask, f"could be the mask of {images[0]} or of {images[1]}; for the first, give --images {flag}"
        )
    for mask in () if survey.given_images else family.orphans:
        raise FileError(mask, f"has no image of the same name ({len(family.orphans)} masks lack one); add the image")
    owners: dict[str, str] = {}
    for mask, image in family.pairs.items():
        if owners.setdefault(image, mask) != mask:
            raise FileError(image, f"has two masks, {owners[image]} and {mask}; give --labels with those to use")
    # In Pascal VOC most images have no mask.
    if "segmentationclass" not in _folders(survey, family) and (alone := _lacking_masks(survey, family)):
        cause = f"has no mask of the same name ({len(alone)} images lack one)"
        if not survey.given_labels:
            flag = pattern_of(survey, family.masks)
            raise FileError(
                alone[0], f"{cause}; add it, or give --labels '{flag}' to use only the images that have one"
            )
        data.problems.append(Problem(alone[0], f"{cause}; not used"))
    masks = [file for file in survey.labels if file in family.pairs]
    rows = ((Sample(family.pairs[m], mask=m), survey.split_of(family.pairs[m]) or survey.split_of(m)) for m in masks)
    place(survey, data, rows, lists=True)


def _class_list(survey: Survey, family: Family, format: str) -> ClassList | None:
    folder = folder_of(family.masks[0])
    if format == "ADE20K":
        return ade20k_classes(survey.tree.nearest(folder, "objectinfo150.txt"))
    voc_names = format == "Pascal VOC masks" and all(re.fullmatch(r"20\d\d_\d{6}", stem_of(m)) for m in family.pairs)
    return find_class_list(survey, folder) or (VOC_CLASSES if voc_names else None)


def _read_classes(survey: Survey, family: Family, format: str) -> DataSet:
    data = DataSet(Path(survey.root), "masks", format, [], {})
    _paired_samples(survey, family, data)
    interpret_masks(data, listed := _class_list(survey, family, format))
    if listed:  # Roboflow puts a copy in each split
        data.also_read += [file for file in survey.tree.seen() if name_of(file) == name_of(listed.source)]
    if survey.wanted is None and numbers_instances(data):
        cause = "each mask holds 1, 2, 3 and so on up to some count, so its values may number objects and not classes"
        choice = f"--task {task_for('outlines')} or --task {task_for('masks')}"
        raise FileError(folder_of(family.masks[0]), f"{cause}; give {choice}")
    return data


def _read_instances(survey: Survey, family: Family) -> DataSet:
    data = DataSet(Path(survey.root), "boxes", "instance masks", ["object"], {})
    _paired_samples(survey, family, data)
    for sample in data.samples():
        sample.objects, sample.stated = instances_in(str(sample.mask))
        sample.label_file, sample.mask = sample.mask, None
    return data


def _format(survey: Survey, family: Family) -> str:
    folder, folders = folder_of(family.masks[0]), _folders(survey, family)
    in_ade = (
        survey.tree.nearest(folder, "objectinfo150.txt") or "ADEChallengeData2016" in Path(folder).resolve().parts[-3:]
    )
    if in_ade and "annotations_instance" not in folders:
        return "ADE20K"
    if "segmentationclass" in folders:
        return "Pascal VOC masks"
    mask, image = (set(words(survey.tree.relative(file))) for file in next(iter(family.pairs.items())))
    named_so = (mask - image) & _INSTANCE_WORDS or "segmentationobject" in folders
    asked = survey.wanted == "outlines" and (survey.given_labels or not find_class_list(survey, folder))
    return "instance masks" if asked or (named_so and survey.wanted not in MASKS) else "mask folders"


def claims(survey: Survey) -> Iterator[Claim]:
    families = survey.once(find_masks).families
    advice = nested_classes_advice(survey) if len(families) > 1 else ""
    for family in families:
        format = _format(survey, family)
        if "segmentationobject" in _folders(survey, family) and survey.wanted == "boxes" and not survey.given_labels:
            format = "mask folders"  # Pascal VOC's boxes have classes, and these masks have none
        claim = Claim(format, MASKS, family.masks, partial(_read_classes, survey, family, format), advice=advice)
        if format == "instance masks":
            claim.kinds, claim.read = OBJECTS[::-1], partial(_read_instances, survey, family)
        elif format in _OTHER_PARTS:
            claim.explains = [
                file for file in survey.labels if re.search(_OTHER_PARTS[format], survey.tree.relative(file))
            ]
        if not family.plain:
            claim.labels, claim.flag = (), pattern_of(survey, set(map(folder_of, family.masks)))
        yield claim
