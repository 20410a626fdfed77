"""YOLO: a text file of boxes or polygons for each image, as Ultralytics, Darknet and labelImg lay them out."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.claims import OBJECTS, Claim, parsing, pattern_of
from transom.data.discover.locate import Locator
from transom.data.discover.names import split_name
from transom.data.discover.survey import Survey, grouped, head, is_image
from transom.data.formats.objects.yolo_names import (
    MOST_CLASSES,
    NameFinder,
    Names,
    Settings,
    configured_names,
    find_configs,
)
from transom.data.formats.objects.yolo_rows import ROW, Layout, Rows, layout_of, object_in, parse_rows
from transom.data.labels.assemble import place
from transom.data.labels.box_forms import check_box_form
from transom.data.labels.class_lists import NAME_LISTS
from transom.data.labels.combine import combine
from transom.data.labels.seals import rows_are_sealed
from transom.data.listing import disk_name, folder_of, name_of, read_lines, read_text, stem_of, suffix_of
from transom.errors import FileError, quoted

_NOTES = {
    "keypoints": "its keypoints are not used; only each row's box is",
    "score second": "its rows have six numbers, and the second is read as a score, since only then do the boxes fit",
}


def _numbering(data: DataSet, names: Names, rows: list[list[float]]) -> dict[float, int]:
    """Add a batch's classes to `data`. Returns the class of each of the batch's numbers."""
    count = max((int(row[0]) for row in rows if 0 <= row[0] < MOST_CLASSES), default=0) + 1
    by_number = names.by_number or {number: str(number) for number in range(count)}
    if not data.classes or data.classes == list(by_number.values()):  # one list may repeat a name
        data.classes = list(by_number.values())
        data.category_ids = {split: {name: key for key, name in by_number.items()} for split in data.splits}
        return {number: label for label, number in enumerate(by_number)}
    data.classes, data.category_ids = list(dict.fromkeys([*data.classes, *by_number.values()])), {}
    return {number: data.classes.index(name) for number, name in by_number.items()}


def _label_batch(data: DataSet, samples: list[Sample], names: Names, keep_corners: bool) -> None:
    """Give objects to samples whose label files have one list of names, and so one layout of their rows."""
    rows: dict[str, Rows] = {}
    for sample in samples:
        text = read_text(path := str(sample.label_file))
        rows[path], sample.guessed = parse_rows(path, text), rows_are_sealed(text)
    every = [row for found in rows.values() for row in found.values()]
    first = next((path for path, found in rows.items() if found), "")
    layout: Layout = "keypoints" if names.keypoints else layout_of(every, first)
    labels = _numbering(data, names, every)
    for sample in samples:
        for line, row in rows[path := str(sample.label_file)].items():
            if row[0] not in labels:
                raise FileError(path, f"class {row[0]:g} is not among the {len(labels)} names; add it to the list")
            found = object_in(row, layout, labels[row[0]], path, line)
            sample.objects.append(
                found._replace(outline=None) if layout == "turned boxes" and not keep_corners else found
            )
    if layout in _NOTES:
        data.problems.append(Problem(str(data.root), _NOTES[layout]))
    if layout != "turned boxes":
        data.problems += check_box_form(samples, "centre", folder_of(first))


def _label(survey: Survey, data: DataSet, labels: dict[str, str], names: dict[str, Names]) -> None:
    """`labels` maps an image to its label file, and `names` a folder of those to its list."""
    batches: dict[object, tuple[Names, list[Sample]]] = {}
    keys = {folder: (tuple(own.by_number.items()), own.keypoints) for folder, own in names.items()}
    members = {folder: batches.setdefault(key, (names[folder], []))[1] for folder, key in keys.items()}
    for sample in data.samples():
        if path := labels.get(sample.file):
            sample.label_file = path
            members[folder_of(path)].append(sample)
    for own, samples in batches.values():
        _label_batch(data, samples, own, keep_corners=survey.wanted in ("outlines", "masks"))
    data.named_classes = not all(name.isdecimal() for name in data.classes)


def _resolve(survey: Survey, written: str, bases: list[str]) -> str | None:
    """As written; or else, since exports hold `../train/images` or another machine's path, its longest ending."""
    parts = [part for part in disk_name(written).split("/") if part not in ("", ".", "..")]
    # An ending never drops the name of a split, or it could lead to another split's images.
    last = next((index for index, part in reversed(list(enumerate(parts))) if split_name(part)), len(parts) - 1)
    for path in (written, *("/".join(parts[start:]) for start in range(last + 1))):
        for base in bases:
            found = survey.tree.path(base, path)
            if found == survey.root or found in survey.tree.listing(folder_of(found)):
                return found
    return None


