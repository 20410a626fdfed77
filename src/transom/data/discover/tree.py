"""The one listing of a data set's folder. Readers ask it, and never walk the disk themselves."""

import os
from functools import cache
from pathlib import Path

from transom.data.labels.seals import YOLO_LISTS
from transom.data.listing import MAX_DEPTH, disk_name, entries, folder_of, name_of
from transom.errors import FileError
from transom.files import path_from
from transom.record import holds_report, is_result

# Runs, models and environments that lie inside a data set, each known by the names in its folder.
_NOT_DATA = (
    {"run.json", "recipe.yaml"},
    {"config.json", "model.safetensors"},
    {"args.yaml", "weights"},
    {"pyvenv.cfg"},
)
_FOR_ULTRALYTICS = tuple(os.sep + name for name in YOLO_LISTS)


def _is_not_data(folder: str, listing: dict[str, bool]) -> bool:
    inside = folder + os.sep
    if any(all(inside + name in listing for name in names) for names in _NOT_DATA):
        return True
    return holds_report(folder)


class Tree:
    """The files in and around `root`. No folder is listed twice."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._listings: dict[str, dict[str, bool]] = {}
        self._under: dict[str, list[str]] = {}
        self._real = cache(os.path.realpath)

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
        return path[len(self.root) + 1 :].replace(os.sep, "/") if self.holds(path) else path_from(self.root, path)

    def folders_to(self, folder: str) -> list[str]:
        return [] if folder == self.root else self.relative(folder).split("/")
