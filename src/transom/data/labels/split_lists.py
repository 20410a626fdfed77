"""Files that list the images of each split: Pascal VOC's `ImageSets`, and others like `train.txt`."""

import os
from collections.abc import Callable
from functools import cache

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.names import some, split_name, split_within, words
from transom.data.discover.survey import Survey, grouped, stem_key
from transom.data.listing import disk_name, folder_of, name_of, read_lines, stem_of, suffix_of, text_name
from transom.data.tables.table import read_table
from transom.errors import FileError

Listed = list[tuple[str, str, str]]  # the list's file, a split, and an image as written


def _image_sets(survey: Survey, texts: list[str], kind: str) -> Listed:
    def belongs(file: str) -> bool:
        folders = [name.lower() for name in survey.tree.folders_to(folder_of(file))]
        return folders[-2:] == ["imagesets", kind] or folders[-1:] == ["imagesets"]

    files = [file for file in texts if _split_of_list(file, split_name) and belongs(file)]
    return [(file, split, line) for file, split in _one_a_split(files, split_name) for line in read_lines(file)]


def _split_of_list(file: str, named: Callable[[str], str | None]) -> str | None:
    return "trainval" if words(stem_of(file)) in (("trainval",), ("train", "val")) else named(stem_of(file))


def _one_a_split(files: list[str], named: Callable[[str], str | None]) -> list[tuple[str, str]]:
    """Of each folder's lists. Several for one split are folds, and none is taken."""
    chosen = []
    for found in grouped(files, folder_of).values():
        splits = grouped(found, lambda file: _split_of_list(file, named))
        if "train" in splits:
            splits.pop("trainval", None)
        if all(len(lists) == 1 for lists in splits.values()):
            chosen += [(lists[0], str(split)) for split, lists in splits.items()]
    return chosen


def _numbered_lists(survey: Survey, texts: list[str]) -> Listed:
    """CUB's `images.txt` numbers the images, and its `train_test_split.txt` marks the training ones with 1."""
    for file in texts:
        if name_of(file) == "train_test_split.txt" and (index := survey.tree.child(folder_of(file), "images.txt")):
            names = dict(line.partition(" ")[::2] for line in read_lines(index))
            marks = [line.partition(" ")[::2] for line in read_lines(file)]
            return [(file, "train" if mark == "1" else "test", names.get(key, key)) for key, mark in marks]
    return []


def _other_lists(survey: Survey, texts: list[str]) -> Listed:
    named = [file for file in texts if _split_of_list(file, split_within) and not survey.is_sidecar(file)]
    tables = {file: table for file in named if (table := read_table(survey, file))}
    chosen = _one_a_split(list(tables), split_within)
    if {split for _, split in chosen} & {"val", "test"}:
        return [(file, split, row[tables[file].image]) for file, split in chosen for _, row in tables[file].rows()]
    for file in texts:  # or one table with a column of splits
        if suffix_of(file) == ".csv" and (table := read_table(survey, file)) and table.split is not None:
            rows = ((split_name(row[table.split]), row[table.image]) for _, row in table.rows())
            return [(file, split, name) for split, name in rows if split]
    return []


def _finder(samples: list[Sample]) -> Callable[[str], list[Sample]]:
    """Finds samples by the longest ending that a written path shares with theirs."""

    def ending(path: str, folders: int) -> tuple[str, ...]:
        return *text_name(path).lower().split("/")[-1 - folders : -1], stem_key(path)

    @cache
    def index(folders: int) -> dict[tuple[str, ...], list[Sample]]:
        found: dict[tuple[str, ...], list[Sample]] = {}
        for sample in samples:
            found.setdefault(ending(sample.file.replace(os.sep, "/"), folders), []).append(sample)
        return found

    def find(written: str) -> list[Sample]:
        path = disk_name(written)
        found = index(0).get(ending(path, 0), [])
        for folders in range(1, path.count("/") + 1):
            if len(found) > 1:
                found = index(folders).get(ending(path, folders), found)
        return found

    return find


def apply_lists(survey: Survey, data: DataSet) -> None:
    """Deal `data`'s samples into splits by its lists, if it has any. With no training list, the rest is for that."""
    texts = [file for file in survey.tree.seen() if suffix_of(file) in (".txt", ".csv")]
    listed = voc = _image_sets(survey, texts, "segmentation" if data.kind == "masks" else "main")
    if not listed and data.splits.keys() == {"train"}:
        listed = _numbered_lists(survey, texts) or _other_lists(survey, texts)
    if not listed:
        return
    samples = list(data.samples())
    find, splits, missing = _finder(samples), dict[str, dict[int, Sample]](), dict[str, list[str]]()
    for file, split, written in listed:
        found = find(written) or find(written.split(" ")[0])
        if len(found) > 1:
            raise FileError(file, f"names an image that could be {found[0].file} or {found[1].file}; write its path")
        if found:
            splits.setdefault(split, {})[id(found[0])] = found[0]
        else:
            missing.setdefault(file, []).append(written)
    for file, names in missing.items():
        cause = f"lists {len(names)} images that are missing or have no labels, such as {names[0][:80]}"
        if voc and data.kind == "masks":
            raise FileError(file, f"{cause}; add their masks, or remove the lines")
        if splits or not survey.named(names[0]):  # or else the list is for another round of labels
            data.problems.append(Problem(file, f"{cause}; not used"))
    if not splits:
        return
    scored = splits.get("val", {}) | splits.get("test", {})
    rest = splits.pop("trainval", {} if "train" in splits else {id(sample): sample for sample in samples})
    splits.setdefault("train", {}).update((key, sample) for key, sample in rest.items() if key not in scored)
    data.splits = {split: list(found.values()) for split, found in splits.items() if found}
    files = list(dict.fromkeys(file for file, _, _ in listed))
    data.split_source, data.also_read = some(map(survey.tree.relative, files)), [*data.also_read, *files]
