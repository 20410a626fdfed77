"""A folder for each class. An image that the model is unsure of lies beside them, in no class."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from transom.data.dataset import same_name
from transom.data.discover.names import some
from transom.data.labels.escapes import as_folder, unescaped
from transom.data.listing import disk_name, text_name
from transom.errors import FileError
from transom.outputs.base import Answer, Destination
from transom.outputs.folder import OutputFolder
from transom.outputs.prelabels.base import LabelWriter, not_among
from transom.outputs.prelabels.found import CLASS_FOLDERS, FoundLabels

_LONGEST_NAME = 255  # bytes


class ClassFolders(LabelWriter):
    forms = ("class",)
    read_as = CLASS_FOLDERS

    def __init__(self, folder: OutputFolder, classes: Sequence[str], found: FoundLabels) -> None:
        super().__init__(folder, classes, found)
        if long := [name for name in classes if len(as_folder(name).encode()) > _LONGEST_NAME]:
            raise FileError(folder.path, f"the class {long[0][:40]!r}... is too long for a folder's name; use csv")
        self._homes: dict[str, PurePosixPath] = {}  # the training folder of each class that is there
        if not found.data:
            return
        for image in found.training_images:
            name = same_name(found.data.classes[found.samples[image].label])
            if name not in self._homes:
                parents = PurePosixPath(image).parents
                named = [each for each in parents if same_name(unescaped(text_name(each.name))) == name]
                self._homes[name] = named[-1] if named else parents[0]
        if found.people and len(not_among(found.data.classes, classes)) == len(set(classes)):
            cause = f"its folders {some(found.data.classes)} are read as classes, and the model has none of them"
            raise FileError(folder.path, f"{cause}; choose another --out")

    def convert(self, result: Answer) -> str | None:
        return next((self.classes[label] for label in result.prediction.answers()), None)

    def folder_for(self, converted: str | None) -> str:
        parent = next((home.parent for home in self._homes.values()), PurePosixPath())
        if converted is None:
            return parent.as_posix()
        return self._homes.get(same_name(converted), parent / disk_name(as_folder(converted))).as_posix()

    def write(self, result: Answer, converted: str | None, destination: Destination) -> None:
        """The image's place is its label."""
