"""`[SPLIT/]CLASS/image`. Nearly any layout has such folders, so they are classes only if nothing says otherwise."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, islice

import numpy as np

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.claims import CLASSES, Claim, pattern_of, refused
from transom.data.discover.names import (
    are_counters,
    is_structural,
    names_images,
    some,
    split_within,
    without_splits,
)
from transom.data.discover.pairing import find_masks
from transom.data.discover.survey import Survey, grouped
from transom.data.formats.classes.folder_layout import (
    ClassLayout,
    ImageFolder,
    given_layout,
    image_folders,
    layout_under,
    split_folders,
    unwrapped,
)
from transom.data.labels.assemble import Entry, assemble
from transom.data.labels.escapes import unescaped
from transom.data.listing import folder_of, name_of, stem_of
from transom.data.media.images import decode
from transom.data.splits.identity import thumbnail_of
from transom.errors import FileError, quoted
from transom.registry import task_for

FORMAT = "class folders"
_DATE_OR_CAMERA = re.compile(r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d([-_ T][\d_.-]+)?|DCIM|1\d\d[A-Z_][A-Z_\d]{4}")
_ALSO_THINGS = (
    "train",
    "mask",
    "masks",
    "label",
    "ground",
    "all",
    "ann",
    "gt",
    "file",
    "folder",
    "fold",
    "split",
    "frames",
    "part",
)


def _show_the_same(first: ImageFolder, second: ImageFolder, stems: list[str]) -> bool:
    """Whether images of one name look alike, and more so than others do."""
    try:
        files = [{stem_of(file): file for file in folder.images} for folder in (first, second)]
        views = [thumbnail_of(decode(each[stem], at_least=32)).mean(2).ravel() for each in files for stem in stems[:4]]
    except FileError:
        return False
    with np.errstate(all="ignore"):
        alike = np.nan_to_num(np.corrcoef(views))[: len(views) // 2, len(views) // 2 :]
    own, others = np.diag(alike), alike[~np.eye(len(alike), dtype=bool)]
    return own.min() > 0.8 and 1 - own.mean() < (1 - others.mean()) / 4


def _paired(classes: list[ImageFolder]) -> str | None:
    stems = {folder: set(map(stem_of, folder.images)) for folder in classes[:6]}
    for first, second in islice(combinations(stems, 2), 8):
        shared = sorted(stems[first] & stems[second])
        if len(shared) >= max(3, 0.8 * min(len(stems[first]), len(stems[second]))):
            by_chance = are_counters(shared) or max(map(len, shared)) < 3
            if not by_chance or _show_the_same(first, second, shared):
                return f"{first.name}/ and {second.name}/ hold files of the same names, so they look like pairs"
    return None


def _named_as_parts(classes: list[ImageFolder]) -> list[str]:
    names = [folder.name for folder in classes]
    structural = list(filter(is_structural, names))
    if len(structural) == len(names):
        return names
    twins = grouped(filter(split_within, names), without_splits).values()  # `cars_train` and `cars_test`
    return [name for name in structural if name.lower() not in _ALSO_THINGS] or next(
        (t for t in twins if len(t) > 1), []
    )


def _doubt(survey: Survey, layout: ClassLayout) -> str | None:
    """Why these folders may not be classes."""
    split = "train" if any(split == "train" for split, _ in layout.classes) else layout.classes[0][0]
    classes = [folder for its, folder in layout.classes if its == split]
    if parts := _named_as_parts(classes):
        return f"{some(name + '/' for name in parts)} name parts of a data set, not classes"
    if all(_DATE_OR_CAMERA.fullmatch(folder.name) for folder in classes):
        return f"{some(folder.name + '/' for folder in classes)} are named as dates or as a camera's folders"
    insides = [unwrapped(folder, only_structural=True) for folder in classes]
    nested = [folder for folder in insides if len(folder.inner) > 1 and folder.loose < len(folder.images) / 2]
    inner = Counter(each.name for folder in nested for each in folder.inner if not is_structural(each.name))
    # Numbered folders that each class has of its own are its patients, days or videos.
    if any(count > 1 or not re.search(r"\d", name) for name, count in inner.items()) or any(map(split_folders, nested)):
        deeper = pattern_of(survey, [each.path for folder in nested for each in folder.inner])
        return f"the classes could also be the folders one level down, which --labels {quoted(deeper)} picks"
    with_parts = (folder.inner for folder in nested if any(names_images(each.name) for each in folder.inner))
    return _paired(next(with_parts, [])) or _paired(classes)


def _read(survey: Survey, layout: ClassLayout) -> DataSet:
    entries: list[Entry] = []
    for split, folder in layout.classes:
        names = (unescaped(folder.name),)
        entries += [Entry(Sample(image), split, names) for image in folder.images]
    data = assemble(survey, FORMAT, entries, "classes", lists=True)
    data.problems += layout.problems
    return data


def _flag(survey: Survey, layout: ClassLayout) -> str:
    parents = list(dict.fromkeys(folder_of(folder.path) for _, folder in layout.classes))
    if survey.root not in parents:
        return pattern_of(survey, parents)
    own = {folder.path for _, folder in layout.classes}
    tops = {
        survey.tree.folders_to(folder)[0] for folder in set(map(folder_of, survey.images)) if survey.tree.holds(folder)
    }
    return "*/" if len(tops) <= len(own) else pattern_of(survey, own)


def claim_on(survey: Survey, images: list[str]) -> Claim | None:
    """The class folders that some of the survey's images lie in."""
    families, unpaired = survey.once(find_masks)
    masks = {mask for family in families if family.certain for mask in family.masks}
    not_images = masks.union(() if survey.given_labels else unpaired)
    if not (images := [file for file in images if file not in not_images]):
        return None
    folders = image_folders(survey, images)
    try:
        layout = given_layout(survey, folders) if survey.given_labels else layout_under(survey, folders[survey.root])
    except FileError as error:
        return refused(FORMAT, CLASSES, (), error)
    if not layout.classes:
        return None
    flag, paths = _flag(survey, layout), sorted({folder.path for _, folder in layout.classes})
    # Folders named with numbers are patients, tiles or scenes, and the masks in them are the labels.
    worded = {path for path in paths if not re.search(r"\d", name_of(path)) and not is_structural(name_of(path))}
    homes = set(map(folder_of, masks))
    masks_beside = len(worded) > 1 and bool(homes) and homes <= worded
    masks_below = len(worded) > 1 and bool(homes) and set(map(folder_of, homes)) <= worded
    # Where the folders are as good a reading as the masks, they count as labels that the masks leave unexplained.
    contested = masks_beside or masks_below or not all(family.certain for family in families)
    claim = Claim(FORMAT, CLASSES, paths if contested else (), partial(_read, survey, layout), flag=flag)
    claim.images = [image for _, folder in layout.classes for image in folder.images]
    claim.classes = sorted({folder.name for _, folder in layout.classes})
    if len(paths) == 1 and is_structural(name_of(paths[0])):
        return None
    if not survey.given_labels and (doubt := _doubt(survey, layout)):
        named = some(map(survey.tree.relative, paths))
        cause = f"{doubt}; if {named} are the classes after all, give --labels {quoted(flag)}"
        claim = replace(refused(FORMAT, CLASSES, claim.labels, FileError(survey.root, cause)), flag=flag)
    elif masks_beside:
        claim.explains = masks
        cause = f"its {len(masks)} masks are not used; --task {task_for('masks')} reads them"
        layout.problems.append(Problem(survey.root, cause))
    return claim


def claims(survey: Survey) -> Iterator[Claim]:
    allowed = set(survey.images)
    if claim := claim_on(survey, [file for file in survey.labels if file in allowed]):
        yield claim
