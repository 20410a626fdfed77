"""Files that look like labels, whether or not any reader knows their format."""

import re

from transom.data.discover.names import is_prose
from transom.data.discover.pairing import find_masks
from transom.data.discover.survey import Survey, grouped, head, is_image, stem_key
from transom.data.listing import name_of, stem_of, suffix_of
from transom.data.tables.table import find_tables

_SIDECARS = frozenset(".txt .xml .json .geojson .csv .yaml .mat .npy .npz .pts .pkl .h5".split()) | {""}  # noqa: SIM905
_TEXTS = (".json", ".jsonl", ".ndjson", ".geojson", ".xml", ".txt", ".csv", ".tsv", ".odgt")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_BINARIES = (".mat", ".npy", ".npz", ".pkl", ".h5", ".parquet", ".tfrecord", ".db", ".sqlite")
_LABEL_NAMES = "anno|ground.?truth|(?<![a-z])gt(?![a-z])"
_KNOWN_FORMATS = "convert the labels to COCO JSON, YOLO, Pascal VOC XML or a CSV"


def _sidecars(survey: Survey) -> list[str]:
    """Files named after images, maybe with a word before or after, where there are enough to be no accident."""

    def is_named_so(file: str) -> bool:
        stem = stem_of(file)
        forms = stem, stem.rpartition("_")[0], stem.partition("_")[2]
        return any(stem_key(form) in survey.stems for form in forms)

    files = [file for file in survey.with_suffix(*sorted(_SIDECARS)) if is_named_so(file)]
    enough = max(2, min(50, len(survey.stems) / 5))
    return [file for found in grouped(files, suffix_of).values() if len(found) >= enough for file in found]


def _are_results(file: str) -> bool:
    """COCO's list of a model's detections."""
    return bool(re.match(r'\s*\[\s*\{[^{}]*"category_id"[\s\S]*?"score"', head(file)))


def _names_images(survey: Survey, file: str) -> bool:
    text = head(file)
    names = re.findall(r"""[^\s"'<>,;:=|\[\]{}]+""", text) + re.findall('"([^"\n]+)"', text)
    # A bare number or a short word may be anything.
    found = {
        files[0]
        for name in names
        if (is_image(name) or (len(name) > 2 and not name.isdecimal())) and (files := survey.named(name))
    }
    return len(found) >= max(2, min(10, len(survey.stems) / 2))


def _is_mostly_numbers(file: str) -> bool:
    text = head(file)
    return sum(map(str.isdigit, text)) > max(20, len(text) / 5)


def find_suspects(survey: Survey, claimed: set[str]) -> dict[str, str]:
    """Those outside `claimed`, each with what makes it look like labels and how to mend that."""
    unpaired = survey.once(find_masks).unpaired
    found = dict.fromkeys(unpaired, "looks like a mask, but no image has a matching name; give --images and --labels")
    if all(file in claimed or is_image(file) for file in survey.labels):
        return {file: cause for file, cause in found.items() if file not in claimed}
    cause = f"is named after an image, but is in no format that transom reads; {_KNOWN_FORMATS}"
    found |= dict.fromkeys(_sidecars(survey), cause)
    known = claimed | found.keys() | survey.once(find_tables).keys()
    # A list's twin in another format, like `train.json` beside `train.txt`, says no more than the list.
    twins = {file.rpartition(".")[0] for file, table in survey.once(find_tables).items() if table.is_list}
    for file in survey.with_suffix(*_TEXTS):
        aside = is_prose(stem_of(file)) or stem_of(file) == "label-studio" or "imagesets" in file.lower()  # pre-labels
        if file in known or aside or file.rpartition(".")[0] in twins or _are_results(file):
            continue
        if _names_images(survey, file):
            found[file] = f"names the images, but is in no format that transom reads; {_KNOWN_FORMATS}"
        elif re.search(_LABEL_NAMES + r"|labels?\.csv", name_of(file).lower()) and _is_mostly_numbers(file):
            found[file] = f"is named like labels, but no column of it names the images; {_KNOWN_FORMATS}"
    for file in survey.with_suffix(*_SPREADSHEETS, *_BINARIES):
        if re.search(_LABEL_NAMES + "|label|target", name_of(file).lower()):
            mend = "save it as CSV in UTF-8" if suffix_of(file) in _SPREADSHEETS else _KNOWN_FORMATS
            found[file] = f"is named like labels, but is in no format that transom reads; {mend}"
    return {file: cause for file, cause in found.items() if file not in claimed}
