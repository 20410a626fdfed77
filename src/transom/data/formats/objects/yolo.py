"""YOLO: a text file of boxes or polygons for each image, as Ultralytics, Darknet and labelImg lay them out."""

import math
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from transom.data.dataset import DataSet, Instance, Problem, Sample
from transom.data.discover.claims import OBJECTS, Claim, parsing
from transom.data.discover.locate import Locator
from transom.data.discover.names import split_name
from transom.data.discover.survey import Survey, grouped, head, is_image
from transom.data.labels.assemble import class_name, place
from transom.data.labels.class_lists import read_names
from transom.data.labels.seals import YOLO_LISTS, rows_are_sealed
from transom.data.listing import disk_name, folder_of, name_of, read_lines, read_text, stem_of, suffix_of
from transom.errors import FileError
from transom.files import read_yaml

_ROW = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+.,\deE]+){4,}[ \t]*([\r\n]|$)")
_NAME_LISTS = ("classes.txt", "obj.names", "_darknet.labels", "classes.names", "coco.names", "labels.txt")
_MOST_CLASSES = 100_000
_KEYPOINTS = "For keypoints, give kpt_shape in data.yaml"

Rows = list[list[float]]
Settings = dict[str, Any]


def _rows(path: str, text: str) -> Rows:
    rows = {}
    for number, line in enumerate(text.splitlines(), 1):
        try:
            values = list(map(float, line.split()))
        except ValueError:
            raise FileError(path, f"cannot read line {number}; a row is a class number, then coordinates") from None
        if values:
            rows[line.strip()] = values
    return list(rows.values())


