"""Whether an image's labels are a guess of ours, or a person's.

A guess is known by its seal, or else by the record of the folder that `predict` wrote it to. The record holds the
labels themselves, so it also knows them after a tool has rounded, reordered or converted them.
"""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from transom.data.dataset import DataSet, Instance, Problem, Sample, same_name
from transom.data.labels.objects import Shape, to_rle
from transom.data.labels.run_lengths import mask_area
from transom.data.labels.seals import Label, png_is_sealed, seal_of
from transom.data.listing import folder_of
from transom.data.media.images import image_shape
from transom.files import OwnFiles, file_digest, path_from
from transom.record import Record, record_files

# Kinds of entry in a record. Each is keyed by an image's path from the record's folder.
GUESSES = "guesses in "  # and the format: a `version` of the labels
CONFIRMED = "confirmed"  # the same, of labels that a person has checked
AWAITED = "awaited"  # `predict` was asked to label the image where it lies, and has not yet done so
_CONFIRMED_FILES = "confirmed files"  # keyed by the digest of a file that labels a video's frames
SORTED = "sorted"  # in a `version`: the image's folder is the guess, whatever that folder is called later

_FOLDERS_ABOVE = 2  # DATA may be an output folder's `images`, or a split in it
_ROUNDING = 0.05  # pixels: what is lost when a tool saves fewer decimals

Version = dict[str, Any]


def version(photo: str | None, size: int, shape: Shape, *views: Sequence[Label]) -> Version:
    """A record's entry for an image file of that digest and size. `views` are the forms its labels may come back in."""
    listed = [[[name, [round(value, 2) for value in box], area] for name, box, area in view] for view in views]
    distinct = [view for index, view in enumerate(listed) if view not in listed[:index]]
    return {"photo": photo, "bytes": size, "shape": list(shape), "views": distinct}


def _label(each: Instance, name: str, shape: Shape, relative: bool) -> Label:
    scale = np.array(shape[::-1] if relative else (1, 1))
    box = (np.reshape(each.box, (2, 2)) * scale).ravel().tolist()
    outline = each.outline
    if not outline or not all(shape):
        return Label(name, box)
    if isinstance(outline, list):
        outline = [(np.reshape(polygon, (-1, 2)) * scale).ravel() for polygon in outline]
    return Label(name, box, mask_area(to_rle(outline, shape)))


def labels_of(sample: Sample, classes: Sequence[str], shape: Shape) -> list[Label]:
    """Those of a sample as a reader gave it, in an image of `shape`."""
    if sample.mask:
        return [Label(str(file_digest(sample.mask)))]
    whole = [Label(same_name(classes[label])) for label in (sample.label, *sample.tags) if label >= 0]
    return whole + [_label(each, same_name(classes[each.label]), shape, sample.relative) for each in sample.objects]


def _are_same(read: Sequence[Label], stored: Sequence[Sequence[Any]]) -> bool:
    """Whether `read` is `stored` as a tool may have saved it: in any order, with fewer decimals, or in whole pixels."""
    if Counter(each.name for each in read) != Counter(name for name, _, _ in stored):
        return False
    if not read:
        return True
    names, boxes, areas = (np.array(column) for column in zip(*stored, strict=True))
    matched = np.zeros(len(stored), bool)
    in_whole_pixels = all(np.abs(each.box - np.round(each.box)).max() < _ROUNDING for each in read)
    for name, box, area in read:
        near = np.abs(boxes - box).max(1) < (0.995 if in_whole_pixels else _ROUNDING)
        same = near & (names == name) & ((areas == area) | np.equal(areas, None) | (area is None))  # type: ignore[call-overload]
        if not same.any():
            return False
        matched |= same
    return bool(matched.all())


def _stem(path: str) -> str:
    return os.path.splitext(os.path.abspath(path))[0]  # noqa: PTH100, PTH122 - pathlib is slower


class _Versions:
    """The entries of some kinds, found by the image's place or, where it has left that place, by its content."""

    def __init__(self, records: Iterable[Record], kind: str) -> None:
        self._by_stem: dict[str, list[Version]] = defaultdict(list)
        self._entries: list[tuple[str, Version]] = []
        for record in records:
            for entries in record.kinds_like(kind):
                self._entries += [(f"{record.folder}{os.sep}{name}", entry) for name, entry in entries.items()]
        for path, entry in self._entries:
            self._by_stem[_stem(path)].append(entry)

    @cached_property
    def _moved(self) -> dict[int, dict[str | None, list[Version]]]:
        """By size, so that few images need to be read, and then by digest."""
        found: dict[int, dict[str | None, list[Version]]] = defaultdict(lambda: defaultdict(list))
        for path, entry in self._entries:
            if not os.path.lexists(path):
                found[entry["bytes"]][entry["photo"]].append(entry)
        return found

    def hold(self, sample: Sample, classes: Sequence[str]) -> bool:
        """Whether one of them has the labels that `sample` has now."""
        if not self._entries:
            return False
        entries = self._by_stem.get(_stem(sample.file), [])
        if sample.label >= 0 and not sample.label_file and any(entry.get(SORTED) for entry in entries):
            return True
        if not entries and self._moved:
            with suppress(OSError):
                if alike := self._moved.get(Path(sample.file).stat().st_size):
                    entries = alike.get(file_digest(sample.file), [])
        for entry in entries:
            labels = labels_of(sample, classes, tuple(entry["shape"]))
            if any(_are_same(labels, view) for view in entry["views"]):
                return True
        return False


