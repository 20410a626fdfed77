"""YOLO: `data.yaml`, and a text file of boxes or polygons for each image."""

import math
from pathlib import Path
from typing import Any

from transom.data.class_lists import read_names
from transom.data.dataset import Annotation, DataSet, Problem, Sample
from transom.data.listing import child, disk_name, read_lines, split_folders, split_name, walk
from transom.errors import FileError
from transom.files import read_yaml

_SUFFIXES = (".yaml", ".yml")


def _find(written: str, bases: list[Path], config: Path) -> Path:
    """Exports hold paths such as `../train/images` or another machine's; the longest ending that exists is meant."""
    parts = Path(disk_name(written)).parts
    tails = [Path(*parts[start:]) for start in range(len(parts)) if parts[start] not in ("..", "/")]
    whole = [base / disk_name(written) for base in bases]
    deep = [base / tail for tail in tails if len(tail.parts) > 1 or len(tails) == 1 for base in bases]
    for path in (*deep, *whole, *(base / tail for tail in tails[-1:] for base in bases)):
        if path.exists():
            return path
    raise FileError(config, f"{written} was not found; give the path from this file's folder")


def _images(entry: Any, bases: list[Path], config: Path) -> list[str]:
    files: list[str] = []
    for written in entry if isinstance(entry, list) else [entry]:
        path = _find(str(written), bases, config)
        if path.is_dir():
            files += walk(path)
        else:
            files += [str(_find(line, [path.parent, *bases], path)) for line in read_lines(path)]
    return files


def _label_file(image: str) -> Path:
    parts = list(Path(image).with_suffix(".txt").parts)
    for index in reversed(range(len(parts) - 1)):
        if parts[index].lower() == "images":
            options = (Path(*parts[:index], name, *parts[index + 1 :]) for name in ("labels", "Labels"))
            return next((path for path in options if path.exists()), Path(*parts))
    return Path(*parts)


def _objects(path: Path, ids: dict[int, int]) -> list[Annotation]:
    """In units of the image's size."""
    objects = []
    for line in dict.fromkeys(read_lines(path)):
        try:
            label, *values = map(float, line.split())
        except ValueError:
            raise FileError(path, f"cannot read {line[:60]!r}; a row is a class number, then coordinates") from None
        if label not in ids:
            raise FileError(path, f"class {label:g} is not among the {len(ids)} names; add it to the list")
        if not all(math.isfinite(value) and value < 2 for value in values):
            raise FileError(path, f"{line[:60]!r} is not in shares of the image's size, from 0 to 1")
        if len(values) in (4, 5):  # a fifth is a confidence
            x, y, width, height = values[:4]
            objects.append(Annotation(ids[int(label)], (x - width / 2, y - height / 2, x + width / 2, y + height / 2)))
        elif len(values) >= 6 and len(values) % 2 == 0:
            xs, ys = values[::2], values[1::2]
            objects.append(Annotation(ids[int(label)], (min(xs), min(ys), max(xs), max(ys)), [values]))
        else:
            raise FileError(path, f"a row has {len(values)} coordinates; a box has 4, and a polygon 3 or more pairs")
    return objects


def _strays(labels: set[Path], root: Path) -> list[Problem]:
    """A misnamed label file would leave its image to be learned as background."""
    present = {path for path in labels if path.exists()}
    if present == labels:
        return []
    folders = sorted({path.parent for path in present} - {root})
    files = (Path(file) for folder in folders for file in walk(folder, (".txt",), depth=0))
    cause = "matches no image's name, so its objects are not used"
    return [Problem(str(path), cause) for path in files if path not in labels and path.name != "classes.txt"]


def _settings(given: Path) -> tuple[Path, dict[str, Any]] | None:
    files = [given] if given.is_file() else [Path(file) for file in walk(given, _SUFFIXES, depth=0)]
    for path in sorted(files, key=lambda file: file.stem.lower() != "data"):
        if path.suffix.lower() in _SUFFIXES and isinstance(settings := read_yaml(path), dict) and "names" in settings:
            return path, settings
    # Label Studio and labelImg write a class list and no YAML.
    names, images, labels = (child(given, name) for name in ("classes.txt", "images", "labels"))
    if names and images and labels and any(walk(labels, (".txt",))):
        folders = {split: path.relative_to(given) for split, path in split_folders(images).items()}
        return names, {"names": read_names(names), **(folders or {"train": images.name})}
    return None


def read(given: Path) -> DataSet | None:
    if not (found := _settings(given)):
        return None
    config, settings = found
    names = dict(enumerate(settings["names"])) if isinstance(settings["names"], list) else settings["names"]
    if not isinstance(names, dict) or not all(str(key).isdecimal() and isinstance(v, str) for key, v in names.items()):
        raise FileError(config, "`names` must be a list of class names, or map each number to one")
    names = dict(sorted((int(key), name) for key, name in names.items()))
    ids = {key: index for index, key in enumerate(names)}
    bases = [config.parent, config.parent / disk_name(str(settings.get("path") or ""))]
    data = DataSet(config.parent, "detect", "YOLO", list(names.values()), {})
    expected: set[Path] = set()
    for key, entry in settings.items():
        if not ((split := split_name(str(key))) and entry):
            continue
        try:
            files = _images(entry, bases, config)
        except FileError as error:
            if split == "train":
                raise
            data.problems.append(Problem(error.file, error.cause))  # exports list splits that they left empty
            continue
        labels = [_label_file(file) for file in files]
        if files and not any(path.exists() for path in labels) and split != "test":
            raise FileError(config, f"no {split} image has a label file; they belong in labels/, beside images/")
        expected.update(labels)
        data.splits[split] = [
            Sample(file, objects=_objects(path, ids) if path.exists() else [], relative=True)
            for file, path in zip(files, labels, strict=True)
        ]
        data.category_ids[split] = {name: key for key, name in names.items()}
    data.problems += _strays(expected, config.parent)
    if [s.file for s in data.splits.get("val", ())] == [s.file for s in data.splits.get("train", ())]:
        data.splits.pop("val", None)  # a common way to say that there is none
    return data
