"""From a path to a data set that is ready to train or to score on."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from transom.console import log
from transom.data import findings
from transom.data.dataset import DataSet, Problem
from transom.data.discover.names import SPLITS, some, split_name
from transom.data.discover.unlabelled import ways_on
from transom.data.media.images import PixelSettings
from transom.data.media.scan import scan
from transom.data.reading import Place, read_data
from transom.data.splits.copies import Copies
from transom.data.splits.groups import group_by_names, group_by_pattern
from transom.data.splits.guesses import without_needless_guesses
from transom.data.splits.memory import Memory, distinct
from transom.data.splits.notices import WHY_LEFT_OUT, say_split
from transom.data.splits.split import Split
from transom.data.splits.unseen import choose_scored
from transom.data.splits.validation import ALL_GUESSED, make_validation
from transom.errors import FileError, InputError
from transom.registry import LabelKind

Paths = str | Path | Sequence[str | Path]

DECODE_UP_TO = 20_000  # training images, where the data has its own validation split. More are known by their bytes.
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


def paths_of(data: Paths) -> list[Path]:
    return [Path(data)] if isinstance(data, str | Path) else list(map(Path, data))


def _assign_groups(data: DataSet, paths: Paths, group: str | None, earlier_group: str | None) -> bool:
    """Says whether a `--group` made them. That of an earlier training need not suit this data."""
    if (group or earlier_group) and any(sample.group and sample.frame is None for sample in data.samples()):
        return True  # it named a table's column
    if group:
        group_by_pattern(data, paths_of(paths), group)
        return True
    if earlier_group:
        with suppress(InputError):
            group_by_pattern(data, paths_of(paths), earlier_group)
            log.info("grouped the images by --group %s, as the model's training did", earlier_group)
            return True
    group_by_names(data, paths_of(paths))
    return False


def _check_classes(data: DataSet) -> None:
    if data.kind == "anomalies":  # training needs only the good class
        return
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
        cause = f"every training image has only the class {names[0]!r}, and learning needs two. {read}"
        raise FileError(root, f"{cause}. {ways_on(root)}" if data.one_class_each else cause)
    if not data.mask_codes and any(sample.objects for sample in samples) and all(each.crowd for each in objects):
        raise FileError(root, "every training object is marked as a crowd or as difficult, so none is a target")
    if not data.listed_classes:
        data.keep_classes(trained)


def _check_test_split(data: DataSet, split: Split) -> None:
    try:
        identities = np.concatenate([split.identities, scan(data, "test")])
    except FileError as error:  # training does not need that split
        data.problems.append(Problem(error.file, error.cause))
        return
    copies = Copies(split.samples + data.splits["test"], identities, data.bands)
    tested = np.arange(len(identities)) >= len(split.samples)
    copies.search(tested)
    data.problems += findings.shared_photos(data, copies, np.where(tested, "test", "train").tolist())


@_without_collection()
def load_for_training(
    paths: Paths,
    kind: LabelKind | None = None,
    seed: int = 0,
    thorough: bool = False,
    *,
    images: Place = None,
    labels: Place = None,
    column: str | None = None,
    group: str | None = None,
    earlier_group: str | None = None,
    bands: Sequence[int] | int | None = None,
    memory: Memory | None = None,
    shipped_head: bool = False,
    resumed: bool = False,
) -> DataSet:
    """Data with usable "train" and "val" splits, and with what a model that trains on it will have `seen`.

    `thorough` decodes every image, in every split. `memory` is the starting model's or, if the run is `resumed`, its
    own. With `shipped_head`, a detector starts from the head that ships.
    """
    bands, memory = _checked_bands(bands), memory or Memory()
    data = read_data(paths, kind, images, labels, column, group or earlier_group)
    data.bands = bands
    if shipped_head and data.kind in ("boxes", "outlines"):
        memory = memory.with_shipped("head")
    if (labels or images) and len(data.splits) == 1:
        _as_training_data(data)
    if "train" not in data.splits:
        mend = "add a train split, or give --labels to train on this one" if len(data.splits) == 1 else "add one"
        raise FileError(data.root, f"has no training split, only {', '.join(data.splits) or 'nothing'}; {mend}")
    named_groups, has_val = _assign_groups(data, paths, group, earlier_group), "val" in data.splits
    decoded = thorough or not has_val or bool(data.without_val) or len(data.splits["train"]) <= DECODE_UP_TO
    known = None if thorough else distinct(memory.trained, memory.validation)
    identities = {"train": scan(data, "train", decoded, known)}
    if has_val:
        identities["val"] = scan(data, "val", known=known)
    split = Split(data, without_needless_guesses(data, identities), [memory])
    if thorough and split.guessed.all():  # fresh pre-labels: they can be described, though not yet trained on
        data.problems.append(Problem(str(data.root), ALL_GUESSED))
        return data
    make_validation(split, seed, named_groups, resumed)
    say_split(split, seed, resumed)
    data.splits = {name: data.splits[name] for name in SPLITS if name in data.splits}
    if has_val:
        data.problems += findings.shared_photos(data, split.copies, split.names.tolist())
    data.problems += findings.labelled_twice(data, split.copies)
    if thorough and "test" in data.splits:
        _check_test_split(data, split)
    _check_classes(data)
    data.problems += [*findings.unscored_classes(data, "val"), *findings.unvalidated_classes(data)]
    if thorough:
        data.problems += findings.odd_objects(data)
    return data


def _split_to_score(data: DataSet, wanted: str | None, memories: Sequence[Memory]) -> str:
    known = distinct(*(rows for memory in memories for rows in (memory.trained, memory.validation)))
    scanned: dict[str, np.ndarray] = {}

    def split_of(*names: str) -> Split:
        scanned.update({name: scan(data, name, known=known) for name in names if name not in scanned})
        return Split(data, {name: scanned[name] for name in names}, memories)

    return choose_scored(data, wanted, split_of, any(len(each.validation) or each.held_out for each in memories))


@_without_collection()
def load_for_scoring(
    paths: Paths,
    kind: LabelKind | None,
    split: str | None = None,
    memories: Sequence[Memory] = (),
    *,
    images: Place = None,
    labels: Place = None,
    column: str | None = None,
    group: str | None = None,
    earlier_group: str | None = None,
    pixels: PixelSettings | None = None,
) -> tuple[DataSet, str]:
    """Data with the split to score, and that split's name. No model has seen its images, unless it is "train"."""
    data = read_data(paths, kind, images, labels, column, group or earlier_group)
    data.bands = pixels.bands if pixels else None
    wanted = split and (split_name(split) or split)
    if (labels or images) and len(data.splits) == 1 and wanted not in data.splits:
        _as_training_data(data)
    named_groups = _assign_groups(data, paths, group, earlier_group)
    name = _split_to_score(data, wanted, memories or [Memory()])
    if not data.splits[name]:
        reasons = "; ".join(f"{count} {WHY_LEFT_OUT[reason]}" for reason, count in data.left_out.items())
        mend = "Give other labelled images"
        if "guessed" in data.left_out:
            mend = "Correct the guesses, or accept them with `transom confirm`"
        elif name == "train" or "val" not in data.splits:
            mend += ", or --split train for a score that flatters"
        raise FileError(data.root, f"none of its images can be scored: {reasons}. {mend}")
    if named_groups and name != "train":
        data.problems += findings.shared_groups(data, name)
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
