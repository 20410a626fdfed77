"""From a path to a data set that is ready to train or to score on."""

import gc
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from transom.console import log
from transom.data import findings
from transom.data.dataset import DataSet, Problem
from transom.data.discover.names import SPLITS, some, split_name
from transom.data.media.images import PixelSettings
from transom.data.media.scan import scan
from transom.data.reading import Place, read_data
from transom.data.splits.copies import Likeness
from transom.data.splits.holdout import hold_out, hold_out_again
from transom.errors import FileError, InputError, unknown
from transom.registry import LabelKind

COMPARE_UP_TO = 20_000  # images that are decoded, to keep near copies on one side of a made split
_PROBLEMS_SHOWN = 50


@contextmanager
def _without_collection() -> Iterator[None]:
    """Reading makes millions of objects and few cycles; the collector would only rescan them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _as_training_data(data: DataSet) -> None:
    """Whoever picks out one split by hand means to train on it, whatever it is called."""
    ((split, samples),) = data.splits.items()
    data.splits = {"train": samples}
    data.category_ids["train"] = data.category_ids.get(split, {})


def _checked_bands(bands: Sequence[int] | int | None) -> tuple[int, ...] | None:
    picked = tuple(bands) if isinstance(bands, list | tuple) else (bands,)
    if bands is not None and not (len(picked) in (1, 3) and all(isinstance(b, int) and b >= 0 for b in picked)):
        raise InputError(f"bands takes one or three numbers, counted from 0, as in bands=0,1,2; not {bands!r}")
    return None if bands is None else picked  # type: ignore[return-value]


def _make_validation(data: DataSet, seed: int, held_out: Collection[str], seen: dict[int, Likeness]) -> None:
    samples = data.splits["train"]
    if hold_out_again(data, held_out):
        data.split_source = "the images that the model's own training set aside"
        log.info("no validation split: the same %d images as before are set aside for it", len(data.splits["val"]))
        return
    # `check` decodes any number of images, but must make the split that `train` makes.
    hold_out(
        data,
        seed,
        [
            seen[id(sample)] if len(samples) <= COMPARE_UP_TO else seen[id(sample)]._replace(thumbnail=None)
            for sample in samples
        ],
    )
    data.split_source = "; ".join(filter(None, [data.split_source, f"val is set aside from train, with seed {seed}"]))
    log.info("no validation split: set aside %d images for it, with seed %d", len(data.splits["val"]), seed)


def _check_classes(data: DataSet) -> None:
    trained, root = data.used_classes("train"), data.root
    for split in list(data.splits)[1:]:
        if new := some(sorted(data.classes[index] for index in data.used_classes(split) - trained), 20):
            cause = f"{split} has classes that train lacks: {new}. Add training images of them, or leave them out"
            if split == "val" and data.one_class_each:
                raise FileError(root, cause)
            data.problems.append(Problem(str(root), cause))
    samples, names = data.splits["train"], [data.classes[index] for index in trained]
    read = f"Its labels were read as {data.format}, from {data.read['labels']}; --labels or --column picks others"
    objects = (each for sample in samples for each in sample.objects)
    if not trained:
        raise FileError(root, f"none of its {len(samples)} training images has a label. {read}")
    if len(trained) == 1 and (data.one_class_each or (data.mask_codes and not data.named_classes)):
        raise FileError(root, f"every training image has only the class {names[0]!r}, and learning needs two. {read}")
    if not data.mask_codes and any(sample.objects for sample in samples) and all(each.crowd for each in objects):
        raise FileError(root, "every training object is marked as a crowd or as difficult, so none is a target")
    if not data.listed_classes:
        data.keep_classes(trained)


@_without_collection()
def load_for_training(
    path: str | Path,
    kind: LabelKind | None = None,
    seed: int = 0,
    thorough: bool = False,
    *,
    images: Place = None,
    labels: Place = None,
    column: str | None = None,
    bands: Sequence[int] | int | None = None,
    held_out: Collection[str] = (),
) -> DataSet:
    """Data with usable "train" and "val" splits.

    `thorough` decodes every image, in every split. `held_out` is what the starting model's training set aside.
    """
    bands = _checked_bands(bands)
    data = read_data(path, kind, images, labels, column)
    data.bands = bands
    if (labels or images) and len(data.splits) == 1:
        _as_training_data(data)
    if "train" not in data.splits:
        mend = "add a train split, or give --labels to train on this one" if len(data.splits) == 1 else "add one"
        raise FileError(path, f"has no training split, only {', '.join(data.splits) or 'nothing'}; {mend}")
    to_make = "val" not in data.splits
    decoded = thorough or (to_make and len(data.splits["train"]) <= COMPARE_UP_TO)
    seen = scan(data, [name for name in data.splits if name != "test"], decoded, digests=to_make)
    if thorough and "test" in data.splits:
        try:
            seen |= scan(data, ["test"], thorough, digests=False)
        except FileError as error:  # training does not need that split
            data.problems.append(Problem(error.file, error.cause))
    if to_make:
        _make_validation(data, seed, held_out, seen)
        data.splits = {split: data.splits[split] for split in SPLITS if split in data.splits}
    _check_classes(data)
    data.problems += findings.unscored_classes(data, "val")
    if thorough or not to_make or held_out:
        data.problems += findings.copies(data, seen)
    if thorough:
        data.problems += findings.odd_objects(data)
    return data


@_without_collection()
def load_for_scoring(
    path: str | Path,
    kind: LabelKind,
    split: str | None,
    held_out: Collection[str],
    *,
    images: Place = None,
    labels: Place = None,
    column: str | None = None,
    pixels: PixelSettings | None = None,
) -> tuple[DataSet, str]:
    """Data with the split to score, and that split's name. `held_out` is what the model's training set aside."""
    data = read_data(path, kind, images, labels, column)
    data.bands = pixels.bands if pixels else None
    wanted = split and (split_name(split) or split)
    if held_out and (labels or images) and len(data.splits) == 1 and wanted not in data.splits:
        _as_training_data(data)
    scanned = bool(held_out) and "val" not in data.splits and "train" in data.splits and wanted != "test"
    if scanned:
        scan(data, ["train"], thorough=False, digests=True)
        if hold_out_again(data, held_out):
            log.info("found the %d images that training set aside for validation", len(data.splits["val"]))
    name = wanted or next((name for name in ("val", "test", "train") if name in data.splits), "val")
    if name not in data.splits:
        raise unknown("split", split or name, data.splits)
    if not scanned or name == "test":
        scan(data, [name], thorough=False, digests=False)
    if name == "train" and not wanted:
        log.info("no validation split: scoring all %d images", len(data.splits[name]))
    data.problems += findings.unscored_classes(data, name)
    return data, name


def announce_problems(data: DataSet) -> None:
    skipped_first = sorted(data.problems, key=lambda problem: not problem.cause.endswith("(skipped)"))
    for problem in skipped_first[:_PROBLEMS_SHOWN]:
        log.warning("warning: %s: %s", *problem)
    if len(data.problems) > _PROBLEMS_SHOWN:
        log.warning("warning: %d more problems; `transom check` lists them all", len(data.problems) - _PROBLEMS_SHOWN)
    if data.unused:
        log.info("not used: %s", some(data.unused))
