"""`predict --out`: each result gets a name in the folder, and goes to the writer of each format."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from transom.api.predicting.result import Result
from transom.console import log
from transom.data.listing import walk
from transom.errors import FileError, InputError
from transom.outputs import WRITERS
from transom.outputs.base import Place, Writer
from transom.outputs.folder import IMAGES, OutputFolder
from transom.outputs.images import Images
from transom.outputs.overlay import real_path

Converted = dict[Writer, Any]


class OutputFiles(ExitStack):
    """Leaving the context finishes the files, with whatever was written until then."""

    def __init__(self, folder: OutputFolder, formats: Sequence[str], classes: Sequence[str]) -> None:
        super().__init__()
        self.folder, self.started = folder, False
        self.writers = {name: WRITERS[name](folder, classes) for name in formats}
        self.images = Images(folder, classes)
        self.copies_images = any(writer.needs_images for writer in self.writers.values())
        # Labels are matched to images by stem, so an image of any type takes its stem.
        found = walk(folder.path / IMAGES) if self.copies_images and (folder.path / IMAGES).is_dir() else ()
        self.stems = Counter(Path(file).relative_to(folder.path / IMAGES).with_suffix("").as_posix() for file in found)
        folder.reserve(self.stems)

    def _in_place(self, result: Result) -> Path | None:
        """An image that already lies among the folder's images is labelled where it is."""
        source = result.source
        is_file = source.name is not None and not source.moment
        return self.folder.among_images(result.image) if is_file and self.copies_images else None

    def convert(self, result: Result) -> tuple[Result, Converted] | FileError:
        """The slow part of writing, for the worker threads."""
        for name, writer in self.writers.items():
            if result.prediction.form not in writer.forms:
                fitting = ", ".join(name for name, each in WRITERS.items() if result.prediction.form in each.forms)
                raise InputError(f"the {name} format holds boxes and masks, which this model lacks; use {fitting}")
        copier = [self.images] if self.copies_images and not self._in_place(result) else []
        try:
            return result, {writer: writer.convert(result) for writer in [*copier, *self.writers.values()]}
        except FileError as error:  # the image has gone since it was read
            return error

    def _claim(self, result: Result, patterns: list[str]) -> str:
        source = real_path(result)
        stem = Path(result.image).stem if source else "camera" if result.image else "image"
        if "frame" in result:
            stem, source = f"{stem}-{result.frame:06d}", source and f"{source}/{result.frame}"
        return self.folder.name_for(stem, source, patterns)

    def _place(self, result: Result, converted: Converted, patterns: list[str]) -> Place:
        if inner := self._in_place(result):
            if self.stems[name := inner.with_suffix("").as_posix()] > 1:
                raise FileError(result.image, "would share its labels with another image of that stem; rename it")
            return Place(name, f"{IMAGES}/{inner.as_posix()}")
        name = self._claim(result, patterns) if patterns else ""
        return Place(name, f"{IMAGES}/{name}{converted[self.images][0]}" if self.copies_images else "")

    def write(self, result: Result, converted: Converted) -> Result | InputError:
        """An image whose files the user has made or corrected keeps them."""
        if not self.started:
            self.started = True
            for writer in self.writers.values():
                writer.start(result.prediction.form)
            for writer in self.writers.values():
                self.callback(writer.close)
        own_files = {writer: writer.patterns(result, content) for writer, content in converted.items()}
        patterns = [pattern for each in own_files.values() for pattern in each]
        try:
            place = self._place(result, converted, patterns)
        except FileError as error:
            return error
        present = filter(os.path.lexists, self.folder.paths(place.name, patterns))
        if kept := next((path for path in present if not self.folder.own.wrote(path)), None):
            log.warning("warning: %s is not as `predict` left it, so that image's files are kept", kept)
        for writer, content in converted.items():
            if not (kept and own_files[writer]):
                writer.write(result, content, place)
        return result
