"""Several black-and-white masks for an image: one for each class, or one for each object."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import combinations
from typing import NamedTuple

from transom.data.dataset import DataSet, Instance, Problem, Sample
from transom.data.discover.claims import MASKS, OBJECTS, Claim, pattern_of, refused
from transom.data.discover.names import is_structural, mask_words, some, split_within
from transom.data.discover.pairing import find_masks
from transom.data.discover.survey import Survey, grouped, stem_key
from transom.data.labels.assemble import Entry, assemble
from transom.data.labels.masks import objects_as_masks
from transom.data.labels.objects import masked_object
from transom.data.listing import folder_of, name_of, stem_of, text_name
from transom.data.media.mask_files import read_region
from transom.errors import FileError, quoted

_FORMAT = "several masks an image"
_LOOKED_AT = 12
_BETWEEN_WORDS = re.compile(r"[\W_]+")
_MASK_ENDING = re.compile(r"(?i)[\W_]+(masks?|labels?|gt)$|^(masks?|labels?|gt)[\W_]+(?=\D)")
_CLASS_NUMBER = re.compile(r"(?i)(?:class|cls|label|category)[\W_]*(\d+)$")
_VERSION = re.compile(
    r"(?i)\d(st|nd|rd|th)|manual|annotator|observer|expert|rater|reader|version|predict|backup|correct"
    r"|(?<![a-z])(v\d*|old|new|final|auto|pred|copy|fov|roi)(?![a-z])"
)
# Two people's masks of one thing overlap, and so do a mask and its field of view. Two classes hardly do.
_APART, _ALIKE = 0.25, 0.6

Parts = dict[str, list[str]]  # image -> its masks


class _Owners:
    """Finds the image of a mask that is named after none: by a folder, or by the start of the mask's name."""

    def __init__(self, survey: Survey, masks: set[str]) -> None:
        self.survey = survey
        images = [file for file in survey.images if file not in masks]
        self.by_stem = grouped(images, stem_key)
        self.by_folder = grouped(images, lambda file: self._home(folder_of(file)))

    @staticmethod
    def _home(folder: str) -> str:
        return folder_of(folder) if is_structural(name_of(folder)) and not split_within(name_of(folder)) else folder

    def _named(self, name: str, mask: str) -> str | None:
        found = self.by_stem.get(stem_key(name), [])
        if len(found) > 1:
            found = [image for image in found if self.survey.split_of(image) == self.survey.split_of(mask)]
        return found[0] if len(found) == 1 else None

    def by_folders_name(self, mask: str) -> str | None:
        return self._named(name_of(self._home(folder_of(mask))), mask)

    def of(self, mask: str) -> str | None:
        stem, alone = stem_of(mask), self.by_folder.get(self._home(folder_of(mask)), [])
        starts = (self._named(stem[: cut.start()], mask) for cut in reversed(list(_BETWEEN_WORDS.finditer(stem))))
        return self.by_folders_name(mask) or next(filter(None, starts), alone[0] if len(alone) == 1 else None)


def _lie_by_class(survey: Survey, pairs: dict[str, str]) -> bool:
    """As `masks/cat/` and `masks/dog/` do, where the images have no such folders."""
    folders = {folder_of(mask): image for mask, image in pairs.items()}

    def may_be_a_class(folder: str, image: str) -> bool:
        name, is_in_masks = (
            name_of(folder),
            survey.tree.holds(folder_of(folder)) and mask_words(name_of(folder_of(folder))),
        )
        is_a_part = (
            is_structural(name) or split_within(name) or re.search(r"\d", name) or name in survey.tree.relative(image)
        )
        return bool(is_in_masks) and not is_a_part

    return len(set(map(name_of, folders))) > 1 and all(may_be_a_class(*each) for each in folders.items())


