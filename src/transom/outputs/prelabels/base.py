"""What a format of pre-labels must say about itself."""

import base64
from collections.abc import Sequence
from typing import Any, ClassVar

from PIL import Image

from transom.data.dataset import Instance, same_name
from transom.data.labels.objects import outline_box
from transom.data.labels.run_lengths import mask_area
from transom.data.labels.seals import Label
from transom.data.media.images import encoded
from transom.errors import FileError
from transom.outputs.base import Writer
from transom.outputs.folder import OutputFolder
from transom.outputs.prelabels.found import FoundLabels
from transom.tasks.answers.base import Prediction, is_background


class LabelWriter(Writer):
    """Its `Destination` has the image's path in the folder."""

    read_as: ClassVar[str]  # what the readers call the format
    folder_files: ClassVar[tuple[str, ...]] = ()  # those that it writes once for the whole folder
    needs_preview: ClassVar[bool] = False  # its tool shows only plain 8-bit images
    holds_guesses: ClassVar[bool] = True  # false where the tool itself keeps guesses apart from labels

    def __init__(self, folder: OutputFolder, classes: Sequence[str], found: FoundLabels) -> None:
        super().__init__(folder, classes)
        self.found = found

    def label_file(self, image: str) -> str | None:
        """The file that holds the labels of this image alone. Both paths are from the folder."""
        return None

    def folder_for(self, converted: Any) -> str:
        """Where an image's copy goes."""
        return self.found.images_folder

    def write_classes(self, name: str, content: bytes, lacking: Sequence[str]) -> None:
        """Write the list of classes, unless it is a person's. Then it must lack none of the model's."""
        path = self.folder.path / name
        if not path.exists() or (lacking and self.folder.own.wrote(path)):
            self.folder.own.write(path, content)
        else:
            check_lacks_none(path, lacking)


def lacks_classes(file: object, lacking: Sequence[str]) -> FileError:
    names = ", ".join(map(repr, lacking[:10]))
    return FileError(file, f"does not list the model's classes {names}; add them at its end, or choose another --out")


def check_lacks_none(file: object, lacking: Sequence[str]) -> None:
    if needed := [name for name in lacking if not is_background(name)]:
        raise lacks_classes(file, needed)


def not_among(listed: Sequence[str], classes: Sequence[str]) -> list[str]:
    known = set(map(same_name, listed))
    return list(dict.fromkeys(name for name in classes if same_name(name) not in known))


def to_correct(prediction: Prediction, classes: Sequence[str]) -> list[Instance]:
    """Its findings, but for a segmenter's background, which is whatever the others leave."""
    return [each for each in prediction.findings() if each.score is not None or not is_background(classes[each.label])]


def labels_in(prediction: Prediction, classes: Sequence[str], tight: bool = False) -> list[Label]:
    """With `tight`, a mask's box is the least one around it, as in the formats that store only the mask."""
    labels = []
    for each in to_correct(prediction, classes):
        box, area = each.box, mask_area(each.outline) if each.outline else 0
        if tight and area:
            x, y, width, height = outline_box(each.outline)
            box = x, y, x + width, y + height
        labels.append(Label(same_name(classes[each.label]), box, area or None))
    return labels


def png_base64(picture: Image.Image) -> str:
    return base64.b64encode(encoded(picture, "PNG")).decode()
