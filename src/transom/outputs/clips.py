"""Files that hold a whole video's results."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any, cast

from transom.errors import FileError
from transom.outputs.base import Answer, Destination, Writer, naming
from transom.outputs.folder import OutputFolder

RECORDS, OVERLAY, MOT, EVENTS = _PATTERNS = "{}.prediction.jsonl", "{}.overlay.mp4", "{}.mot.txt", "{}.events.csv"
_RUN_OF_IMAGES = -1  # it is known by its first image, with this for a frame's number


@dataclass(eq=False)
class Clip:
    """One pass over a video, or over a run of images that are taken as its frames."""

    name: str  # for messages
    stem: str  # for its files
    given_name: str | None = None  # that all its files have. A camera would get a new one each time that it asked


class ClipWriter(Writer):
    """A video whose files cannot be written is passed over. `refusals` says why, and the other videos go on."""

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        super().__init__(folder, classes)
        self.refusals: list[FileError] = []
        self._files = ExitStack()
        self._clip: Clip | None = None
        self._begun = False

    @abstractmethod
    def begin(self, files: ExitStack, result: Answer, converted: Any) -> None:
        """Open the video's files in `files`, given its first frame."""

    @abstractmethod
    def add(self, result: Answer, converted: Any) -> None: ...

    def open(self, files: ExitStack, pattern: str) -> IO[bytes]:
        return files.enter_context(self.folder.open(self.folder.path / pattern.format(self.name)))

    def write(self, result: Answer, converted: Any, destination: Destination) -> None:
        clip = cast(Any, result.source).clip
        if clip is not self._clip:
            self.close()
            self._clip, self._begun = clip, False
            part = None if result.source.moment else _RUN_OF_IMAGES
            clip.given_name = clip.given_name or self.folder.name_for(clip.stem, naming(result)[1], _PATTERNS, part)
            self.name = clip.given_name
            try:
                with ExitStack() as files:
                    self.begin(files, result, converted)
                    self._files, self._begun = files.pop_all(), True
            except FileError as error:
                self.refusals.append(error)
        if self._begun:
            self.add(result, converted)

    def close(self) -> None:
        self._files.close()