def _images(survey: Survey, config: str, entry: Any, bases: list[str]) -> list[str]:
    files: list[str] = []
    for written in entry if isinstance(entry, list) else [entry]:
        if not (path := _resolve(survey, written, bases)):
            raise FileError(config, f"{written} was not found; give the path from this file's folder")
        if not survey.tree.is_file(path):
            files += filter(is_image, survey.tree.under(path))
            continue
        lines = read_lines(path)
        if not all(map(is_image, lines)):
            raise FileError(config, f"{written} is neither a folder nor a list with one image's path a line")
        folders = [folder_of(path), *bases]
        files += [_resolve(survey, line, folders) or survey.tree.path(folders[0], line) for line in lines]
    return list(dict.fromkeys(files))


def _label_file(survey: Survey, image: str) -> str | None:
    """In `labels` where the image is in `images`, or else beside the image."""
    beside = f"{image.rpartition('.')[0]}.txt"
    before, found, after = beside.lower().rpartition(f"{os.sep}images{os.sep}")
    mirrors = [beside[: len(before) + 1] + name + beside[-len(after) - 1 :] for name in ("labels", "Labels") if found]
    return next(filter(survey.tree.is_file, (*mirrors, beside)), None)


def _note_strays(survey: Survey, data: DataSet, files: list[str]) -> None:
    """A misnamed label file would leave its image to be learned as background."""
    used = {sample.label_file for sample in data.samples() if sample.label_file}
    data.unread, folders = [file for file in files if file not in used], set(map(folder_of, used))
    apart = [file for file in data.unread if folder_of(file) not in folders and survey.is_sidecar(file)]
    read = {sample.file for sample in data.samples()}
    if apart := [file for file in apart if read.isdisjoint(survey.named(stem_of(file)))]:
        cause = f"is not used, as {len(apart)} label files are not, since data.yaml lists none of their images"
        data.problems.append(Problem(apart[0], f"{cause}; add their images' folder to its `train`"))
    if any(not sample.label_file for sample in data.samples()):
        cause = "matches no image's name, so its objects are not used"
        data.problems += [Problem(file, cause) for file in data.unread if folder_of(file) in folders]


def _read_configured(survey: Survey, config: str, settings: Settings, files: list[str]) -> DataSet:
    data = DataSet(Path(survey.root), "boxes", "YOLO", [], {}, split_source=survey.tree.relative(config))
    folder, labels = folder_of(config), dict[str, str]()
    with parsing(config, "YOLO"):
        top = settings.get("path") and _resolve(survey, settings["path"], [folder])
        for key, entry in settings.items():
            if not ((split := split_name(key)) and entry):
                continue
            try:
                images = _images(survey, config, entry, [top, folder] if top else [folder])
            except FileError as error:
                if split == "train" or any(survey.split_of(file) == split for file in files):
                    raise
                data.problems.append(Problem(error.file, error.cause))  # exports list splits that they left empty
                continue
            found = {image: path for image in images if (path := _label_file(survey, image))}
            if images and not found and split != "test":
                cause = f"no {split} image has a label file; they belong in labels/, beside images/, or give --labels"
                raise FileError(config, cause)
            labels |= found
            data.splits[split] = [Sample(image, relative=True) for image in images]
            lists = entry if isinstance(entry, list) else [entry]
            data.also_read += filter(
                None, (_resolve(survey, each, [folder]) for each in lists if each.endswith(".txt"))
            )
    if [s.file for s in data.splits.get("val", ())] == [s.file for s in data.splits.get("train", ())]:
        data.splits.pop("val", None)  # a common way to say that there is none
    if not data.splits.get("test"):
        data.splits.pop("test", None)
    _label(survey, data, labels, survey.once(NameFinder).under_config(configured_names(config, settings), labels))
    return data


