"""Which of a data set's files may be images and which labels, and which split each lies in."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from transom.data.discover.names import split_name, split_of_folders, split_within
from transom.data.discover.tree import Tree
from transom.data.listing import disk_name, folder_of, stem_of, suffix_of, text_name
from transom.data.media.images import SUFFIXES, UNREADABLE
from transom.data.media.video import VIDEO_SUFFIXES
from transom.errors import FileError, quoted
from transom.record import is_result
from transom.registry import LabelKind

IMAGE_SUFFIXES = SUFFIXES | UNREADABLE.keys()
_UPLOAD_PREFIX = re.compile(r"(?<![^/\\])[0-9a-f]{8}(-|__)(?=[^/\\]+$)")
_HEAD = 1 << 16

T = TypeVar("T")


class NoLabels(FileError):
    """DATA holds no labels, as against labels that cannot be read."""


class UnmatchedFlag(FileError):
    """`--images`, `--labels` or `--column` names nothing in this DATA. It may be meant for another."""

    def __init__(self, file: object, cause: str, flag: str) -> None:
        super().__init__(file, cause)
        self.flag = flag


def is_image(path: str) -> bool:
    return suffix_of(path) in IMAGE_SUFFIXES


def stem_key(written: str) -> str:
    """What an image's name, as any file may write it, has in common with the image's own."""
    name = written[max(written.rfind("/"), written.rfind("\\")) + 1 :].strip()
    stem = text_name(stem_of(name) if is_image(name) else name).lower()
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem  # spreadsheets drop leading zeros


def without_upload_prefix(written: str) -> str:
    """Label Studio puts eight random digits before the name of each image that it stores."""
    return _UPLOAD_PREFIX.sub("", written)


def _alternatives(pattern: str) -> list[str]:
    """`{train,val}.csv` is two patterns."""
    if not (found := re.search(r"\{([^{}]*,[^{}]*)\}", pattern)):
        return [pattern]
    ends = _alternatives(pattern[found.end() :])
    return [pattern[: found.start()] + choice + end for choice in found[1].split(",") for end in ends]


class Survey:
    """DATA and what the user said about it. A file given as DATA stands for `--labels`."""

    def __init__(
        self,
        given: Path,
        wanted: LabelKind | None = None,
        images: str | Path | None = None,
        labels: str | Path | None = None,
        column: str | None = None,
        group: str | None = None,
    ) -> None:
        if not given.exists():
            raise FileError(given, "no such file or folder")
        root = given.parent if given.is_file() else given
        if given.is_file() and root.resolve().name.lower() == "annotations":
            root = root.parent if root.name.lower() == "annotations" else root / ".."
        self.root, self.wanted, self.column, self.group = str(root), wanted, column, group
        self.tree = Tree(self.root)
        self._remembered: dict[Callable[..., Any], Any] = {}
        self.folder_split = cache(self._folder_split)
        self.given_images = self._matches("--images", images) if images else []
        self.given_labels = self._matches("--labels", labels) if labels else []
        self.given_file = self.tree.path(self.root, os.path.relpath(given, root)) if given.is_file() else None
        if self.given_file is None:
            self.tree.under(self.root)
        elif not labels:
            self.given_labels = self._labels_of(self.given_file)

    def _labels_of(self, given: str) -> list[str]:
        """A file that is given as DATA is the labels, unless it is a video."""
        if suffix_of(given) not in VIDEO_SUFFIXES:
            return [given]
        stem = stem_of(given).lower()
        videos = [
            file for file in self.tree.listing(self.root) if suffix_of(file) in VIDEO_SUFFIXES and not is_result(file)
        ]
        found = self.tree.child(self.root, f"{stem}.txt", f"{stem}_gt.txt", *(["gt.txt"] if len(videos) == 1 else []))
        if found is None:
            cause = "is a video with no labels beside it; give --labels with its file of MOT rows"
            raise NoLabels(given, f"{cause}, or run `transom label {quoted(given)} --out LABELS` to label frames")
        return [found]

    def _matches(self, flag: str, value: str | Path) -> list[str]:
        if Path(literal := self.tree.path(self.root, str(value))).exists():
            return [literal]
        patterns = _alternatives(disk_name(str(value)))
        found = {match for pattern in patterns for match in glob.glob(pattern, root_dir=self.root, recursive=True)}  # noqa: PTH207
        paths = sorted((self.tree.path(self.root, match) for match in found), key=lambda path: path.split(os.sep))  # noqa: PTH206
        if paths := [path for path in paths if path in self.tree.listing(folder_of(path)) and "__MACOSX" not in path]:
            return paths
        if Path(value).is_file():  # as a shell completes it
            return [self.tree.path(self.root, str(Path(value).absolute()))]
        raise UnmatchedFlag(
            self.root, f"holds nothing that matches {flag} {value}; give its path from this folder", flag
        )

    def _files_of(self, paths: list[str]) -> list[str]:
        found = ([path] if self.tree.is_file(path) else self.tree.under(path) for path in paths)
        return list(dict.fromkeys(file for files in found for file in files))

    @cached_property
    def images(self) -> list[str]:
        """Those that may be read as images. Some may prove to be masks."""
        return list(filter(is_image, self._files_of(self.given_images or [self.root, *self.given_labels])))

    @cached_property
    def stems(self) -> dict[str, list[str]]:
        """The images by `stem_key`."""
        found = defaultdict(list)
        for file in self.images:
            found[stem_key(file)].append(file)
        return dict(found)

    @cached_property
    def labels(self) -> list[str]:
        """The files that may be read as labels."""
        return self._files_of(self.given_labels or [self.root])

    @cached_property
    def _labels_by_suffix(self) -> dict[str, list[str]]:
        return grouped(self.labels, suffix_of)

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [file for suffix in suffixes for file in self._labels_by_suffix.get(suffix, ())]

    def named(self, text: str) -> list[str]:
        """The images that a name in a label file could mean."""
        name = disk_name(text)
        return self.stems.get(stem_key(name)) or self.stems.get(stem_key(without_upload_prefix(name)), [])

    def is_sidecar(self, file: str) -> bool:
        """Whether it is named after an image, as `a.txt` and `a.jpg.txt` are."""
        return stem_key(stem_of(file)) in self.stems

    def sniff(self, suffix: str, pattern: str) -> list[str]:
        """The label files whose start matches. Once one sidecar does, its folder's others count unopened."""
        found, search = [], re.compile(pattern).search
        for files in grouped(self.with_suffix(suffix), folder_of).values():
            proven = False
            for file in files:
                if proven and self.is_sidecar(file):
                    found.append(file)
                elif search(head(file)):
                    found.append(file)
                    proven = proven or (len(files) > 1 and self.is_sidecar(file))
        return found

    @cached_property
    def _wrappers(self) -> list[str]:
        """The folders that lie around every image."""
        folders = {folder_of(file) for file in self.tree.seen() if is_image(file)}
        return list(os.path.commonprefix([self.tree.folders_to(folder) for folder in folders]))  # noqa: RUF071

    def _folder_split(self, folder: str) -> str | None:
        """A folder around all the images, such as `my_test_data`, yields to those inside, and must be plainly named."""
        folders = self.tree.folders_to(folder)
        if not split_of_folders(folders):
            return None
        shared = len(os.path.commonprefix([folders, self._wrappers]))  # noqa: RUF071
        return split_of_folders(folders[shared:]) or next(filter(None, map(split_name, folders[:shared][::-1])), None)

    def split_of(self, file: str) -> str | None:
        """The split that the folders of an image, or of its own label file, name."""
        return self.folder_split(folder_of(file))

    def split_named(self, file: str) -> str | None:
        """The split of a file that labels many images."""
        stem = stem_of(file)
        return "train" if stem.lower() == "trainval" else split_within(stem) or self.split_of(file)

    def once(self, find: Callable[["Survey"], T]) -> T:
        """The result of `find`, which several readers may share."""
        if find not in self._remembered:
            self._remembered[find] = find(self)
        return self._remembered[find]


def grouped(files: Iterable[str], key: Callable[[str], T]) -> dict[T, list[str]]:
    found = defaultdict(list)
    for file in files:
        found[key(file)].append(file)
    return dict(found)


def head(file: str, size: int = _HEAD) -> str:
    """A file's start, only to tell its kind. In any encoding it shows its ASCII, so its reader can name that fault."""
    try:
        with open(file, "rb") as opened:  # noqa: PTH123
            start = opened.read(size)
    except OSError as error:
        raise FileError(file, str(error.strerror).lower()) from None
    return start.decode("utf-8-sig", "ignore").replace("\0", "")
