"""One run's pre-labels: whether each image's may be written, and in which order its files are."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from transom.console import log
from transom.data.discover.names import some
from transom.data.labels.origin import version
from transom.data.labels.seals import Label
from transom.errors import FileError, InputError
from transom.files import digest_of, file_digest
from transom.outputs.base import Answer, Destination, naming
from transom.outputs.folder import OutputFolder, photo_id
from transom.outputs.prelabels.base import LabelWriter, labels_in
from transom.outputs.prelabels.class_folders import ClassFolders
from transom.outputs.prelabels.found import ELSEWHERE, FoundLabels
from transom.outputs.prelabels.history import History
from transom.outputs.prelabels.images import Copy, copy_of
from transom.outputs.prelabels.placing import Placing


class Prepared(NamedTuple):
    photo: str | None
    copy: Copy
    views: list[list[Label]]
    converted: dict[str, Any]  # by format


class PreLabels:
    """An image's labels are replaced only while they are a guess that nobody can have checked."""

    def __init__(
        self,
        folder: OutputFolder,
        formats: Mapping[str, type[LabelWriter]],
        classes: Sequence[str],
        replace_guesses: bool,
    ) -> None:
        self.folder, self.classes, self._replace_guesses = folder, classes, replace_guesses
        sorts_images = ClassFolders in formats.values()
        if sorts_images and len(formats) > 1:
            names = " and ".join(formats)
            raise InputError(f"the formats {names} lay out a folder differently; give each its own --out")
        self.found = FoundLabels(folder, sorts_images)
        self.writers = {name: kind(folder, classes, self.found) for name, kind in formats.items()}
        self._check_formats()
        self._history = History(folder, self.found, self.writers)
        self._placing = Placing(folder, self.found, self._history)
        self._touched: list[str] = []
        self._unchanged = 0
        self._started = False

    def _check_formats(self) -> None:
        data, own = self.found.data, self.folder.own
        if data is None:
            return
        for name, writer in self.writers.items():
            used_before = any(own.wrote(self.folder.path / file) for file in writer.folder_files)
            can_join = not self.found.people and (ClassFolders.read_as in data.format) == self.found.sorts_images
            if not (writer.read_as in data.format or used_before or can_join):
                cause = f"holds labels as {data.format}, which {name} pre-labels would contradict"
                raise FileError(self.folder.path, f"{cause}. {ELSEWHERE}")

    def convert(self, result: Answer) -> Prepared:
        """The slow part of writing, for the worker threads."""
        needs_preview = any(writer.needs_preview for writer in self.writers.values())
        return Prepared(
            photo_id(*naming(result)[1:]),
            copy_of(result, bool(self._placing.in_place(result)), needs_preview),
            [labels_in(result.prediction, self.classes, tight) for tight in (False, True)],
            {name: writer.convert(result) for name, writer in self.writers.items()},
        )

    def start(self, form: str) -> None:
        self.found.check_form(form)
        with self.folder.held():
            self._history.catch_up()

    def _write_image(self, result: Answer, prepared: Prepared, image: str, was: str) -> None:
        """`was` is where the image lies now, if it is in the folder."""
        copy, path = prepared.copy, self.folder.path / image
        present = next((each for each in (path, self.folder.path / was) if each.exists()), None)
        digest = file_digest(present) if present else digest_of(copy.content)
        size = present.stat().st_size if present else len(copy.content)
        guess = version(digest, size, (result["height"], result["width"]), *prepared.views)
        with self._history.writing(image, was, prepared.photo, guess):
            for name, writer in self.writers.items():
                writer.write(
                    result, prepared.converted[name], Destination(PurePosixPath(image).stem, image, copy.preview)
                )
            if not present:  # last, since an image without its labels would count as background
                self.folder.own.write(path, copy.content)
            elif present != path:
                self.folder.own.move(present, path)

    def _write_first(self, result: Answer, prepared: Prepared, image: str, was: str) -> None:
        """The first image brings all that could change what the folder means. If it does, it is taken back."""
        names = [name for writer in self.writers.values() for name in writer.folder_files]
        names += [*self._history.label_files(image).values(), *([image] if was == image else [])]
        new = [self.folder.path / name for name in names if not os.path.lexists(self.folder.path / name)]
        self.found.note_start()
        self._history.await_inputs()
        for writer in self.writers.values():
            writer.start(result.prediction.form)
        self._write_image(result, prepared, image, was)
        if change := self.found.change():
            self._history.take_back(image)
            for path in new:
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    path.parent.rmdir()
            raise FileError(self.folder.path, f"pre-labels do not fit its labels: {change}. {ELSEWHERE}")
        self._started = True

    def _may_be_checked(self, image: str, photo: str | None) -> bool:
        is_labelled = image in self.found.samples or not self.found.sorts_images
        if self._replace_guesses or not (is_labelled and self._history.finished(image, photo).issuperset(self.writers)):
            return False
        return self._history.is_being_corrected

    def write(self, result: Answer, prepared: Prepared) -> FileError | None:
        """The error is for this image alone."""
        leading = "yolo" if "yolo" in self.writers else next(iter(self.writers))  # only YOLO's settings name folders
        with self.folder.held():
            home = self.writers[leading].folder_for(prepared.converted[leading])
            was = image = self._placing.image_for(result, prepared.photo, prepared.copy, home)
            if self._placing.shares_its_stem(image) and not self.found.sorts_images:
                cause = "would share its labels with another image of that stem; rename it"
                return FileError(self.folder.path / image, cause)
            if touched := self._history.touched(image, prepared.photo):
                self._touched.append(str(touched))
                return None
            if self._may_be_checked(image, prepared.photo):
                self._unchanged += 1
                return None
            if self.found.sorts_images:
                image = PurePosixPath(home, PurePosixPath(was).name).as_posix()
                if image != was and os.path.lexists(self.folder.path / image):
                    image = self._placing.new(result, prepared.copy, home)
            write = self._write_image if self._started else self._write_first
            write(result, prepared, image, was)
        return None

    def close(self) -> None:
        if self._touched:
            message = "left %d images as they are, since a person made, changed, confirmed or deleted their labels: %s"
            log.info(message, len(self._touched), some(self._touched))
        if self._unchanged:
            log.info(
                "left %d unchanged pre-labels too, since they may have been checked. To renew them, name the checked "
                "ones to `transom confirm`, and then add --replace-guesses",
                self._unchanged,
            )
        if self._started:
            with self.folder.held():
                for writer in self.writers.values():
                    writer.close()
                self._history.settle_shared()