def _kin(survey: Survey, image: str) -> tuple[str, str | None]:
    """Equal for the images of a split within one `images` folder; elsewhere, for one folder's files of one type."""
    before, found, _ = image.lower().rpartition(f"{os.sep}images{os.sep}")
    return (
        (before, survey.split_of(image))
        if found and len(before) >= len(survey.root)
        else (folder_of(image), suffix_of(image))
    )


def _read_paired(survey: Survey, files: list[str]) -> DataSet:
    """Label files find their images by stem. The images of their kin that have none show no objects."""
    locator = Locator(survey)
    partners = {file: image for file in files if survey.tree.is_file(image := locator.partner(file))}
    if not partners:
        raise FileError(files[0], "holds YOLO rows, but no image has its name; give --images")
    locator.check_one_each(partners)
    labels = {image: file for file, image in partners.items()}
    splits = {_kin(survey, image): survey.split_of(image) or survey.split_of(file) for image, file in labels.items()}
    data = DataSet(Path(survey.root), "boxes", "YOLO", [], {})
    rows = (
        (Sample(image, relative=True), survey.split_of(labels.get(image, image)) or splits[kin])
        for image in survey.images
        if (kin := _kin(survey, image)) in splits
    )
    place(survey, data, rows, lists=True)
    _label(survey, data, labels, survey.once(NameFinder).without_config(labels))
    return data


def _read(survey: Survey, configs: dict[str, Settings], files: list[str]) -> DataSet:
    """The batches that `configs` list, outermost first, and then those that lie beside them with names of their own."""
    parts, read = list[DataSet](), dict[str, str]()
    for config in sorted(configs, key=lambda file: file.count(os.sep)):
        part = _read_configured(survey, config, configs[config], files)
        own = {sample.label_file: config for sample in part.samples() if sample.label_file}
        if not (rival := next((read[file] for file in own if file in read), None)):
            parts.append(part)
            read |= own
        elif not folder_of(config).startswith(folder_of(rival) + os.sep):
            flags = [f"--labels {quoted(survey.tree.relative(each))} for YOLO" for each in (rival, config)]
            raise FileError(survey.root, f"more than one part could be the labels. Give {'; or '.join(flags)}")
    finder, homes = survey.once(NameFinder), set(map(folder_of, [*configs, *read]))

    def is_another_batch(file: str) -> bool:
        names = finder.nearest(folder_of(file))
        return names is not None and not homes & {folder_of(file), folder_of(names.file)}

    if rest := list(filter(is_another_batch, files)) if configs else files:
        parts.append(_read_paired(survey, rest))
    data = combine(parts)
    _note_strays(survey, data, files)
    return data


def _label_files(survey: Survey) -> list[str]:
    """In a folder where one text file holds YOLO rows, so do the others that are named after images, or empty."""
    found = []
    for files in grouped(survey.with_suffix(".txt"), folder_of).values():
        sidecars = dict.fromkeys(file for file in files if survey.is_sidecar(file) and name_of(file) not in NAME_LISTS)
        first = next(filter(None, (head(file).strip() for file in sidecars)), "")
        in_labels = "labels" in survey.tree.relative(files[0]).lower().split("/")
        if ROW.match(first) or (not first and (sidecars or in_labels)):
            found += [file for file in files if file in sidecars or ROW.match(head(file))]
    return found


def claims(survey: Survey) -> Iterator[Claim]:
    files, configs = _label_files(survey), find_configs(survey, survey.labels)
    configs = {file: each for file, each in configs.items() if any(map(split_name, map(str, each)))}
    if survey.given_images and files:
        configs = {}
    if configs and (files or survey.given_labels or not survey.images):
        usual = [file for file in configs if stem_of(file).lower() == "data"]
        if usual:  # then a folder with no data.yaml has a configuration only if it lies apart from those
            usual += [
                file for file in configs if not file.startswith(tuple(folder_of(each) + os.sep for each in usual))
            ]
        chosen = usual or list(configs)
        one_a_folder = len(set(map(folder_of, chosen))) == len(chosen)
        for own in [chosen] if one_a_folder else [[config] for config in chosen]:
            read = partial(_read, survey, {config: configs[config] for config in own}, files)
            yield Claim("YOLO", OBJECTS, [*own, *files], read, flag=pattern_of(survey, own))
    elif any(head(file).strip() for file in files):
        yield Claim("YOLO", OBJECTS, files, partial(_read, survey, {}, files))
