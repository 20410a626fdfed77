"""`eval` of a video: how well a model's tracks agree with the true ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from transom.api.predicting.following import Following
from transom.api.predicting.inputs import Inputs
from transom.api.predicting.model import Model
from transom.console import progress
from transom.data.dataset import Instance, same_name
from transom.data.formats.objects.mot import Tracks, labelled_frames, read_tracks
from transom.data.media.video import Video, is_address, is_video_file, without_secrets
from transom.errors import FileError, InputError

_PEOPLE = ("person", "pedestrian", "people")


def only_video(data: str | Path | Sequence[str | Path]) -> str | None:
    """The video, where DATA is one and nothing else."""
    names = [str(each) for each in ([data] if isinstance(data, str | Path) else data)]
    for name in filter(is_address, names):
        raise FileError(without_secrets(name), "is an address, and only files can be scored")
    return names[0] if len(names) == 1 and is_video_file(names[0]) else None


def _labels_file(video: Path, labels: str | Path | None) -> Path:
    """As given, or else beside the video."""
    names = [labels] if labels else [f"{video.stem}.gt.txt", f"{video.stem}.txt", "gt.txt", "gt/gt.txt"]
    places = [Path(labels)] if labels else []
    if found := next(filter(Path.is_file, [*(video.parent / name for name in names), *places]), None):
        return found
    if labels:
        raise FileError(labels, "no such file")
    raise FileError(video, "has no gt.txt beside it; give its tracks with --labels")


def _check_ids(file: Path, tracks: Tracks) -> None:
    for number, objects in tracks.frames.items():
        ids = Counter((each.label, each.id) for each in objects if not each.crowd)
        for (_, track), count in ids.items():
            if track is None:
                raise FileError(file, f"frame {number + 1} has a box with no track's id, so tracks cannot be scored")
            if count > 1:
                raise FileError(file, f"frame {number + 1} has {count} boxes with the id {track}; give each its own")


def _matched_classes(file: Path, tracks: Tracks, classes: Sequence[str]) -> dict[int, int]:
    """The file's class -> the model's. A single class with no name is the model's only one, or else its people."""
    known = {same_name(name): index for index, name in enumerate(classes)}
    keys = [same_name(name) for name in tracks.classes]
    matched = {label: known[key] for label, key in enumerate(keys) if key in known}
    if not matched and not tracks.named and len(keys) == 1:
        people = [0] if len(classes) == 1 else [known[name] for name in _PEOPLE if name in known]
        matched = dict(enumerate(people[:1]))
    if not matched:
        raise FileError(
            file,
            f"its classes ({', '.join(tracks.classes[:10])}) are none of the model's ({', '.join(classes[:10])}). "
            "Name them in a labels.txt beside it, one on each line",
        )
    return matched


def _found(model: Model, video: str, last: int) -> Iterator[list[Instance]]:
    """Each frame's tracked objects, up to frame `last`, exactly as `predict --track` gives them."""
    inputs = Inputs(video)
    outcomes = model.answers(inputs, None, lambda result: result, Following.of(True, None, None, None))
    with closing(outcomes), progress("tracking", inputs.total and min(inputs.total, last + 1)) as advance:
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                raise outcome
            advance()
            yield outcome.prediction.findings()
            if outcome.frame == last:
                return


def evaluate_tracks(model: Model, video: str | Path, labels: str | Path | None, **unfit: Any) -> dict[str, Any]:
    """Track the objects of `video`, and score its labelled frames against the MOT file `labels`.

    `unfit` holds the options of `eval` that are only for images.
    """
    if given := [f"--{name}" for name, value in unfit.items() if value is not None]:
        raise FileError(video, f"its tracks are scored without {', '.join(given)}. To score its boxes, give its folder")
    Following.of(True, None, None, None)  # names a missing extra before any work
    from transom.tracking.metrics import score_tracks

    stated = Video(str(video)).length()
    tracks = read_tracks(file := _labels_file(Path(video), labels))
    _check_ids(file, tracks)
    matched, last = _matched_classes(file, tracks, model.classes), max(tracks.frames)
    length = stated or sum(1 for _ in Video(str(video)))
    if last >= length:
        raise FileError(file, f"labels frame {last + 1}, but {video} has only {length}; give the labels made for it")
    numbers = labelled_frames(tracks, length)
    found = list(_found(model, str(video), numbers[-1]))
    frames = []
    for number in numbers:
        if number < len(found):  # an edit list can hide frames that the header counts
            truth = [each for each in tracks.frames.get(number, ()) if each.label in matched]
            answers = [each for each in found[number] if each.label in matched.values()]
            frames.append(([each._replace(label=matched[each.label]) for each in truth], answers))
    warnings = []
    if len(numbers) < length:
        warnings.append(f"Only {len(numbers)} of the video's {length} frames are labelled, and only those are scored.")
    if lacking := [name for label, name in enumerate(tracks.classes) if label not in matched]:
        warnings.append(f"The model lacks these classes, so they are not scored: {', '.join(lacking)}.")
    scores = score_tracks(frames, model.classes)
    return {"images": len(frames), **scores, "metric": "hota", "interval": None, "warnings": warnings}
