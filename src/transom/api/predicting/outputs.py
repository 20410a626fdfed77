"""`predict --out`: each result gets a name in the folder, and goes to the writer of each format."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Self

from transom.api.predicting.result import Result
from transom.console import log
from transom.errors import FileError, InputError
from transom.outputs import WRITERS
from transom.outputs.base import Destination, Writer, naming
from transom.outputs.folder import OutputFolder, photo_id
from transom.outputs.prelabels.base import LabelWriter
from transom.outputs.prelabels.writing import PreLabels, Prepared
from transom.tasks.answers.base import Form, Prediction

_HELD = {"class": "one class for an image", "tags": "tags", "boxes": "boxes", "masks": "masks"}


class Converted(NamedTuple):
    files: dict[Writer, Any]
    labels: Prepared | None


class _Termination:
    """SIGTERM ends a run as Ctrl-C does, but waits for the files that are being written."""

    def __init__(self) -> None:
        self._writing = self._caught = False

    def _handle(self, *_: object) -> None:
        self._caught = True
        if not self._writing:
            raise SystemExit(128 + signal.SIGTERM)

    @contextmanager
    def handled(self) -> Iterator[None]:
        """A program's own handler stays."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
            yield
            return
        signal.signal(signal.SIGTERM, self._handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    @contextmanager
    def put_off(self) -> Iterator[None]:
        self._writing = True
        try:
            yield
        finally:
            self._writing = False
        if self._caught:
            self._handle()


class OutputFiles:
    """Leaving the context finishes the files, with whatever was written until then."""

    def __init__(
        self, folder: OutputFolder, formats: Sequence[str], classes: Sequence[str], replace_guesses: bool = False
    ) -> None:
        self.folder, self._kinds = folder, {name: WRITERS[name] for name in formats}
        labels = {name: kind for name, kind in self._kinds.items() if issubclass(kind, LabelWriter)}
        self.writers = {name: kind(folder, classes) for name, kind in self._kinds.items() if name not in labels}
        self._labels = PreLabels(folder, labels, classes, replace_guesses) if labels else None
        self._termination, self._handlers, self._files = _Termination(), ExitStack(), ExitStack()
        self._started = False

    def __enter__(self) -> Self:
        self._handlers.enter_context(self._termination.handled())
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.folder.stopped = error is not None
        with self._handlers, self._termination.put_off():
            self._files.close()

    def _check_form(self, prediction: Prediction) -> None:
        for name, kind in self._kinds.items():
            if not kind.holds(prediction):
                held = " or ".join(_HELD[each] for each in kind.forms)
                fitting = ", ".join(name for name, each in WRITERS.items() if each.holds(prediction))
                raise InputError(f"the {name} format holds {held}, which this model does not give; use {fitting}")

    def convert(self, result: Result) -> tuple[Result, Converted] | FileError:
        """The slow part of writing, for the worker threads."""
        self._check_form(result.prediction)
        if not result.source.moment:
            photo_id(naming(result)[1])  # the digest is remembered, so the writing thread need not read the file
        try:
            files = {writer: writer.convert(result) for writer in self.writers.values()}
            return result, Converted(files, self._labels.convert(result) if self._labels else None)
        except FileError as error:  # the image has gone since it was read
            return error

    def _start(self, form: Form) -> None:
        self._started = True
        self._files.enter_context(self.folder.running())
        for writer in self.writers.values():
            writer.start(form)
            self._files.callback(writer.close)
        if self._labels:
            self._labels.start(form)
            self._files.callback(self._labels.close)

    def _write_files(self, result: Result, files: dict[Writer, Any]) -> None:
        """An image whose files the user has edited keeps them."""
        own_files = {writer: writer.patterns(result, content) for writer, content in files.items()}
        patterns = [pattern for each in own_files.values() for pattern in each]
        stem, file, frame = naming(result)
        with self.folder.held() if patterns else ExitStack():
            name = self.folder.name_for(stem, file, patterns, frame) if patterns else ""
            present = filter(os.path.lexists, self.folder.paths(name, patterns))
            if kept := next((path for path in present if not self.folder.own.wrote(path)), None):
                log.warning("warning: %s is not as `predict` left it, so that image's files are kept", kept)
            for writer, content in files.items():
                if not (kept and own_files[writer]):
                    writer.write(result, content, Destination(name))

    def write(self, result: Result, converted: Converted) -> Result | InputError:
        with self._termination.put_off():
            if not self._started:
                self._start(result.prediction.form)
            if self._labels and converted.labels and (refusal := self._labels.write(result, converted.labels)):
                return refusal
            self._write_files(result, converted.files)
        return result
