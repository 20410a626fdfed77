"""Which image in the folder stands for each photo."""

from collections import Counter
from pathlib import PurePosixPath

from transom.outputs.base import Answer, naming
from transom.outputs.folder import OutputFolder
from transom.outputs.prelabels.found import FoundLabels
from transom.outputs.prelabels.history import History
from transom.outputs.prelabels.images import Copy


def _stem_key(image: str) -> str:
    """Labels are matched to images by stem, and some file systems know no letter case."""
    return image.rpartition(".")[0].casefold()


class Placing:
    """Images are paths from the folder."""

    def __init__(self, folder: OutputFolder, found: FoundLabels, history: History) -> None:
        self._folder, self._found, self._history = folder, found, history
        self._stems = Counter(map(_stem_key, found.images))
        self._users: dict[str, object] = {}  # image -> the source that it stands for in this run

    def shares_its_stem(self, image: str) -> bool:
        return self._stems[_stem_key(image)] > 1

    def in_place(self, result: Answer) -> str | None:
        source = result.source
        return self._found.in_place(source.name) if source.name and source.lasting and not source.moment else None

    def _earlier(self, stem: str, photo: str | None, copy: Copy, source: object) -> str | None:
        """The image that is this photo, or that was until a person removed it."""
        recorded = self._history.images_by_photo.get(photo, []) if photo else []
        present = [image for image in recorded if (self._folder.path / image).exists()]
        contents = filter(None, dict.fromkeys((copy.content, copy.original)))
        twins = [image for content in contents for image in self._found.with_content(content)]
        unused = [image for image in present + twins + recorded if self._users.get(image, source) == source]
        # Of several equal photos, each keeps to its own name.
        return min(unused, key=lambda image: PurePosixPath(image).stem != stem, default=None)

    def new(self, result: Answer, copy: Copy, home: str) -> str:
        def image(name: str) -> str:
            return PurePosixPath(home, name + copy.suffix).as_posix()

        def is_free(name: str) -> bool:
            return not self._stems[_stem_key(image(name))]

        # "\0" stands for the name, since folders' own names may hold braces.
        files = [image("\0"), *self._history.label_files(image("\0")).values()]
        patterns = [file.replace("{", "{{").replace("}", "}}").replace("\0", "{}") for file in files]
        stem, file, frame = naming(result)
        return image(self._folder.name_for(stem, file, patterns, frame, is_free))

    def image_for(self, result: Answer, photo: str | None, copy: Copy, home: str) -> str:
        """A photo that the folder lacks goes into `home`."""
        stem, file, frame = naming(result)
        source = (file, frame) if file else object()
        image = self.in_place(result) or self._earlier(stem, photo, copy, source) or self.new(result, copy, home)
        self._users[image] = source
        return image
