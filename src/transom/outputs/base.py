"""What a writer is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from PIL import Image

from transom.outputs.folder import OutputFolder
from transom.tasks.answers.base import Form, Prediction


class Origin(Protocol):
    name: str | None
    lasting: bool  # `name` is a file
    moment: dict[str, Any]  # empty, but for a frame of a video
    rate: Fraction | None


class Answer(Protocol):
    """One image's result. The API's `Result` is one."""

    prediction: Prediction

    @property
    def source(self) -> Origin: ...

    def __getitem__(self, key: str, /) -> Any: ...

    def __setitem__(self, key: str, value: Any, /) -> None: ...

    def copy(self) -> dict[str, Any]: ...

    def with_masks(self) -> dict[str, Any]: ...

    def picture(self) -> Image.Image: ...

    def draw(self) -> Image.Image: ...


class Destination(NamedTuple):
    name: str  # the image's own name in the folder
    image: str = ""  # for pre-labels: the path of its copy, from the folder
    preview: bytes | None = None  # and an 8-bit PNG, where labelling tools cannot show that copy


def naming(result: Answer) -> tuple[str, str | None, int | None]:
    """The stem of its files' names, the real path of the file that it came from, and its frame in that file."""
    source, frame = result.source, result.source.moment.get("frame")
    file = str(Path(source.name).resolve()) if source.name and source.lasting else None
    stem = Path(source.name).stem if source.name and file else "camera" if source.name else "image"
    return stem if frame is None else f"{stem}-{frame:06d}", file, frame


class Writer(ABC):
    forms: ClassVar[tuple[Form, ...]] = ("class", "tags", "boxes", "masks")  # the labels that the format can hold
    shared_file: ClassVar[str | None] = None  # the one file that holds every image's labels

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        self.folder, self.classes = folder, classes
        if self.shared_file:
            folder.check_shared(self.shared_file)

    @classmethod
    def holds(cls, prediction: Prediction) -> bool:
        return prediction.form in cls.forms

    def start(self, form: Form) -> None:
        """Called before the first result is written."""
        return

    def patterns(self, result: Answer, converted: Any) -> Sequence[str]:
        """The image's own files, with {} for its name."""
        return ()

    @abstractmethod
    def convert(self, result: Answer) -> Any:
        """The slow part of writing. It is called from several threads, so it changes nothing."""

    @abstractmethod
    def write(self, result: Answer, converted: Any, destination: Destination) -> None:
        """Called for each result, in order."""

    def close(self) -> None:
        """Called after the last result, also when the run is interrupted."""
        return