def _records(data: DataSet) -> list[Record]:
    """Those of the images' and the labels' folders, and of the folders above them, nearest first."""
    root = data.root.absolute()
    top = [root, *root.parents][: _FOLDERS_ABOVE + 1]
    folders = dict.fromkeys(top)
    files = (file for sample in data.samples() for file in (sample.file, sample.label_file) if file)
    for name in set(map(folder_of, files)):
        folder = Path(name).absolute()
        while folder not in folders and folder.is_relative_to(root):
            folders[folder] = None
            folder = folder.parent
    return [Record(folder) for folder in sorted(folders, key=lambda f: -len(f.parts)) if record_files(folder)]


def _is_sealed(sample: Sample, classes: Sequence[str]) -> bool:
    if sample.mask:
        return png_is_sealed(sample.mask)
    if sample.seal is None or not all(math.isfinite(value) for each in sample.objects for value in each.box):
        return False
    height, width = sample.stated or (0, 0)
    return sample.seal == seal_of(labels_of(sample, classes, (int(height), int(width))))


def _as_written(records: list[Record]) -> Callable[[str | None], bool]:
    """Whether a label file is still as `predict` wrote it. That is all that is known of version 1's, and of MOT's."""
    written = [OwnFiles(record.folder, "predict", record) for record in records]
    return cache(lambda file: file is not None and any(own.wrote(Path(file).absolute()) for own in written))


def _leave_out_unreached(data: DataSet, records: list[Record]) -> None:
    """In YOLO, an image with no label file shows no objects, unless `predict` was stopped before it got there."""
    awaited = {_stem(f"{record.folder}{os.sep}{name}") for record in records for name in record[AWAITED]}
    unreached: list[Sample] = []
    for split, samples in data.splits.items() if awaited else ():
        data.splits[split] = []
        for sample in samples:
            is_bare = not (sample.label_file or sample.mask or sample.labels())
            (unreached if is_bare and _stem(sample.file) in awaited else data.splits[split]).append(sample)
    if unreached:
        data.splits = {split: samples for split, samples in data.splits.items() if samples}
        cause = f"`predict` has not yet reached {len(unreached)} images, such as this one; run it again. Not used"
        data.problems.append(Problem(unreached[0].name, cause))


def _guess_test(data: DataSet, records: list[Record]) -> Callable[[Sample], bool]:
    """Whether a sample's labels are as a model gave them, confirmed or not."""
    if all(name.startswith("Label Studio") for name in data.format.split(" and ")):  # it exports what a person submits
        return lambda _: False
    guesses, is_as_written = _Versions(records, GUESSES), _as_written(records)
    return lambda sample: (
        sample.guessed
        or _is_sealed(sample, data.classes)
        or guesses.hold(sample, data.classes)
        or is_as_written(sample.label_file)
    )


def mark_guesses(data: DataSet) -> None:
    """Set each `Sample.guessed`, for labels as a reader gave them."""
    records = _records(data)
    _leave_out_unreached(data, records)
    is_guess, confirmed = _guess_test(data, records), _Versions(records, CONFIRMED)
    confirmed_files = {digest for record in records for digest in record[_CONFIRMED_FILES]}

    def is_confirmed(sample: Sample) -> bool:
        if sample.span:
            return file_digest(str(sample.label_file)) in confirmed_files
        return confirmed.hold(sample, data.classes)

    for sample in data.samples():
        sample.guessed = is_guess(sample) and not is_confirmed(sample)


def was_corrected(data: DataSet) -> bool | None:
    """Whether a person has changed any of a reading's pre-labels. `None` where it holds none."""
    guessed = set(map(_guess_test(data, _records(data)), data.samples()))
    return False in guessed if True in guessed else None


def confirm_guesses(data: DataSet, samples: Iterable[Sample]) -> None:
    """Record that a person has checked the labels of `samples`, which are as a reader gave them."""
    records = [*_records(data), Record(data.root.absolute())]
    for sample in samples:
        if sample.span:  # a frame has no file of its own
            records[-1].set(_CONFIRMED_FILES, str(file_digest(str(sample.label_file))), True)
            continue
        image = Path(os.path.abspath(sample.file))  # noqa: PTH100 - a link counts where it lies
        record = next((each for each in records if image.is_relative_to(each.folder)), records[-1])
        shape = image_shape(sample.file)
        entry = version(file_digest(image), image.stat().st_size, shape, labels_of(sample, data.classes, shape))
        record.set(CONFIRMED, path_from(record.folder, image), entry)
