"""What a folder already holds, as the readers see it. Pre-labels must fit in with that, and leave it as it is."""

from collections import Counter, defaultdict
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from transom.data.dataset import DataSet, Sample
from transom.data.discover.names import split_name
from transom.data.discover.survey import NoLabels, Survey
from transom.data.formats.classes.class_folders import FORMAT as CLASS_FOLDERS
from transom.data.listing import entries, walk
from transom.data.reading import read_as_written
from transom.errors import FileError, InputError
from transom.files import digest_of, file_digest
from transom.outputs.folder import OutputFolder
from transom.record import BEGUN, FIRST_LABELS, record_files

IMAGES = "images"
ELSEWHERE = "Choose another --out; `train` takes several folders"


class FoundLabels:
    """Paths are from the folder, with forward slashes. `data` is `None` where there are no labels to fit in with."""

    def __init__(self, folder: OutputFolder, sorts_images: bool) -> None:
        self._folder, self.sorts_images = folder, sorts_images
        self.data: DataSet | None = None
        self._is_new = True
        if folder.path.is_dir() and entries(folder.path):
            with folder.held() if record_files(folder.path) else nullcontext():
                self._read_first()
        self.samples = self._by_path(self.data)
        self.people = {
            image: sample
            for image, sample in self.samples.items()
            if not sample.guessed and (sample.labels() or sample.label_file or sample.mask)
        }
        inner = walk(folder.path / IMAGES) if (folder.path / IMAGES).is_dir() else ()
        self.images = list(dict.fromkeys([*self.samples, *filter(None, map(self.path_of, inner))]))
        self._by_digest: dict[str | None, list[str]] = defaultdict(list)
        self._homes = {image.rpartition("/")[0] for image in self.samples}

    def _read(self) -> DataSet | None:
        try:
            data = read_as_written(Survey(self._folder.path))
        except NoLabels:
            return None
        if data.format != CLASS_FOLDERS or self.sorts_images:
            return data
        # One folder of photos, such as `images`, reads the same whatever is written beside it.
        tops = {str(self.path_of(sample.file)).partition("/")[0] for sample in data.samples()}
        return data if len(tops) > 1 or split_name(tops.pop()) else None

    def _read_first(self) -> None:
        record = self._folder.record
        try:
            self.data = self._read()
            self._is_new = self.data is None
        except InputError as error:
            # Ours can be unreadable, as when one of two formats was corrected. Its layout is known all the same.
            if FIRST_LABELS not in record[BEGUN]:
                cause = f"holds labels that cannot be read, so pre-labels could change their meaning ({error})"
                raise FileError(self._folder.path, f"{cause}. {ELSEWHERE}") from None

    def check_form(self, form: str) -> None:
        """A mix of boxes and masks, or of objects and classes, is data for another task than either."""
        held = Counter(
            ("masks" if each.outline else "boxes") for sample in self.people.values() for each in sample.objects
        )
        held["classes"] = sum(sample.label >= 0 or bool(sample.tags) for sample in self.people.values())
        given = form if form in ("boxes", "masks") else "classes"
        if held.total() and not held[given]:
            cause = f"its labels are {held.most_common(1)[0][0]}, and this model gives {given}"
            raise FileError(self._folder.path, f"{cause}. Choose another --out")

    def note_start(self) -> None:
        if self._is_new:
            self._folder.record.set(BEGUN, FIRST_LABELS, True)

    def path_of(self, file: str | Path) -> str | None:
        inner = self._folder.inner(file)
        return inner.as_posix() if inner else None

    def _by_path(self, data: DataSet | None) -> dict[str, Sample]:
        return {self.path_of(sample.file) or sample.name: sample for sample in (data.samples() if data else ())}

    def in_place(self, file: str) -> str | None:
        """The path of an image that already lies among the folder's images, and so is labelled where it is."""
        image = self.path_of(file)
        if not image or self.sorts_images:
            return image if image in self.samples else None
        return image if image.startswith(f"{IMAGES}/") or image.rpartition("/")[0] in self._homes else None

    @cached_property
    def training_images(self) -> list[str]:
        samples = self.data.splits.get("train", []) if self.data else []
        return list(filter(None, (self.path_of(sample.file) for sample in samples)))

    @cached_property
    def images_folder(self) -> str:
        """Where new images join the training images."""
        folders = Counter(PurePosixPath(image).parent.as_posix() for image in self.training_images)
        return IMAGES if IMAGES in folders or not folders else folders.most_common(1)[0][0]

    @cached_property
    def _by_size(self) -> dict[int, list[str]]:
        found = defaultdict(list)
        for image in self.images:
            with suppress(OSError):
                found[(self._folder.path / image).stat().st_size].append(image)
        return found

    def with_content(self, content: bytes) -> list[str]:
        """Only the images of its size are read, and each of them once."""
        for image in self._by_size.pop(len(content), ()):
            self._by_digest[file_digest(self._folder.path / image)].append(image)
        return self._by_digest.get(digest_of(content), []) if self._by_digest else []

    def _meanings(self, data: DataSet | None) -> dict[str | None, object]:
        return {
            self.path_of(sample.file) or sample.name: (
                split,
                [data.classes[label] for label in sample.labels()],
                [each.box for each in sample.objects],
            )
            for split, samples in (data.splits.items() if data else ())
            for sample in samples
            if data and not sample.guessed
        }

    def change(self) -> str | None:
        """How people's labels now read otherwise than they did at first, if they do."""
        if not self.people:
            return None
        try:
            before, after = self._meanings(self.data), self._meanings(self._read())
        except InputError as error:
            return f"they could no longer be read ({error})"
        changed = [image for image in self.people if before[image] != after.get(image)]
        return f"{len(changed)} images, such as {changed[0]}, would get other labels or splits" if changed else None
