"""`[SPLIT/]CLASS/image`."""

from pathlib import Path

from transom.data.dataset import DataSet, Problem, Sample, from_labels
from transom.data.images import SUFFIXES
from transom.data.listing import split_folders, subfolders, text_name, walk

_UNREADABLE = {".heic", ".heif", ".dng", ".cr2", ".nef", ".arw", ".dcm"}  # listed, so that they are named as skipped


def _classes(folder: Path) -> list[tuple[Sample, str]]:
    names = {path: text_name(path.name) for path in subfolders(folder)}
    return [(Sample(file), name) for path, name in names.items() for file in walk(path, SUFFIXES | _UNREADABLE)]


def read(root: Path) -> DataSet | None:
    if not root.is_dir():
        return None
    folders = split_folders(root)
    rows: dict[str | None, list[tuple[Sample, str]]] = {split: _classes(path) for split, path in folders.items()}
    unused = [path for path in subfolders(root) if path not in folders.values()]
    if not any(rows.values()):
        # One such name among other classes is a class, as "train" is among vehicles. More are unlabelled splits.
        if len(folders) > 1 or (folders and not any(any(walk(path)) for path in unused)):
            return None
        rows, folders, unused = {None: _classes(root)}, {}, []
    if not any(rows.values()):
        return None
    data = from_labels(
        root, "class folders", {split: found for split, found in rows.items() if found or split != "test"}
    )
    for folder in (root, *folders.values()):
        if loose := sum(1 for _ in walk(folder, depth=0)):
            data.problems.append(Problem(str(folder), f"{loose} images lie outside any class folder; not used"))
    data.problems += [Problem(str(path), "is not named as a split; not used") for path in unused if any(walk(path))]
    return data
