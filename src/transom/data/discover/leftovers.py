"""Files that nothing explains. Any of them may hold the labels, so beside them a folder's name proves nothing."""

import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from transom.data.dataset import Problem, same_name
from transom.data.discover.foreign import CONVERT, foreign_format
from transom.data.discover.names import is_prose, mask_words, some
from transom.data.discover.survey import Survey, grouped, head, is_image
from transom.data.discover.suspects import BINARIES, is_aside, is_mostly_numbers, names_the_images
from transom.data.labels.class_lists import NAME_LISTS, is_class_list
from transom.data.listing import folder_of, is_data, name_of, stem_of, suffix_of
from transom.data.media.video import VIDEO_SUFFIXES
from transom.data.tables.cells import are_measurements
from transom.data.tables.rows import WORKBOOKS
from transom.data.tables.table import Table, find_tables

ARCHIVES = frozenset((".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"))
# Documents, programs, settings, weights, and what cameras and photo editors keep beside a photo.
_NEVER_LABELS = frozenset(
    ".md .rst .pdf .html .htm .doc .docx .rtf .pptx .bib .url .lnk .svg .ico .py .pyc .ipynb .sh .bat .ps1 .r .m .c "  # noqa: SIM905
    ".cpp .h .js .css .toml .cfg .ini .lock .log .dvc .md5 .sha256 .cache .pt .pth .ckpt .onnx .safetensors .keras "
    ".tflite .xmp .aae .thm".split()
)
_OF_TRAINING = re.compile(
    r"history|submission|checksum|md5|sha256|requirements|(model|weights|checkpoint).*\.(h5|pkl|npz|zip|tar|gz)$"
)
_MANY = 10
_OPENED_OF_A_KIND = 40


def _members(archive: str) -> list[str] | None:
    """The names of its files that could be data. Only a ZIP file lists them cheaply."""
    with suppress(zipfile.BadZipFile, OSError, ValueError), zipfile.ZipFile(archive) as opened:
        names = (path.rpartition("/")[2] for path in opened.namelist())
        return [n for n in names if n and is_data(n) and suffix_of(os.sep + n) not in _NEVER_LABELS and not is_prose(n)]
    return None


def _is_unpacked(survey: Survey, archive: str) -> bool:
    """Where its members are not known, it is if a folder has its name."""
    if (members := _members(archive)) is not None:
        lacking = set(members).difference(map(name_of, survey.tree.seen()))
        # Photos that were deleted or renamed since are no labels, but masks are.
        return all(map(is_image, lacking)) and not (mask_words(name_of(archive)) and lacking)
    name = re.sub(r"(\.tar)?\.\w+$", "", name_of(archive)).lower()
    return any(
        name in map(str.lower, survey.tree.folders_to(folder)) for folder in set(map(folder_of, survey.tree.seen()))
    )


def _has_measurements(table: Table) -> bool:
    """Whether a list of images gives a number for each, other than its place in the list."""
    columns = [(table.header[place], table.cells(place)) for place in table.others]
    counted = [list(map(str, range(start, start + len(table.first_rows)))) for start in (0, 1)]
    return any(cells not in counted and are_measurements(name, cells) for name, cells in columns)


def _rows_about(text: str, folders: set[str]) -> list[list[str]] | None:
    """Each line that names a folder, as its cells. `None` unless the text names most of them, once each."""
    named = Counter(word for word in re.split(r"""[\s"',;:\[\]{}]+""", text) if word in folders)
    if sum(count == 1 for count in named.values()) < 0.8 * len(folders):
        return None
    rows = ([cell.strip('" ') for cell in re.split("[,;\t]", line)] for line in text.splitlines())
    return [row for row in rows if folders.intersection(row)]


def _lists_other_classes(text: str, folders: set[str]) -> bool:
    """Folders that are named with numbers or codes may stand for any names."""
    listed = same_name(text).replace("_", " ")
    named = (re.search(r"\d", name) or same_name(name).replace("_", " ") in listed for name in folders)
    return bool(folders) and not any(named)


def _doubt_of_text(survey: Survey, file: str, folders: set[str]) -> str | None:
    text = head(file)
    if name_of(file).lower() in NAME_LISTS and _lists_other_classes(text, folders):
        return "lists classes that the folders are not named after; add the labels that go with it"
    if is_class_list(file) or re.search("epoch|loss", text[:200].lower()):
        return None
    if names_the_images(survey, file):
        return f"names the images, but is in no format that transom reads; {CONVERT}"
    if (rows := _rows_about(text, folders)) is not None:
        if any(1 < len(set(column)) <= len(rows) / 2 for column in zip(*rows, strict=False)):
            return "seems to give each folder a label; write a CSV with each image's path and its label in its place"
        return None
    if is_mostly_numbers(file) or (len(survey.images) >= _MANY and len(text.splitlines()) == len(survey.images)):
        return foreign_format(file) or f"may hold the labels, but names no image; {CONVERT}"
    return None


def _doubt(survey: Survey, file: str, folders: set[str]) -> str | None:
    suffix, table = suffix_of(file), survey.once(find_tables).get(file)
    if suffix in ARCHIVES:
        return None if _is_unpacked(survey, file) else "is still packed, and may hold the labels; unpack it"
    if table:
        cause = "holds measurements of the images, not classes, and transom learns no numbers"
        return f"{cause}; put them into a few named ranges" if _has_measurements(table) else foreign_format(file)
    if suffix in WORKBOOKS:
        return "may hold the labels, but no sheet of it names the images; add a column of their names"
    if suffix in BINARIES:
        return foreign_format(file) or f"may hold the labels, in a format that transom does not read; {CONVERT}"
    return _doubt_of_text(survey, file, folders)


def surely_labels(survey: Survey, file: str) -> bool:
    """Whether a leftover is in a known format of labels, or is an archive of files that are named after the images."""
    if suffix_of(file) in ARCHIVES:
        return sum(survey.is_sidecar(name) for name in _members(file) or () if not is_image(name)) > 1
    return suffix_of(file) not in BINARIES and foreign_format(file) is not None


def find_leftover(survey: Survey, explained: Collection[str], folders: Collection[str] = ()) -> Problem | None:
    """The first file outside `explained` that may hold labels, or one of many. `folders` are the would-be classes."""
    left, names = [], set(folders)
    # CUB's numbered lists repeat its class folders, and add boxes and parts.
    cub = tuple(folder_of(f) + os.sep for f in survey.with_suffix(".txt") if name_of(f) == "train_test_split.txt")
    for file in survey.labels:
        if is_image(file) or file in explained or suffix_of(file) in _NEVER_LABELS:
            continue
        if cub and (file.startswith(cub) or name_of(file) == "attributes.txt"):
            continue
        if suffix_of(file) in VIDEO_SUFFIXES:
            if stem_of(file) in names:
                return Problem(file, "has a folder of its name, which may hold only its frames; add their labels")
        elif not is_aside(survey, file) and not _OF_TRAINING.search(name_of(file).lower()):
            left.append(file)
    for files in grouped(left, suffix_of).values():
        for file in files[:: len(files) // _OPENED_OF_A_KIND + 1]:
            if cause := _doubt(survey, file, names):
                return Problem(file, cause)
    unknown = [file for file in left if file not in survey.once(find_tables) and suffix_of(file) not in ARCHIVES]
    for files in grouped(unknown, suffix_of).values():
        if len(files) >= max(min(_MANY, len(survey.images) / 2), 3, len(survey.images) / 100):
            others = some(map(survey.tree.relative, files[1:]), 2)
            return Problem(files[0], f"may hold labels, as may {others}, in a format that is not read; {CONVERT}")
    return None
