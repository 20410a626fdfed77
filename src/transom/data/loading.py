"""From a path to a data set that is ready to train or to score on."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from transom.console import log
from transom.data.dataset import DataSet, Problem
from transom.data.formats import READERS
from transom.data.holdout import hold_out
from transom.data.images import PixelSettings
from transom.data.listing import split_name, subfolders
from transom.data.scan import scan
from transom.errors import FileError, unknown

_PROBLEMS_SHOWN = 50


@contextmanager
def _without_collection() -> Iterator[None]:
    """Reading makes millions of objects and no cycles; the collector would only rescan them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _find(path: Path, task: str | None) -> DataSet:
    if not path.exists():
        raise FileError(path, "no such file or folder")
    # An unpacked archive often adds one folder around the data.
    inner = subfolders(path) if path.is_dir() else []
    if len(inner) == 1 and subfolders(inner[0]) and not split_name(inner[0].name) and inner[0].name.lower() != "images":
        loose = [
            entry for entry in path.iterdir() if entry.suffix.lower() in (".csv", ".tsv", ".json", ".yaml", ".yml")
        ]
        if not loose:
            return _find(inner[0], task)
    # For `classify` the order stands, or another task's `images` and `labels` would pass for class folders.
    for read, tasks in sorted(READERS, key=lambda entry: task not in (None, "classify", *entry[1])):
        if data := read(path):
            if task not in (None, *tasks):
                raise FileError(path, f"holds {data.format} data, which is for {' or '.join(tasks)}, not for {task}")
            return data
    raise FileError(path, "holds no labelled images in a known layout; docs/data.md shows the layouts")


def _read(path: str | Path, task: str | None) -> DataSet:
    data = _find(Path(path), "detect" if task == "tag" else task)
    if task == "tag":
        data.task = task
        for sample in (sample for samples in data.splits.values() for sample in samples):
            sample.tags, sample.objects = tuple(sorted({each.label for each in sample.objects})), []
    if data.task == "detect":
        objects = [each for samples in data.splits.values() for s in samples for each in s.objects if not each.crowd]
        bare = sum(each.outline is None for each in objects)
        data.task = task or ("instances" if bare < len(objects) / 2 else "detect")
        if data.task == "instances" and bare == len(objects):
            raise FileError(path, "has boxes but no masks, so it cannot serve the task instances; use --task detect")
        if data.task == "instances" and bare:
            data.problems.append(Problem(str(path), f"{bare} objects have no mask; their boxes stand in"))
    return data


@_without_collection()
def load_for_training(
    path: str | Path,
    task: str | None = None,
    seed: int = 0,
    thorough: bool = False,
    *,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    column: str | None = None,
    bands: Sequence[int] | None = None,
    held_out: Sequence[str] = (),
) -> DataSet:
    """Data with usable "train" and "val" splits. `thorough` decodes every image, in every split."""
    data = _read(path, task)
    if "train" not in data.splits:
        raise FileError(path, f"has no training split, only {', '.join(data.splits) or 'nothing'}; add a train folder")
    scan(data, [name for name in data.splits if name != "test"], thorough, digests="val" not in data.splits)
    if thorough and data.splits.get("test"):
        try:
            scan(data, ["test"], thorough, digests=False)
        except FileError as error:  # training does not need that split
            data.problems.append(Problem(error.file, error.cause))
    if "val" not in data.splits:
        hold_out(data, seed)
        log.info("no validation split: set aside %d images for it, with seed %d", len(data.splits["val"]), seed)
    trained = data.used_classes("train")
    for split in data.splits:
        if names := ", ".join(sorted(data.classes[index] for index in data.used_classes(split) - trained)):
            cause = f"{split} has classes that train lacks: {names}. Add training images, or remove them"
            if (data.task, split) == ("classify", "val"):
                raise FileError(path, cause)
            data.problems.append(Problem(str(path), cause))
    if not data.listed_classes:
        data.keep_classes(trained)
    if len(trained) < (2 if data.task == "classify" else 1):
        raise FileError(path, f"its training labels use {len(trained)} classes, which is too few to learn from")
    return data


@_without_collection()
def load_for_scoring(
    path: str | Path,
    task: str,
    split: str | None,
    held_out: Sequence[str],
    *,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    column: str | None = None,
    pixels: PixelSettings | None = None,
) -> tuple[DataSet, str]:
    """Data with the split to score, and that split's name. `held_out` is what the model's training set aside."""
    data = _read(path, task)
    wanted = split and (split_name(split) or split)
    scanned = False
    if held_out and "val" not in data.splits and "train" in data.splits and wanted != "test":
        scan(data, ["train"], thorough=False, digests=True)
        aside, samples, scanned = set(held_out), data.splits["train"], True
        found = [sample for sample in samples if sample.digest in aside]
        if len({sample.digest for sample in found}) * 2 > len(aside):  # this is the data that it was trained on
            data.set_aside(aside)
            log.info("found the %d images that training set aside for validation", len(found))
    name = wanted or next((name for name in ("val", "test", "train") if name in data.splits), "val")
    if name not in data.splits:
        raise unknown("split", split or name, data.splits)
    if not scanned or name == "test":
        scan(data, [name], thorough=False, digests=False)
    if name == "train" and not wanted:
        log.info("no validation split: scoring all %d images", len(data.splits[name]))
    return data, name


def announce_problems(data: DataSet) -> None:
    skipped_first = sorted(data.problems, key=lambda problem: not problem.cause.endswith("(skipped)"))
    for problem in skipped_first[:_PROBLEMS_SHOWN]:
        log.warning("warning: %s: %s", *problem)
    if len(data.problems) > _PROBLEMS_SHOWN:
        log.warning("warning: %d more problems; `transom check` lists them all", len(data.problems) - _PROBLEMS_SHOWN)
