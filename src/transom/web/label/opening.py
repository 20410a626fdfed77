"""From the command's arguments to an app, with LABELS held for as long as that runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fastapi import FastAPI

from transom.api.sources import find_folder, spec_for
from transom.console import log
from transom.data.media.video import is_video_file
from transom.data.splits.memory import Memory
from transom.engine.devices import pick_device
from transom.engine.training.start import Start, default_model
from transom.errors import FileError, InputError, check_choice
from transom.files import lock_folder
from transom.registry import labels_for, task_for
from transom.web.label.app import create_app
from transom.web.label.desk import Desk
from transom.web.label.learning.coach import Coach
from transom.web.label.learning.kept import KeptFeatures
from transom.web.label.learning.learner import Learner
from transom.web.label.learning.sight import Sight
from transom.web.label.offering.photos import PhotoFolder, list_photos
from transom.web.label.offering.stock import Stock
from transom.web.label.saving.importing import own_labels, take_in
from transom.web.label.saving.labels import KINDS, Photo, checked_name
from transom.web.label.saving.record import HIDDEN, ProjectRecord
from transom.web.label.saving.store import Store
from transom.web.label.training import FullTraining

_LEAST_GIGABYTES = 0.1
_TASKS = [task_for(kind) for kind in KINDS]


class Options(NamedTuple):
    task: str | None = None
    classes: Sequence[str] = ()
    model: str | Path | None = None
    ignore_labels: bool = False
    cache_gigabytes: float = 2
    device: str = "auto"


def _check(source: Path, out: Path, options: Options) -> None:
    if options.task:
        check_choice("task for `label`", options.task, _TASKS)
    if not options.cache_gigabytes >= _LEAST_GIGABYTES:
        raise InputError(f"--cache-gigabytes must be at least {_LEAST_GIGABYTES}, not {options.cache_gigabytes}")
    if out.is_relative_to(source) or source.is_relative_to(out):
        raise FileError(out, "must lie apart from the photos, which are never written to; choose another --out")
    for name in options.classes:
        checked_name(name)


def _earlier_work(out: Path, task: str | None) -> Store | None:
    """What an earlier session left. One that saved no label may go on with another task."""
    if not (record := ProjectRecord.read(out)):
        return None
    store = Store(out, record)
    if task in (None, record.task):
        return store
    if store.entries:
        raise FileError(out, f"holds labels for the task {record.task}, not {task}; choose another --out")
    (out / store.layout.class_list).unlink(missing_ok=True)
    return None


def _open_store(source: Path, out: Path, options: Options, start: Start) -> Store:
    store, data = _earlier_work(out, options.task), None
    own_task = start.spec.task if start.folder and start.spec.task in _TASKS else None
    task = store.record.task if store else options.task or own_task
    is_new = not store or str(source) not in store.record.sources
    if is_new and source.is_dir() and not options.ignore_labels:
        classes = [*options.classes, *(store.classes if store else ())]
        data = own_labels(source, labels_for(task), classes, Memory(**start.spec.seen.model_dump()))
    task = task or (task_for(data.kind) if data else "classify")
    check_choice("task for `label`", task, _TASKS)
    store = store or Store(out, ProjectRecord(task=task))
    if data:
        take_in(data, store)
    if is_new:
        store.record.sources[str(source)] = data is not None
        store.record.write(out)
    from_model = start.spec.classes if task == own_task and not (store.classes or options.classes) else ()
    for name in options.classes or from_model:
        store.add_class(store.current_name(name))  # the same command again must not bring back a renamed class
    return store


@contextmanager
def open_project(source: Path, out: Path, options: Options, token: str | None = None) -> Iterator[FastAPI]:
    source, out, model = source.resolve(), out.resolve(), options.model or default_model({}, None)
    _check(source, out, options)
    start, device = Start(str(model), spec_for(model), find_folder(model), False), pick_device(options.device)
    files = list_photos(source)
    if not files and not any(source.rglob("*.parquet")):
        raise FileError(source, "holds no images or videos")
    with lock_folder(out, HIDDEN):
        store = _open_store(source, out, options, start)
        if store.record.sources[
            str(source)
        ]:  # its videos are labelled, and in a set of masks its other images are masks
            files = [] if store.kind == "masks" else [file for file in files if not is_video_file(file)]
        stock = Stock(store, PhotoFolder(source, files, out / HIDDEN / "frames", store.record.identity))
        kept = KeptFeatures(out / HIDDEN / "features", options.cache_gigabytes)
        flags = ["--device", options.device, *(["--model", start.lasting_name] if options.model else [])]
        training = FullTraining(store, flags)

        def make_learner(examples: list[Photo]) -> Learner:
            return Learner(Sight.of(start, store.record.task, examples), device, kept)

        coach = Coach(stock, make_learner, training.is_running)
        log.info("task %s: %d labelled images in %s", store.record.task, len(store.entries), out)
        yield create_app(Desk(coach), kept, training, token)