def _object(path: str, row: list[float], ids: dict[int, int], keypoints: bool) -> Instance:
    """In units of the image's size."""
    label, values = row[0], row[1:5] if keypoints else row[1:]
    if label not in ids:
        raise FileError(path, f"class {label:g} is not among the {len(ids)} names; add it to the list")
    if not all(math.isfinite(value) and value < 2 for value in values):
        raise FileError(path, f"a row has {max(values):g}, which is not a share of the image's size, from 0 to 1")
    if len(values) in (4, 5):  # a fifth is a confidence
        x, y, width, height = values[:4]
        return Instance(ids[int(label)], (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    if len(values) < 6 or len(values) % 2:
        raise FileError(
            path, f"a row has {len(values)} coordinates; a box has 4, and a polygon 3 or more pairs. {_KEYPOINTS}"
        )
    xs, ys = values[::2], values[1::2]
    return Instance(ids[int(label)], (min(xs), min(ys), max(xs), max(ys)), [values])


def _may_be_keypoints(row: list[float]) -> bool:
    """Whether the first four numbers are a box around the points that follow."""
    if len(row) < 7:
        return False
    x, y, width, height, *points = row[1:]
    step = 3 if len(points) % 3 == 0 and all(flag in (0, 1, 2) for flag in points[2::3]) else 2
    inside = [
        abs(px - x) <= width * 0.55 and abs(py - y) <= height * 0.55
        for px, py in zip(points[::step], points[1::step], strict=False)
        if px or py
    ]
    return all(inside)


def _label(data: DataSet, labels: dict[str, str], names: dict[int, str] | None, keypoints: bool) -> None:
    """Give `data`'s samples their objects. `labels` maps an image to its label file."""
    texts = {path: read_text(path) for path in labels.values()}
    rows = {path: _rows(path, text) for path, text in texts.items()}
    every = [row for found in rows.values() for row in found]
    if keypoints:
        data.problems.append(Problem(str(data.root), "its keypoints are not used; only each row's box is"))
    elif len(every) > 2 and len(set(map(len, every))) == 1 and all(map(_may_be_keypoints, every)):
        raise FileError(next(iter(rows)), f"its rows look like boxes with keypoints, not polygons. {_KEYPOINTS}")
    if names is None:
        count = max((int(row[0]) for row in every if 0 <= row[0] < _MOST_CLASSES), default=0) + 1
        names = {index: str(index) for index in range(count)}
    ids = {key: index for index, key in enumerate(names)}
    data.classes = list(names.values())
    data.named_classes = data.classes != list(map(str, names))
    data.category_ids = {split: {name: key for key, name in names.items()} for split in data.splits}
    for sample in data.samples():
        if path := labels.get(sample.file):
            sample.label_file, sample.guessed = path, rows_are_sealed(texts[path])
            sample.objects = [_object(path, row, ids, keypoints) for row in rows[path]]


def _names(config: str, settings: Settings) -> dict[int, str] | None:
    names = settings.get("names")
    if not names:
        count = settings.get("nc") or ""
        return {index: str(index) for index in range(min(int(count), _MOST_CLASSES))} if count.isdecimal() else None
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(str(key).isdecimal() for key in names):
        raise FileError(config, "`names` must be a list of class names, or map each number to one")
    return dict(sorted((int(key), class_name(name, config)) for key, name in names.items()))


def _resolve(survey: Survey, written: str, bases: list[str]) -> str | None:
    """As written; or else, since exports hold `../train/images` or another machine's path, its longest ending."""
    parts = [part for part in disk_name(written).split("/") if part not in ("", ".", "..")]
    # An ending never drops the name of a split, or it could lead to another split's images.
    last = next((index for index, part in reversed(list(enumerate(parts))) if split_name(part)), len(parts) - 1)
    for path in (written, *("/".join(parts[start:]) for start in range(last + 1))):
        for base in bases:
            found = survey.path(base, path)
            if found == survey.root or found in survey.listing(folder_of(found)):
                return found
    return None


def _images(survey: Survey, config: str, entry: Any, bases: list[str]) -> list[str]:
    files: list[str] = []
    for written in entry if isinstance(entry, list) else [entry]:
        if not (path := _resolve(survey, written, bases)):
            raise FileError(config, f"{written} was not found; give the path from this file's folder")
        if not survey.is_file(path):
            files += filter(is_image, survey.under(path))
            continue
        lines = read_lines(path)
        if not all(map(is_image, lines)):
            raise FileError(config, f"{written} is neither a folder nor a list with one image's path a line")
        folders = [folder_of(path), *bases]
        files += [_resolve(survey, line, folders) or survey.path(folders[0], line) for line in lines]
    return list(dict.fromkeys(files))


def _label_file(survey: Survey, image: str) -> str | None:
    """In `labels` where the image is in `images`, or else beside the image."""
    beside = f"{image.rpartition('.')[0]}.txt"
    before, found, after = beside.lower().rpartition(f"{os.sep}images{os.sep}")
    mirrors = [beside[: len(before) + 1] + name + beside[-len(after) - 1 :] for name in ("labels", "Labels") if found]
    return next(filter(survey.is_file, (*mirrors, beside)), None)


def _note_strays(data: DataSet, files: list[str], labels: dict[str, str]) -> None:
    """A misnamed label file would leave its image to be learned as background."""
    used = set(labels.values())
    data.unread, folders = [file for file in files if file not in used], set(map(folder_of, used))
    if len(labels) < sum(map(len, data.splits.values())):
        cause = "matches no image's name, so its objects are not used"
        data.problems += [Problem(file, cause) for file in data.unread if folder_of(file) in folders]


def _read_configured(survey: Survey, config: str, settings: Settings, files: list[str]) -> DataSet:
    data = DataSet(Path(survey.root), "boxes", "YOLO", [], {}, split_source=survey.relative(config))
    folder, labels = folder_of(config), dict[str, str]()
    with parsing(config, "YOLO"):
        names, top = _names(config, settings), settings.get("path") and _resolve(survey, settings["path"], [folder])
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
    _label(data, labels, names, "kpt_shape" in settings)
    _note_strays(data, files, labels)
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
    partners = {file: image for file in files if survey.is_file(image := locator.partner(file))}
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
    folders = [folder_of(next(iter(each))) for each in (partners, labels)]
    names: dict[int, str] | None
    if listed := next(filter(None, (survey.nearest(folder, *_NAME_LISTS) for folder in folders)), None):
        names, keypoints = dict(enumerate(read_names(listed))), False
    else:
        config, settings = next(iter(_configs(survey, survey.seen()).items()), ("", {}))
        with parsing(config, "YOLO"):
            names, keypoints = _names(config, settings), "kpt_shape" in settings
    _label(data, labels, names, keypoints)
    _note_strays(data, files, labels)
    return data


def _label_files(survey: Survey) -> list[str]:
    """In a folder where one text file holds YOLO rows, so do the others that are named after images, or empty."""
    found = []
    for files in grouped(survey.with_suffix(".txt"), folder_of).values():
        sidecars = dict.fromkeys(file for file in files if survey.is_sidecar(file) and name_of(file) not in _NAME_LISTS)
        first = next(filter(None, (head(file).strip() for file in sidecars)), "")
        in_labels = "labels" in survey.relative(files[0]).lower().split("/")
        if _ROW.match(first) or (not first and (sidecars or in_labels)):
            found += [file for file in files if file in sidecars or _ROW.match(head(file))]
    return found


def _configs(survey: Survey, files: list[str]) -> dict[str, Settings]:
    """`data.yaml` first."""
    found = {}
    for file in sorted(
        (f for f in files if f.lower().endswith((".yaml", ".yml"))), key=lambda f: stem_of(f).lower() != "data"
    ):
        if re.search(r"\b(names|nc)['\"]?\s*:", head(file)) or file in survey.given_labels:
            settings = read_yaml(Path(file))
            if isinstance(settings, dict) and ("names" in settings or settings.keys() >= {"nc", "train"}):
                if (settings.get("train"), settings.get("val")) == YOLO_LISTS:  # they are only for Ultralytics
                    settings = settings | {"train": "images", "val": None}
                found[file] = settings
    return found


def claims(survey: Survey) -> Iterator[Claim]:
    files, configs = _label_files(survey), _configs(survey, survey.labels)
    configs = {file: each for file, each in configs.items() if any(map(split_name, map(str, each)))}
    if survey.given_images and files:
        configs = {}
    if configs and (files or survey.given_labels or not survey.images):
        usual = [file for file in configs if stem_of(file).lower() == "data"]
        for config in usual or configs:
            read = partial(_read_configured, survey, config, configs[config], files)
            yield Claim("YOLO", OBJECTS, [config, *files], read, flag=survey.relative(config))
    elif any(head(file).strip() for file in files):
        yield Claim("YOLO", OBJECTS, files, partial(_read_paired, survey, files))