def _find_parts(survey: Survey) -> Parts:
    """Empty unless some image has several masks, or the masks lie in folders that may be classes."""
    families, unpaired = survey.once(find_masks)
    if not (masks := [*unpaired, *(mask for family in families if family.plain for mask in family.masks)]):
        return {}
    owners = _Owners(survey, set(masks))
    pairs = {mask: image for family in families if family.plain for mask, image in family.pairs.items()}
    # Where each image has a folder of masks, `7.png` in it is an object's number and not another image's name.
    folders = {folder_of(mask): mask for mask in masks}
    if len({owners.by_folders_name(mask) for mask in folders.values()} - {None}) > max(2, len(owners.by_stem) / 2):
        pairs = {}
    elif any(family.ties for family in families):
        return {}
    pairs |= {mask: image for mask in masks if mask not in pairs and (image := owners.of(mask))}
    parts = grouped(sorted(pairs), pairs.__getitem__)
    return parts if len(parts) < len(pairs) or _lie_by_class(survey, pairs) else {}


class _Overlap(NamedTuple):
    """Of the two most alike masks of an image, on average."""

    within: float = 0  # their common area over the smaller one's
    alike: float = 0  # over their union


def _overlap(parts: Parts) -> _Overlap | None:
    """`None` where the masks are not black and white, or differ in size."""
    several, found = [masks for masks in parts.values() if len(masks) > 1], []
    for masks in several[:: len(several) // _LOOKED_AT + 1]:
        try:
            regions = [region for mask in masks[:8] if (region := read_region(mask)).any()]
        except FileError:
            return None
        if len({region.shape for region in regions}) > 1:
            return None
        areas = [((a & b).sum(), a.sum(), b.sum()) for a, b in combinations(regions, 2)]
        if shares := [_Overlap(both / min(a, b), both / (a + b - both)) for both, a, b in areas]:
            found.append(max(shares, key=lambda share: share.alike))
    return _Overlap(*(sum(column) / len(found) for column in zip(*found, strict=True)))


def _own_name(survey: Survey, mask: str, image: str) -> str:
    """What a mask's path says beyond its image's, and beyond that it is a mask: `cat` for `masks/a_cat_2.png`."""
    known = survey.tree.folders_to(folder_of(image))
    folders = [name for name in survey.tree.folders_to(folder_of(mask)) if name not in known and name != stem_of(image)]
    folders = [_MASK_ENDING.sub("", name) for name in folders if not is_structural(name) or _CLASS_NUMBER.search(name)]
    stem = stem_of(mask).replace(stem_of(image), "", 1)
    if not folders and (numbered := _CLASS_NUMBER.search(stem)):
        return numbered[1]
    words = [word for word in _BETWEEN_WORDS.split(stem) if not (is_structural(word) and mask_words(word))]
    words = [word.rstrip("0123456789") for word in words if not re.fullmatch("[0-9a-f]{8,}", word)]
    return text_name("/".join(folders) or "_".join(filter(None, words)))


class _Naming(NamedTuple):
    names: dict[str, str]  # mask -> its class, or "" for the only one
    are_objects: bool


def _naming(survey: Survey, parts: Parts) -> _Naming:
    names = {mask: _own_name(survey, mask, image) for image, masks in parts.items() for mask in masks}
    paths = {name: name.split("/") for name in set(names.values())}
    shared = len(os.path.commonprefix(list(paths.values())))  # noqa: RUF071
    if len(paths) > max(len(names) / 2, max(map(len, parts.values()))):  # random names, which are no classes
        shared = max(map(len, paths.values()))
    elif len(paths) == 1 and not is_structural(only := next(iter(paths))) and not mask_words(only):
        shared -= 1
    names = {mask: "/".join(paths[name][shared:]) for mask, name in names.items()}
    repeats = any(max(Counter(names[mask] for mask in masks).values()) > 1 for masks in parts.values())
    # In BUSI, `a_mask_1.png` only adds to `a_mask.png`.
    adds = sum(len(masks) == 1 or stem_of(masks[1]).startswith(stem_of(masks[0]) + "_") for masks in parts.values())
    added = (stem_of(mask).replace(stem_of(image), "") for image, masks in parts.items() for mask in masks)
    numbered = all(re.search(r"(^|[\W_])\d+$", text) and not _CLASS_NUMBER.search(text) for text in added)
    return _Naming(names, numbered or (repeats and adds < len(parts)))


def _object(mask: str) -> Instance | None:
    region = read_region(mask)
    return masked_object(-1, region)._replace(entry=name_of(mask)) if region.any() else None


def _read(survey: Survey, parts: Parts, names: dict[str, str], as_objects: bool) -> DataSet:
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        found = dict(zip(names, pool.map(_object, names), strict=True))
    entries, only = [], "object" if as_objects else "foreground"
    for image, masks in parts.items():
        objects = [(names[mask] or only, each) for mask in masks if (each := found[mask])]
        sample = Sample(image, label_file=masks[0], entry_unit="file")
        sample.stated = tuple(objects[0][1].outline["size"]) if objects else None
        entries.append(Entry(sample, survey.split_of(image) or survey.split_of(masks[0]), objects=objects))
    format = "a mask for each object" if as_objects else "a mask for each class"
    data = assemble(survey, format, entries, "boxes", lists=True)
    folders = set(map(folder_of, parts))
    if bare := [f for f in survey.images if folder_of(f) in folders and f not in parts and f not in names]:
        data.problems.append(Problem(bare[0], f"has no mask, as {len(bare)} images have none; not used"))
    if not as_objects:
        objects_as_masks(data)
    return data


def nested_classes_advice(survey: Survey) -> str:
    """For folders of masks that lie within one another, as an optic disc's and its cup's do."""
    parts = survey.once(_find_parts)
    folders = {folder_of(mask) for masks in parts.values() for mask in masks}
    in_one = all(mask_words(name_of(folder_of(folder))) and folder_of(folder) != survey.root for folder in folders)
    if len(folders) < 2 or not in_one or not (overlap := _overlap(parts)) or overlap.alike > _ALIKE:
        return ""
    return f"If each of those folders is a class, give --labels {quoted(pattern_of(survey, folders))}"


def _classes_or_batches(survey: Survey, folders: set[str]) -> FileError:
    each, whole = (quoted(pattern_of(survey, paths)) for paths in (folders, set(map(folder_of, folders))))
    cause = f"the folders {some(sorted(set(map(name_of, folders))))} of its masks may be classes, or only batches"
    return FileError(survey.root, f"{cause}. Give --labels {each} for classes; or --labels {whole} for one class")


def claims(survey: Survey) -> Iterator[Claim]:
    if not (parts := survey.once(_find_parts)) or not (overlap := _overlap(parts)):
        return
    each_given = {folder_of(mask) for masks in parts.values() for mask in masks} <= set(survey.given_labels)
    names, are_objects = _naming(survey, parts)
    if overlap.within > _APART and not ((each_given or are_objects) and overlap.alike <= _ALIKE):
        return
    if any(_VERSION.search(name) for name in set(names.values())):
        return
    if "" in names.values() and any(names.values()):  # one of them is the mask, and the others are something else
        return
    if len(names) == len(parts) and not each_given:  # one mask an image: the folders may as well be batches
        if not survey.given_labels:
            yield refused(_FORMAT, MASKS, list(names), _classes_or_batches(survey, set(map(folder_of, names))))
        return
    as_objects = survey.wanted in OBJECTS if survey.wanted in (*OBJECTS, *MASKS) else are_objects
    kinds = (*OBJECTS[::-1], *MASKS) if as_objects else (*MASKS, *OBJECTS)
    read = partial(_read, survey, parts, names, as_objects)
    yield Claim(_FORMAT, kinds, list(names), read, explains=list(names))
