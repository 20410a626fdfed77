"""Images that belong together, such as a patient's or a video's. They get one `Sample.group`."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from transom.data.dataset import DataSet, Problem, Sample, same_name
from transom.data.discover.names import is_structural, split_within, suggests_images, words
from transom.data.listing import folder_of, name_of, stem_of, text_name
from transom.data.splits.copies import ROBOFLOW
from transom.errors import InputError

_SUBJECTS = "patient|subject|case|participant|study|video|vid|clip|seq|sequence"
_SUBJECT = re.compile(rf"(?<![a-z])({_SUBJECTS})[_\- ]?\d+")
_FRAME = re.compile(r"(.*?)(?:frames?|[_.](?:mp4|mov|avi|mkv|webm))[_\-. #]*(\d+)(?:_(?:jpe?g|png))?")
# Folders in which photos merely arrived together.
_DELIVERIES = re.compile("rounds?|exports?|uploads?|downloads?|jobs?|tasks?|v|version|new|old|more|extra|dcim")
_FEWEST_FOLDERS = 4  # fewer are sources of images rather than subjects, unless their names say otherwise
_FEWEST_FRAMES, _NEXT_FRAME = 8, 0.35  # a frame is this much nearer to the next than to one half the video away


def _folders_within(paths: Sequence[Path]) -> Callable[[str], tuple[str, ...]]:
    """From an image's folder to its parts below the DATA that holds it."""
    roots = [Path(os.path.abspath(path if path.is_dir() else path.parent)) for path in paths]  # noqa: PTH100

    @cache
    def parts(folder: str) -> tuple[str, ...]:
        whole = Path(os.path.abspath(folder))  # noqa: PTH100
        inside = [whole.relative_to(root).parts for root in roots if whole.is_relative_to(root)]
        shortest = min(inside, key=len) if inside else whole.parts[1:]
        return tuple(map(text_name, shortest))

    return parts


def group_by_pattern(data: DataSet, paths: Sequence[Path], group: str) -> None:
    """`group` is what `--group` was given, and no table has a column of that name."""
    parts = _folders_within(paths)
    names = ["/".join((*parts(folder_of(each.name)), text_name(name_of(each.name)))) for each in data.samples()]
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise InputError(f"--group {group} is neither a table's column nor a regular expression ({error})") from None
    # The slash lets a pattern such as `/(p\d+)/` find the first folder too.
    found = [pattern.search(name) or pattern.search(f"/{name}") for name in names] if pattern.groups else []
    if pattern.groups and not any(found):  # it may be in DATA's own name, as where each patient is one DATA
        found = [pattern.search(text_name(Path(each.name).absolute().as_posix())) for each in data.samples()]
    if not any(found):
        raise InputError(
            f"--group {group} is no table's column, and no pattern whose first (group) is found in a path such as "
            f"{names[0]}. A pattern looks like 'patient_(\\d+)'"
        )
    for sample, match in zip(data.samples(), found, strict=True):
        sample.group = match[1] if match else sample.group
    if alone := [sample for sample, match in zip(data.samples(), found, strict=True) if not match]:
        cause = f"does not match --group {group}, as {len(alone)} images do not; each is taken for a group of its own"
        data.problems.append(Problem(alone[0].name, cause))


def _tells_nothing(folder: str) -> bool:
    if _SUBJECT.search(folder.lower()):
        return False
    delivery = bool(words(folder)) and all(_DELIVERIES.fullmatch(word) for word in words(folder))
    return delivery or is_structural(folder) or suggests_images(folder) or bool(split_within(folder))


def _subject_depth(places: Counter[tuple[tuple[str, ...], int]]) -> int:
    """How many folders down the subjects lie, or 0. `places` counts the images by their folders and their class."""
    for depth in range(1, max((len(folders) for folders, _ in places), default=0) + 1):
        subjects = {(folders[:depth], label) for folders, label in places if len(folders) >= depth}
        names = {folders for folders, _ in subjects}
        named = len(names) > 1 and all(_SUBJECT.search(folders[-1].lower()) for folders in names)
        of_each_class = Counter(label for _, label in subjects)
        are_classes = len(names) <= len(of_each_class) == len(subjects)  # under other names than the labels have
        if named or (len(names) >= _FEWEST_FOLDERS and not are_classes):
            return depth
    return 0


def group_by_names(data: DataSet, paths: Sequence[Path]) -> None:
    """By a folder for each subject, a name such as `patient12_left`, or one such as `beach_frame0042`."""
    within, classes = _folders_within(paths), set(map(same_name, data.classes))

    @cache
    def telling(folder: str, label: int, subclass: str | None) -> tuple[str, ...]:
        own = classes if label < 0 else {same_name(subclass or data.classes[label])}
        return tuple(part for part in within(folder) if same_name(part) not in own and not _tells_nothing(part))

    samples = [sample for sample in data.samples() if sample.group is None]
    folders = [telling(folder_of(sample.name), sample.label, sample.subclass) for sample in samples]
    depth = _subject_depth(Counter(zip(folders, (sample.label for sample in samples), strict=True)))
    for sample, place in zip(samples, folders, strict=True):
        stem = stem_of(sample.name).lower()
        if ".rf." in stem and (exported := ROBOFLOW.fullmatch(stem)):
            stem = exported[1]
        frame, subject = _FRAME.fullmatch(stem), _SUBJECT.search(stem)
        sample.frame = int(frame[2]) if frame else None
        if depth and place:
            sample.group = "/".join(place[:depth])
        elif frame:
            sample.group = "/".join((*place, frame[1] + "frame"))
        elif subject and subject[0] != stem:
            sample.group = "/".join((*place, subject[0]))


def group_by_motion(samples: Sequence[Sample], looks: np.ndarray) -> None:
    """Numbered files are a video's frames where each looks like the next. `looks` is (N, D)."""
    series = defaultdict(list)
    for index, sample in enumerate(samples):
        stem = stem_of(sample.name)
        prefix = stem.rstrip("0123456789")
        if sample.group is None and 0 < len(stem) - len(prefix) < 19:
            series[folder_of(sample.name), prefix].append((int(stem[len(prefix) :]), index))
    for (folder, prefix), numbered in series.items():
        if len(numbered) < _FEWEST_FRAMES:
            continue
        own = looks[[index for _, index in sorted(numbered)]].astype(np.float32)
        next_one, far = (np.median(np.linalg.norm(own[step:] - own[:-step], axis=1)) for step in (1, len(own) // 2))
        if next_one < _NEXT_FRAME * far:
            for number, index in numbered:
                samples[index].group, samples[index].frame = f"{folder}{os.sep}{prefix}", number
