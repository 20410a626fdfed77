"""MOTChallenge's rows of tracked boxes, for a video file or for a folder of numbered frames."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from transom.data.dataset import DataSet, Instance, Problem, Sample
from transom.data.discover.claims import Claim, refused
from transom.data.discover.survey import Survey, head, is_image
from transom.data.labels.assemble import Entry, assemble
from transom.data.labels.class_lists import read_names
from transom.data.listing import folder_of, name_of, read_text, stem_of, suffix_of
from transom.data.media.frames import frame_samples, frames_that_fit, trim_frames
from transom.data.media.video import VIDEO_SUFFIXES, Video
from transom.errors import FileError
from transom.record import is_result

FORMAT = "MOT"
_NUMBER = r'"?[-+]?[\d.]+(?:[eE][-+]?\d+)?"?'
_ROW = re.compile(rf'^ *"?\d+(?:\.0*)?"?(?:[,;\t ]+{_NUMBER}){{5,9}}[,;\t ]*\r?$', re.MULTILINE)
_NAME_LISTS = ("labels.txt", "classes.txt")
_PEDESTRIAN, _LIKE_PEDESTRIANS = 1, (2, 7, 8, 12, 13)  # MOT16's riders, static people, distractors, reflections, crowds
_LAYOUT = "a row is frame, id, x, y, width, height"
_EMPTY_ENDS = 0.1  # of the labelled stretch; a longer stretch with no rows before or after it was never labelled


class Tracks(NamedTuple):
    classes: list[str]
    named: bool  # false where the classes are only the file's numbers
    frames: dict[int, list[Instance]]  # by the frame's number from 0; a frame with no objects is absent


class _Row(NamedTuple):
    frame: int
    kind: int | None  # counted from 1
    counts: bool  # whether it is a target
    found: Instance


def _row(file: str, line: int, cells: list[str]) -> _Row:
    try:
        frame, track, x, y, width, height, *rest = values = [float(cell) for cell in cells]
    except ValueError:
        raise FileError(file, f"cannot read line {line}; {_LAYOUT}") from None
    if not (all(map(math.isfinite, values)) and frame >= 0 and frame.is_integer() and track.is_integer()):
        raise FileError(file, f"line {line} does not start with a frame's and a track's whole numbers; {_LAYOUT}")
    if len(values) > 10:
        raise FileError(file, f"line {line} has {len(values)} numbers, and MOT's rows have 6 to 10; {_LAYOUT}")
    # MOT15 has a place in the world where later sets have the class and the visibility.
    has_class = len(rest) > 1 and rest[1] >= 1 and rest[1].is_integer() and (len(rest) < 4 or rest[3] == -1)
    found = Instance(-1, (x, y, x + width, y + height), id=int(track) if track >= 0 else None, entry=line)
    return _Row(int(frame), int(rest[1]) if has_class else None, not rest or rest[0] != 0, found)


def _rows(file: str) -> list[_Row]:
    rows: dict[tuple[str, ...], _Row] = {}  # a repeated row counts once
    for line, text in enumerate(read_text(file).splitlines(), 1):
        text = text.replace('"', "").strip(",; \t")
        if re.search(r"[;\t]", text):  # then a comma is a decimal one
            text = text.replace(",", ".")
        cells = re.split(r" *[,;\t] *| +", text)
        is_heading = not rows and not re.match(r"[-+.\d]", text)
        if text and not is_heading and not text.startswith("#"):
            rows.setdefault(tuple(cells), _row(file, line, cells))
    return list(rows.values())


def _name_list(file: str) -> str | None:
    return next((str(path) for name in _NAME_LISTS if (path := Path(file).with_name(name)).is_file()), None)


def read_tracks(gt: str | Path) -> Tracks:
    """Boxes are as written, with no shift. Rows that MOT does not score, and what only looks like them, are crowds."""
    rows = _rows(file := str(gt))
    if not any(row.counts for row in rows):
        raise FileError(file, f"has no box to learn or to score; {_LAYOUT}, and then 1")
    listed = _name_list(file)
    names = read_names(listed) if listed else []
    if len(names) == 1:
        rows = [row._replace(kind=row.kind or 1) for row in rows]
    kinds = sorted({row.kind for row in rows if row.counts}, key=lambda kind: kind or 0)
    if names and (odd := [row for row in rows if row.counts and not 1 <= (row.kind or 0) <= len(names)]):
        cause = f"line {odd[0].found.entry}: the eighth number must be a class of {listed}, from 1 to {len(names)}"
        raise FileError(file, cause)
    labels = {kind: label for label, kind in enumerate(range(1, len(names) + 1) if names else kinds)}
    if not names and kinds == [_PEDESTRIAN]:
        labels |= dict.fromkeys(_LIKE_PEDESTRIANS, 0)
    first, frames = min(1, *(row.frame for row in rows)), defaultdict(list)  # some tools count frames from 0
    for row in sorted(rows, key=lambda row: row.frame):
        if row.kind in labels:
            frames[row.frame - first].append(row.found._replace(label=labels[row.kind], crowd=not row.counts))
    return Tracks(names or [str(kind or "object") for kind in kinds], bool(names), dict(frames))


def labelled_frames(tracks: Tracks, length: int) -> Sequence[int]:
    """Of a video of `length` frames, those that were looked at: one with no rows may be empty, or never labelled."""
    numbers = list(tracks.frames)
    if len(numbers) > 2 and median(after - before for before, after in pairwise(numbers)) > 1:
        return numbers
    margin = max(3, _EMPTY_ENDS * (numbers[-1] - numbers[0]))
    start = 0 if numbers[0] <= margin else numbers[0]
    return range(start, length if 0 <= length - 1 - numbers[-1] <= margin else numbers[-1] + 1)


class _Sequence(NamedTuple):
    gt: str
    pictures: str  # a video, or a folder of frames


def _numbered_images(survey: Survey, folder: str) -> dict[int, str]:
    """By frame, from 0."""
    ends = {file: re.search(r"\d+$", stem_of(file)) for file in survey.tree.listing(folder) if is_image(file)}
    numbered = {int(found[0]): file for file, found in ends.items() if found}
    if len(numbered) < len(ends):
        return {}
    first = min([1, *numbered])
    return {number - first: numbered[number] for number in sorted(numbered)}


def _pictures(survey: Survey, gt: str) -> str | None:
    """The video or the folder of frames that `gt` labels."""
    if survey.given_file and suffix_of(survey.given_file) in VIDEO_SUFFIXES:
        return survey.given_file
    if len(survey.given_images) == 1 and survey.given_labels == [gt]:
        return survey.given_images[0]
    beside, own_name = folder_of(gt), re.sub(r"[._-](gt|mot)$", "", stem_of(gt), flags=re.IGNORECASE)
    folders = [beside, folder_of(beside)] if name_of(beside).lower() == "gt" else [beside]
    videos = [file for folder in folders for file in survey.tree.listing(folder) if suffix_of(file) in VIDEO_SUFFIXES]
    videos = [video for video in videos if not is_result(video)]
    if namesakes := [video for video in videos if stem_of(video) == own_name]:
        return namesakes[0]
    if own_name.lower() != "gt" and gt not in survey.given_labels:
        return None
    for folder in folders:
        for frames in (survey.tree.child(folder, "img1", "images", "frames", "img"), folder):
            if frames and len(_numbered_images(survey, frames)) > 1:
                return frames
    return videos[0] if len(videos) == 1 else None


def _from_video(video: str, tracks: Tracks, videos: int, problems: list[Problem]) -> tuple[list[Sample], int]:
    """The labelled frames, and how many the video is known to have."""
    last = max(tracks.frames)
    length = Video(video).length() or last + 1
    numbers = labelled_frames(tracks, length)
    step = -(-len(numbers) // frames_that_fit(video, videos))
    if step > 1:
        problems.append(Problem(video, f"has too many frames for the cache, so one frame in {step} is used"))
    samples = frame_samples(video, numbers[::step])
    if len(samples) < len(numbers[::step]):
        length = (samples[-1].frame or 0) + 1 if samples else 0
    elif len(numbers) < length:
        problems.append(
            Problem(video, f"only {len(numbers)} of its {length} frames are labelled; the rest are not used")
        )
    return samples, length


def _from_folder(survey: Survey, folder: str, tracks: Tracks, problems: list[Problem]) -> tuple[list[Sample], int]:
    images = _numbered_images(survey, folder)
    length = max(images, default=-1) + 1
    numbers = labelled_frames(tracks, length)
    if isinstance(numbers, range) and survey.tree.child(
        folder_of(folder), "seqinfo.ini"
    ):  # a whole, published sequence
        numbers = range(length)
    samples = [Sample(file, group=folder, frame=number) for number, file in images.items() if number in numbers]
    if len(samples) < len(images):
        cause = f"only {len(samples)} of its {len(images)} frames are labelled; the rest are not used"
        problems.append(Problem(folder, cause))
    if missing := [number for number in tracks.frames if number not in images and number < length]:
        problems.append(Problem(folder, f"lacks {len(missing)} labelled frames, such as frame {missing[0] + 1}"))
    return samples, length


def _read(survey: Survey, sequences: list[_Sequence]) -> DataSet:
    entries, listed, problems = list[Entry](), list[str](), list[Problem]()
    videos = [each.pictures for each in sequences if suffix_of(each.pictures) in VIDEO_SUFFIXES]
    for gt, pictures in sequences:
        tracks = read_tracks(gt)
        if pictures in videos:
            samples, length = _from_video(pictures, tracks, len(videos), problems)
        else:
            samples, length = _from_folder(survey, pictures, tracks, problems)
        if (last := max(tracks.frames) + 1) > length:
            raise FileError(gt, f"labels frame {last}, but {pictures} has only {length}; give the labels made for it")
        listed += tracks.classes
        for sample in samples:
            sample.label_file = gt
            objects = [(tracks.classes[each.label], each) for each in tracks.frames.get(sample.frame or 0, ())]
            entries.append(Entry(sample, survey.split_of(gt), objects=objects))
    if videos:
        trim_frames([entry.sample for entry in entries])
    data = assemble(survey, FORMAT, entries, "boxes", list(dict.fromkeys(listed)))
    data.problems += problems
    data.also_read += [*videos, *filter(None, (_name_list(each.gt) for each in sequences))]
    return data


def _without_repeats(sequences: list[_Sequence]) -> list[_Sequence]:
    """MOT17 ships each sequence three times, once for each public detector."""
    firsts: dict[str, _Sequence] = {}
    for each in sequences:
        firsts.setdefault(re.sub(r"-(DPM|FRCNN|SDP)(?=[\\/])", "", each.gt), each)
    return list(firsts.values())


def _holds_rows(file: str) -> bool:
    start = head(file, 4096)
    return bool(_ROW.search(start)) and not any(map(is_image, start.splitlines()))


def claims(survey: Survey) -> Iterator[Claim]:
    texts = survey.with_suffix(".txt", ".csv")
    videos = {stem_of(file) for file in survey.with_suffix(*VIDEO_SUFFIXES)}
    named = [
        file
        for file in texts
        if stem_of(file).lower() == "gt"
        or (len(texts) == 1 and file in survey.given_labels)
        or re.sub(r"[._-]gt$", "", stem_of(file)) in videos
    ]
    pictures = {file: _pictures(survey, file) for file in named if _holds_rows(file)}
    sequences = [_Sequence(file, found) for file, found in pictures.items() if found]
    if sequences:
        others = [file for file in texts if name_of(file) == "det.txt" or name_of(file).startswith("gt_")]
        read = partial(_read, survey, _without_repeats(sequences))
        yield Claim(FORMAT, ("boxes",), [each.gt for each in sequences], read, others)
    elif alone := [file for file in pictures if stem_of(file).lower() == "gt"]:
        cause = "holds MOT tracks, but neither a folder img1 nor a single video lies beside it"
        mend = "give the video as DATA, and this file as --labels"
        yield refused(FORMAT, ("boxes",), alone, FileError(alone[0], f"{cause}; {mend}"))
