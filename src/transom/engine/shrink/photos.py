"""The images of a shrink: some DATA may be labelled, and some may be plain folders of photos."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from transom.console import log
from transom.data.dataset import DataSet, Sample
from transom.data.discover.survey import NoLabels, UnmatchedFlag
from transom.data.loading import announce_problems, load_for_training
from transom.data.reading import read_data
from transom.data.splits.memory import Memory
from transom.data.unlabelled import load_unlabelled
from transom.errors import FileError, InputError
from transom.models.spec import ModelSpec
from transom.registry import labels_for

_PLACES = ("images", "labels", "column")


class ShrinkData(NamedTuple):
    root: Path
    training: list[Sample]  # those with no labels count as guessed
    validation: list[Sample]
    labelled: DataSet | None
    seen: dict[str, Any]  # what the student must remember


def _has_labels(path: Path, spec: ModelSpec, places: dict[str, Any]) -> bool:
    """Folders of photos, such as one for each camera, are not classes unless the model knows their names."""
    try:
        data = read_data(path, None, **places)
    except NoLabels:
        return False
    except UnmatchedFlag:
        return _has_labels(path, spec, {})
    except InputError:  # reading it for the task will say what is wrong, if anything is
        return True
    if data.kind == "classes" and max(data.match_classes(spec.classes, spec.class_ids)) < 0:
        log.info("%s has none of the model's classes, so it is taken as unlabelled photos", path)
        return False
    return True


def _read_labelled(paths: list[Path], spec: ModelSpec, flags: dict[str, Any], seed: int) -> DataSet:
    """A flag that is not given is as in the parent's training, unless this data is laid out otherwise."""

    def read(chosen: dict[str, Any]) -> DataSet:
        earlier: dict[str, Any] = {
            "memory": Memory(**spec.seen.model_dump()),
            "earlier_group": spec.data_flags.get("group"),
        }
        return load_for_training(paths, labels_for(spec.task), seed, bands=spec.preprocessing.bands, **earlier | chosen)

    if stored := {key: value for key, value in spec.data_flags.items() if key in _PLACES and key not in flags}:
        with suppress(InputError):
            return read(stored | flags)
    return read(flags)


def read_photos(paths: list[Path], spec: ModelSpec, flags: dict[str, str], seed: int) -> ShrinkData:
    """No training image is a copy of a validation image, and the parent has trained on no labelled one of those."""
    places = {key: value for key, value in (spec.data_flags | flags).items() if key in _PLACES}
    plain = [path for path in paths if not _has_labels(path, spec, places)]
    photos = ShrinkData(paths[0], [], [], None, spec.seen.model_dump())
    if labelled := [path for path in paths if path not in plain]:
        announce_problems(data := _read_labelled(labelled, spec, flags, seed))
        photos = ShrinkData(data.root, data.splits["train"], data.splits["val"], data, data.seen)
    if not plain:
        return photos
    bands = spec.preprocessing.bands
    announce_problems(more := load_unlabelled(plain, Memory(**photos.seen), seed, bands=bands, hold_out=not labelled))
    training = photos.training + [replace(sample, guessed=True) for sample in more.splits["train"]]
    if not training:
        raise FileError(plain[0], "all its photos are kept for measuring the model, so none is left to learn from")
    return photos._replace(training=training, validation=photos.validation or more.splits["val"], seen=more.seen)
