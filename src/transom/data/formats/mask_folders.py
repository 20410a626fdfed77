"""Images beside masks: `images/[SPLIT/]` or `SPLIT/images/`, and the layouts of ADE20K and Pascal VOC."""

import re
from pathlib import Path

from transom.data.class_lists import VOC_CLASSES, ade20k_classes, find_class_list
from transom.data.dataset import DataSet, Sample
from transom.data.image_sets import read_image_sets
from transom.data.listing import child, split_folders, walk
from transom.data.masks import interpret_masks
from transom.errors import FileError

_IMAGES = ("images", "jpegimages", "imgs", "image")
_MASKS = ("masks", "segmentationclass", "labels", "annotations", "mask")
_MASK_SUFFIX = re.compile(r"[_-](mask|label|labelids|seg|gt|l)$", re.IGNORECASE)


def _folders(parent: Path) -> tuple[Path, Path] | None:
    images = child(parent, *_IMAGES)
    masks = next((path for name in _MASKS if (path := child(parent, name)) and path.is_dir() and any(walk(path))), None)
    return (images, masks) if images and images.is_dir() and masks else None


def _by_stem(folder: Path | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in walk(folder) if folder else ():
        stem = Path(file).relative_to(str(folder)).with_suffix("").as_posix()
        if found.setdefault(stem, file) != file:
            raise FileError(file, f"has the same name as {found[stem]}, so its partner is unclear; rename one")
    return found


def _pair(images: Path | None, masks: Path | None, every_image: bool) -> dict[str, Sample]:
    pictures, paired = _by_stem(images), {}
    for stem, mask in _by_stem(masks).items():
        names = stem, _MASK_SUFFIX.sub("", stem), stem.rpartition(".")[0]  # a.png, a_mask.png, a.jpg.png
        if not (name := next((name for name in names if name in pictures and name not in paired), None)):
            raise FileError(mask, "has no image of the same name; add the image or remove the mask")
        paired[name] = Sample(pictures[name], mask=mask)
    if every_image and (alone := [file for stem, file in pictures.items() if stem not in paired]):
        raise FileError(alone[0], f"has no mask of the same name ({len(alone)} images lack one); add it or remove it")
    return paired


def _split_pairs(root: Path) -> dict[str | None, tuple[Path | None, Path | None]]:
    if not (top := _folders(root)):
        return {split: pair for split, folder in split_folders(root).items() if (pair := _folders(folder))}
    images, masks = map(split_folders, top)
    # Test images often come without masks.
    splits = [split for split in images | masks if split != "test" or split in masks]
    return {split: (images.get(split), masks.get(split)) for split in splits} or {None: top}


def read(root: Path) -> DataSet | None:
    if not (root.is_dir() and (pairs := _split_pairs(root))):
        return None
    is_voc = child(root, "segmentationclass") is not None  # there, most images have no mask
    found = {split: _pair(*pair, every_image=not is_voc) for split, pair in pairs.items()}
    if None in found and (lists := read_image_sets(root, "segmentation")):
        every = found[None]
        if missing := [stem for stems in lists.values() for stem in stems if stem not in every]:
            raise FileError(root, f"ImageSets lists {missing[0]}, which has no mask; add it or remove the line")
        found = {split: {stem: every[stem] for stem in stems} for split, stems in lists.items()}
    stems = [stem for samples in found.values() for stem in samples]
    is_ade = child(root, "objectinfo150.txt") is not None or root.resolve().name == "ADEChallengeData2016"
    listed = ade20k_classes(root) if is_ade else find_class_list(root)
    if listed is None and is_voc and all(re.fullmatch(r"20\d\d_\d{6}", stem) for stem in stems):
        listed = VOC_CLASSES
    format = "ADE20K" if is_ade else "Pascal VOC masks" if is_voc else "mask folders"
    splits = {split or "train": list(samples.values()) for split, samples in found.items()}
    data = DataSet(root, "segment", format, [], splits)
    interpret_masks(data, listed, zero_is_void=is_ade)
    return data
