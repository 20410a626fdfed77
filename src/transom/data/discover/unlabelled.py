"""Saying what a folder holds, when it holds no labels that transom can read."""

import re
from collections import Counter

from transom.data.discover.leftovers import ARCHIVES, find_leftover
from transom.data.discover.names import is_structural, some
from transom.data.discover.survey import NoLabels, Survey, is_image
from transom.data.listing import folder_of, stem_of, suffix_of
from transom.data.tables.table import find_tables
from transom.errors import quoted
from transom.registry import task_for

_VOLUMES = {".nii.gz": "NIfTI", ".nrrd": "NRRD", ".mha": "MetaImage", ".mhd": "MetaImage"}
_CAMERA_WORDS = {"dsc", "dscn", "dscf", "pxl", "dji", "gopr", "photo", "pic", "screenshot", "whatsapp", "frame", "scan"}


def ways_on(folder: object) -> str:
    """For photos that have no labels, or only one class."""
    label = f"To label the photos in a browser, run `transom label {quoted(str(folder))} --out LABELS`"
    return f"{label}. If they all show good parts, --task {task_for('anomalies')} learns from them as they are"


def _classes_in_names(images: list[str]) -> list[str]:
    """The few words that all the names start with, as in `cat.0.jpg` and `dog.0.jpg`."""
    starts = (re.fullmatch(r"([^\W\d_][^\d]+?)[\W_]*\d+\)?", stem_of(image)) for image in images)
    counts = Counter(found[1] if found else "" for found in starts)
    words = sorted(word for word in counts if word and not is_structural(word) and word.lower() not in _CAMERA_WORDS)
    covered = sum(counts[word] for word in words)
    return words if 2 <= len(words) <= covered / 3 and covered >= 0.6 * len(images) else []


def _no_images(survey: Survey, others: str) -> NoLabels:
    for ending, format in _VOLUMES.items():
        if volumes := [file for file in survey.labels if file.lower().endswith(ending)]:
            cause = f"holds {len(volumes)} {format} volumes, which transom does not read"
            return NoLabels(survey.root, f"{cause}; save their slices as PNG or TIFF images")
    mend = "unpack the archive" if survey.with_suffix(*ARCHIVES) else "give --images, or another folder"
    return NoLabels(survey.root, f"holds no images{f', only {others}' if others else ''}; {mend}")


def nothing_found(survey: Survey, doubts: list[str]) -> NoLabels:
    """`doubts` are the reasons not to take the folders for classes."""
    kinds = Counter(suffix_of(file) or "other" for file in survey.labels if not is_image(file))
    others = some(f"{count} {suffix} files" for suffix, count in kinds.most_common())
    if not survey.images:
        return _no_images(survey, others)
    folders = some(dict.fromkeys(survey.tree.relative(folder_of(file)) + "/" for file in survey.images))
    seen = [f"It has {len(survey.images)} images in {folders}" + (f", and {others} that label none" if others else "")]
    if table := next((table for table in survey.once(find_tables).values() if len(table.header) > 1), None):
        columns = some(table.header, 12) + ("" if table.header_line else ", for want of a header")
        seen.append(
            f"No column of {survey.tree.relative(table.file)} ({columns}) looks like classes, but --column picks one"
        )
    elif leftover := find_leftover(survey, ()):
        seen.append(f"{survey.tree.relative(leftover.file)} {leftover.cause}")
    if words := _classes_in_names(survey.images):
        seen.append(f"The class may be in the file names ({some(words)}); if so, move each class into its own folder")
    mend = "If labels lie elsewhere, name them with --labels; docs/data.md shows the layouts"
    return NoLabels(survey.root, ". ".join(["holds no labelled images", *seen, *doubts, mend, ways_on(survey.root)]))
