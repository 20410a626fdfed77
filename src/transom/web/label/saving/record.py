"""What `label` remembers in LABELS' hidden folder. The labels themselves need none of it."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from transom.errors import FileError
from transom.files import read_json, write_json

HIDDEN = ".transom-label"
Event = Literal["labelled", "imported", "checked", "skipped", "open"]


class ProjectRecord(BaseModel):
    format_version: Literal[1] = 1
    task: str
    identity: str = Field(default_factory=lambda: secrets.token_hex(8))  # it also seeds every random choice
    renamed: dict[str, str] = {}  # a class's earlier name -> its name now
    sources: dict[str, bool] = {}  # each PHOTOS that was opened -> whether its own labels were taken in

    @classmethod
    def read(cls, folder: Path) -> "ProjectRecord | None":
        path = folder / HIDDEN / "record.json"
        try:
            return cls.model_validate(read_json(path)) if path.exists() else None
        except ValidationError:
            raise FileError(path, "is damaged or from a later transom; remove it, and give --task") from None

    def write(self, folder: Path) -> None:
        (folder / HIDDEN).mkdir(exist_ok=True)
        write_json(folder / HIDDEN / "record.json", self.model_dump())


class Journal:
    """What last happened to each image, the oldest first. It only orders the work, so a lost line loses no label."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / HIDDEN / "journal.txt"
        self.last: dict[str, str] = {}
        if self._path.exists():
            for line in self._path.read_text("ascii", "replace").splitlines():
                self._note(*line.partition(" ")[::2])

    def _note(self, image: str, event: str) -> None:
        self.last.pop(image, None)
        self.last[image] = event

    def add(self, image: str, event: Event) -> None:
        self._note(image, event)
        with suppress(OSError), self._path.open("a", encoding="ascii") as file:
            file.write(f"\n{image} {event}")  # the break comes first, in case the last line was cut

    def having(self, event: Event) -> set[str]:
        return {image for image, last in list(self.last.items()) if last == event}
