"""The one listing of a data set's folder. Readers ask it, and never walk the disk themselves."""

import glob
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from transom.data.discover.names import split_name, split_of_folders, split_within
from transom.data.labels.seals import YOLO_LISTS
from transom.data.listing import MAX_DEPTH, disk_name, entries, folder_of, name_of, stem_of, suffix_of, text_name
from transom.data.media.images import SUFFIXES, UNREADABLE
from transom.data.media.video import VIDEO_SUFFIXES
from transom.errors import FileError
from transom.record import holds_report, is_result
from transom.registry import LabelKind

IMAGE_SUFFIXES = SUFFIXES | UNREADABLE.keys()
# Runs, models and environments that lie inside a data set, each known by the names in its folder.
_NOT_DATA = (
    {"run.json", "recipe.yaml"},
    {"config.json", "model.safetensors"},
    {"args.yaml", "weights"},
    {"pyvenv.cfg"},
)
_FOR_ULTRALYTICS = tuple(os.sep + name for name in YOLO_LISTS)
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


def _is_not_data(folder: str, listing: dict[str, bool]) -> bool:
    inside = folder + os.sep
    if any(all(inside + name in listing for name in names) for names in _NOT_DATA):
        return True
    return holds_report(folder)


class Survey:
    """DATA and what the user said about it. A file given as DATA stands for `--labels`. No folder is listed twice."""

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
        self._listings: dict[str, dict[str, bool]] = {}
        self._under: dict[str, list[str]] = {}
        self._remembered: dict[Callable[..., Any], Any] = {}
        self._real = cache(os.path.realpath)
        self.folder_split = cache(self._folder_split)
        self.given_images = self._matches("--images", images) if images else []
        self.given_labels = self._matches("--labels", labels) if labels else []
        self.given_file = self.path(self.root, os.path.relpath(given, root)) if given.is_file() else None
        if self.given_file is None:
            self.under(self.root)
        elif not labels:
            self.given_labels = self._labels_of(self.given_file)

    def _labels_of(self, given: str) -> list[str]:
        """A file that is given as DATA is the labels, unless it is a video."""
        if suffix_of(given) not in VIDEO_SUFFIXES:
            return [given]
        stem = stem_of(given).lower()
        videos = [file for file in self.listing(self.root) if suffix_of(file) in VIDEO_SUFFIXES and not is_result(file)]
        found = self.child(self.root, f"{stem}.txt", f"{stem}_gt.txt", *(["gt.txt"] if len(videos) == 1 else []))
        if found is None:
            cause = "is a video with no labels beside it; give --labels with its file of MOT rows"
            raise NoLabels(given, f"{cause}, or run `transom label {shlex.quote(given)} --out LABELS` to label frames")
        return [found]

    def listing(self, folder: str) -> dict[str, bool]:
        """The paths in `folder`, and whether each is a folder. Empty if there is no such folder."""
        if folder not in self._listings:
            try:
                # A broken link stays, to be named as missing. A pipe would hang whoever read it.
                found = [e for e in entries(folder or os.sep) if e.is_file() or e.is_dir() or not Path(e).exists()]
            except PermissionError:
                raise FileError(folder, "permission denied; allow it to be read, or move it out of the data") from None
            except (OSError, ValueError):
                found = []
            self._listings[folder] = {entry.path: entry.is_dir() for entry in found}
        return self._listings[folder]

    def is_file(self, path: str) -> bool:
        return self.listing(folder_of(path)).get(path) is False

    def is_folder(self, path: str) -> bool:
        return bool(self.listing(path)) or Path(path).is_dir()

    def child(self, folder: str, *names: str) -> str | None:
        """The first of `names`, given in lower case, that is in `folder` in any letter case."""
        present = {name_of(path).lower(): path for path in self.listing(folder)}
        return next((present[name] for name in names if name in present), None)

    def nearest(self, folder: str, *names: str) -> str | None:
        """`child` of `folder`, or of the closest folder above it within DATA."""
        while not (found := self.child(folder, *names)) and self.holds(folder):
            folder = folder_of(folder)
        return found

    def under(self, folder: str, _above: tuple[str, ...] = ()) -> list[str]:
        """Every file below `folder` that could be data, in name order. Links are followed, but never in a circle."""
        if folder not in self._under:
            if (real := self._real(folder)) in _above or len(_above) > MAX_DEPTH:
                return []
            listing, files = self.listing(folder), []
            if _above and _is_not_data(folder, listing):
                return []
            for path, is_folder in listing.items():
                if is_folder:
                    files += self.under(path, (*_above, real))
                elif not (is_result(path, listing.__contains__) or path.endswith(_FOR_ULTRALYTICS)):
                    files.append(path)
            self._under[folder] = files
        return self._under[folder]

    def seen(self) -> list[str]:
        """All of DATA. Where a file was given, its folder may hold anything, so only what had to be listed."""
        if self.root in self._under:
            return self._under[self.root]
        return sorted({file for folder, files in self._under.items() if self.holds(folder) for file in files})

    def path(self, folder: str, written: str) -> str:
        """Where a path in a label file leads from `folder`, spelled as the listing spells it."""
        name = disk_name(written)
        if "./" not in name and "//" not in name and ":" not in name and name[:1] != "/" and name[-1:] not in "./":
            return folder + os.sep + name.replace("/", os.sep)
        full = os.path.normpath(Path(self._real(folder) if ".." in name else Path(folder).absolute(), name))
        for root in (os.path.normpath(Path(self.root).absolute()), self._real(self.root)):
            if full == root or full.startswith(root + os.sep):
                return self.root + full[len(root) :]
        return full

    def holds(self, path: str) -> bool:
        return path.startswith(self.root + os.sep)

    def relative(self, path: str) -> str:
        """From DATA, with forward slashes."""
        inside = path[len(self.root) + 1 :] if self.holds(path) else os.path.relpath(path, self.root)
        return inside.replace(os.sep, "/")

    def folders_to(self, folder: str) -> list[str]:
        return [] if folder == self.root else self.relative(folder).split("/")

    def _matches(self, flag: str, value: str | Path) -> list[str]:
        if Path(literal := self.path(self.root, str(value))).exists():
            return [literal]
        patterns = _alternatives(disk_name(str(value)))
        found = {match for pattern in patterns for match in glob.glob(pattern, root_dir=self.root, recursive=True)}  # noqa: PTH207
        paths = sorted((self.path(self.root, match) for match in found), key=lambda path: path.split(os.sep))  # noqa: PTH206
        if paths := [path for path in paths if path in self.listing(folder_of(path)) and "__MACOSX" not in path]:
            return paths
        if Path(value).is_file():  # as a shell completes it
            return [self.path(self.root, str(Path(value).absolute()))]
        raise UnmatchedFlag(
            self.root, f"holds nothing that matches {flag} {value}; give its path from this folder", flag
        )

    def _files_of(self, paths: list[str]) -> list[str]:
        found = ([path] if self.is_file(path) else self.under(path) for path in paths)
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
        folders = {folder_of(file) for file in self.seen() if is_image(file)}
        return list(os.path.commonprefix([self.folders_to(folder) for folder in folders]))  # noqa: RUF071

    def _folder_split(self, folder: str) -> str | None:
        """A folder around all the images, such as `my_test_data`, yields to those inside, and must be plainly named."""
        folders = self.folders_to(folder)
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
