"""Finding the image that a label file names, whatever machine wrote that file."""

import os
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import takewhile

from transom.data.discover.names import names_images, split_name
from transom.data.discover.survey import Survey, is_image, stem_key, without_upload_prefix
from transom.data.listing import disk_name, folder_of, name_of, stem_of, suffix_of, text_name
from transom.data.media.images import UNREADABLE
from transom.errors import FileError


def _parts_backwards(path: str, separator: str) -> list[str]:
    return [text_name(part).lower() for part in reversed(path.split(separator))]


class Locator:
    """Tries each likely folder, then the one image whose path ends most like the name."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self._given = set(survey.images) if survey.given_images else None
        self._taken: dict[str, str | None] = {}  # image -> the first split that named it
        self.folders_for = cache(self._find_folders)
        self._twin_folders = cache(self._find_twin_folders)

    @cached_property
    def _splits_with_folders(self) -> set[str | None]:
        return {self.survey.folder_split(folder) for folder in set(map(folder_of, self.survey.images))}

    def _find_folders(self, file: str, split: str | None, subset: str = "") -> list[str]:
        """Where the images of a file that labels many may lie, likeliest first."""
        survey, beside = self.survey, folder_of(file)
        top = folder_of(beside) if name_of(beside).lower() == "annotations" and survey.tree.holds(beside) else beside
        parents = [each for base in (top, survey.root) for each in (survey.tree.child(base, "images"), base) if each]
        inside = [path for parent in parents for path, is_folder in survey.tree.listing(parent).items() if is_folder]
        own_name = (subset or stem_of(file).rpartition("_")[2]).lower()  # `train2017` for `instances_train2017.json`
        named = [path for path in inside if name_of(path).lower() == own_name]
        by_split = [path for path in inside if split and split_name(name_of(path)) == split]
        own = [beside, survey.tree.child(beside, "images", "data")] if beside != survey.root else []
        # A file inside its split's folder describes that folder, whatever other folders are called.
        order = (*own, *named, *by_split) if survey.split_of(file) else (*named, *by_split, *own)
        return [folder for folder in dict.fromkeys((*order, *parents)) if folder and survey.tree.listing(folder)]

    def _is_another_splits(self, file: str, split: str | None) -> bool:
        if split is None or self.survey.split_of(file) in (None, split):
            return False
        return split in self._splits_with_folders or self._taken.get(file, split) != split

    def find(self, written: str, folders: Sequence[str], split: str | None = None) -> str:
        """The file's path; for one that is nowhere, the path where it should have been."""
        found = self._as_written(written, folders) or self._by_name(written, folders, split)
        if not found and (bare := without_upload_prefix(written)) != written:
            found = self._as_written(bare, folders) or self._by_name(bare, folders, split)
        if found:
            self._taken.setdefault(found, split)
            return found
        missing = self.survey.tree.path(folders[0] if folders else self.survey.root, written)
        return f"{missing} (not in --images)" if self._given and self.survey.tree.is_file(missing) else missing

    def _as_written(self, written: str, folders: Sequence[str]) -> str | None:
        for folder in folders:
            path = self.survey.tree.path(folder, written)
            if path in self._given if self._given is not None else self.survey.tree.is_file(path):
                return path
        return None

    def _by_name(self, written: str, folders: Sequence[str], split: str | None) -> str | None:
        name = disk_name(written)
        files = [f for f in self.survey.stems.get(stem_key(name), ()) if not self._is_another_splits(f, split)]
        if is_image(name):
            files = [file for file in files if suffix_of(file) == suffix_of(name)] or (files if len(files) == 1 else [])
        if len(files) < 2:
            return files[0] if files else None
        wanted = _parts_backwards(name, "/")

        def likeness(file: str) -> tuple[float, ...]:
            have = _parts_backwards(file, os.sep)
            shared = sum(1 for _ in takewhile(bool, map(str.__eq__, have[1:], wanted[1:])))
            place = next((i for i, folder in enumerate(folders) if file.startswith(folder + os.sep)), len(folders))
            spelled_so = wanted[0] in (have[0], stem_of(have[0]))
            readable, own_split = suffix_of(file) not in UNREADABLE, self.survey.split_of(file) == split
            return shared, own_split, -place, spelled_so, readable, len(have) > 1 and names_images(have[1])

        best, second, *_ = sorted(files, key=likeness, reverse=True)
        if likeness(best) == likeness(second):
            cause = f"could be {best} or {second}; write its path from {self.survey.root}, or give --images"
            raise FileError(written, cause)
        return best

    def partner(self, sidecar: str, written: str | None = None) -> str:
        """The image of a label file's own stem, or else the one it names: tools leave a stale name after a rename."""
        survey, folder = self.survey, folder_of(sidecar)
        split, folders = survey.folder_split(folder), self._twin_folders(folder)
        if found := self._by_name(stem_of(sidecar), folders, split):
            return found
        return self.find(written or stem_of(sidecar), folders, split)

    def check_one_each(self, partners: dict[str, str]) -> None:
        """`partners` maps label files to their images. Two for one image are two versions of the labels."""
        owners: dict[str, str] = {}
        for file, image in partners.items():
            if owners.setdefault(image, file) != file and self.survey.tree.is_file(image):
                cause = f"has two label files, {owners[image]} and {file}; give --labels with the folder to use"
                raise FileError(image, cause)

    def _find_twin_folders(self, folder: str) -> list[str]:
        """`folder`, the image folders that mirror it, and the folders above it."""
        mirrors, above, inner = [folder], [], ""
        while self.survey.tree.holds(folder):
            parent = folder_of(folder)
            if images := self.survey.tree.child(parent, "jpegimages", "images"):
                mirrors.append(images + inner)
            above.append(parent)
            folder, inner = parent, os.sep + name_of(folder) + inner
        return mirrors + above
