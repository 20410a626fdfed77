"""Saying what a reading used, and what it left."""

import os
from collections.abc import Collection

from transom.data.dataset import DataSet, Problem
from transom.data.discover.claims import pattern_of
from transom.data.discover.names import some
from transom.data.discover.survey import Survey, grouped, is_image
from transom.data.labels.class_lists import is_class_list
from transom.data.listing import folder_of, suffix_of
from transom.data.tables.table import find_tables

_TABLES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".xls", ".ods", ".mat")


def _where(survey: Survey, files: Collection[str]) -> str:
    if len(files) <= 4:
        return some(map(survey.tree.relative, files))
    return some(
        pattern_of(survey, found) for found in grouped(files, lambda f: suffix_of(f) * survey.tree.is_file(f)).values()
    )


def _unused(survey: Survey, used: set[str], suspects: set[str]) -> list[str]:
    """Each as the outermost folder in which nothing was read, or else as the file itself."""
    left = [file for file in survey.tree.seen() if file not in used]
    lists = survey.once(find_tables) if left else {}
    left = [file for file in left if is_image(file) or file in suspects or file in lists or suffix_of(file) in _TABLES]
    busy = {survey.root}
    for folder in set(map(folder_of, used)) if left else ():
        while survey.tree.holds(folder) and folder not in busy:
            busy.add(folder)
            folder = folder_of(folder)

    def outermost(path: str) -> str:
        while survey.tree.holds(path) and folder_of(path) not in busy:
            path = folder_of(path)
        return path

    return list(dict.fromkeys(map(outermost, left)))


def record_reading(survey: Survey, data: DataSet, label_files: list[str], claimed: set[str]) -> None:
    """Fill in what was read and what was not, and say which images lie outside DATA."""
    images = [sample.file for sample in data.samples() if sample.span is None]
    masks = [sample.mask for sample in data.samples() if sample.mask]
    unread = set(data.unread)
    labels = [file for file in label_files if file not in unread and not (masks and is_image(file))] + masks
    data.unused = _unused(survey, {*images, *labels, *data.also_read}, claimed)
    videos = [sample.group for sample in data.samples() if sample.span and sample.frame is not None and sample.group]
    data.read = {
        "images": _where(survey, list(dict.fromkeys([*map(folder_of, images), *videos])) or labels),
        "labels": _where(survey, labels) if labels else "the names of the images' folders",
    }
    kinds = {(folder_of(file), suffix_of(file)) for file in labels if not is_image(file)}
    others = (file for file in survey.labels if (folder_of(file), suffix_of(file)) in kinds and file not in claimed)
    if len(labels) > 2 and (
        damaged := [file for file in others if survey.is_sidecar(file) and not is_class_list(file)]
    ):
        cause = f"lies among {data.format} files but is empty or of another kind, as {len(damaged)} files are; not used"
        data.problems.append(Problem(damaged[0], cause))
    if bare := [s for s in data.samples() if "YOLO" in data.format and not (s.label_file or s.labels())]:
        cause = f"has no label file, as {len(bare)} images have none; they are taken to show no objects"
        data.problems.append(Problem(bare[0].name, cause))
    if outside := [file for file in images if not survey.tree.holds(file) and survey.tree.is_file(file)]:
        where = os.path.commonpath(list({folder_of(file) for file in outside}))
        data.problems.append(Problem(survey.root, f"{len(outside)} of its images lie outside this folder, in {where}"))
