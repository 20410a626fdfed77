"""Files that look like labels, whether or not any reader knows their format."""

import re
from functools import cache

from transom.data.discover.foreign import CONVERT, STUDIO_BRUSH
from transom.data.discover.names import is_prose
from transom.data.discover.pairing import find_masks
from transom.data.discover.survey import Survey, grouped, head, is_image, stem_key
from transom.data.labels.class_lists import is_class_list
from transom.data.listing import name_of, stem_of, suffix_of
from transom.data.tables.rows import WORKBOOKS
from transom.data.tables.table import find_tables

_SIDECARS = frozenset(".txt .xml .json .geojson .csv .yaml .mat .npy .npz .pts .pkl .h5".split()) | {""}  # noqa: SIM905
_TEXTS = (".json", ".jsonl", ".ndjson", ".geojson", ".xml", ".txt", ".csv", ".tsv", ".odgt", ".manifest", ".labels")
BINARIES = (".mat", ".npy", ".npz", ".pkl", ".h5", ".parquet", ".tfrecord", ".db", ".sqlite")
_LABEL_NAMES = "anno|ground.?truth|(?<![a-z])gt(?![a-z])"


def _without_a_word(stem: str) -> set[str]:
    return {stem_key(form) for form in (stem.rpartition("_")[0], stem.partition("_")[2]) if form}


def _sidecars(survey: Survey, claimed: set[str]) -> list[str]:
    """Files named after images, but for a word before or after either name, where there are too many for chance."""
    shortened = cache(lambda: {form for stem in survey.stems for form in _without_a_word(stem)})

    def is_named_so(file: str) -> bool:
        stem = stem_of(file)
        if survey.is_sidecar(file) or not survey.stems.keys().isdisjoint(_without_a_word(stem)):
            return True
        return any(map(str.isdigit, stem)) and stem_key(stem) in shortened()  # not `cat.txt` for `cat_1.jpg`

    files = survey.with_suffix(*sorted(_SIDECARS))
    files = [file for file in files if file not in claimed and not is_class_list(file) and is_named_so(file)]
    enough = max(2, min(50, len(survey.stems) / 5))
    return [file for found in grouped(files, suffix_of).values() if len(found) >= enough for file in found]


def _are_results(file: str) -> bool:
    """COCO's list of a model's detections."""
    return bool(re.match(r'\s*\[\s*\{[^{}]*"category_id"[\s\S]*?"score"', head(file)))


def _list_stems(survey: Survey) -> set[str]:
    return {file.rpartition(".")[0] for file, table in survey.once(find_tables).items() if table.is_list}


def is_aside(survey: Survey, file: str) -> bool:
    """Whether it is known to hold no person's labels: prose, lists of splits, or a model's answers."""
    if is_prose(stem_of(file)) or stem_of(file) == "label-studio" or "imagesets" in survey.tree.relative(file).lower():
        return True
    # A list's twin in another format, like `train.json` beside `train.txt`, says no more than the list.
    is_twin = file.rpartition(".")[0] in survey.once(_list_stems) and file not in survey.once(find_tables)
    return is_twin or (suffix_of(file) == ".json" and _are_results(file))


def names_the_images(survey: Survey, file: str) -> bool:
    text = head(file)
    names = re.findall(r"""[^\s"'<>,;:=|\[\]{}]+""", text) + re.findall('"([^"\n]+)"', text)
    # A bare number or a short word may be anything.
    found = {
        files[0]
        for name in names
        if (is_image(name) or (len(name) > 2 and not name.isdecimal())) and (files := survey.named(name))
    }
    return len(found) >= max(2, min(10, len(survey.stems) / 2))


def is_mostly_numbers(file: str) -> bool:
    text = head(file)
    return sum(map(str.isdigit, text)) > max(20, len(text) / 5)


def find_suspects(survey: Survey, claimed: set[str]) -> dict[str, str]:
    """Those outside `claimed`, each with what makes it look like labels and how to mend that."""
    unpaired = survey.once(find_masks).unpaired
    found = dict.fromkeys(unpaired, "looks like a mask, but no image has a matching name; give --images and --labels")
    found |= {file: "is a mask" for file in survey.with_suffix(".png") if STUDIO_BRUSH.fullmatch(name_of(file))}
    if all(file in claimed or is_image(file) for file in survey.labels):
        return {file: cause for file, cause in found.items() if file not in claimed}
    cause = f"is named after an image, but is in no format that transom reads; {CONVERT}"
    found |= dict.fromkeys(_sidecars(survey, claimed), cause)
    known = claimed | found.keys() | survey.once(find_tables).keys()
    for file in survey.with_suffix(*_TEXTS):
        if file in known or is_class_list(file) or is_aside(survey, file):
            continue
        if names_the_images(survey, file):
            found[file] = f"names the images, but is in no format that transom reads; {CONVERT}"
        elif re.search(_LABEL_NAMES + r"|labels?\.csv", name_of(file).lower()) and is_mostly_numbers(file):
            found[file] = f"is named like labels, but no column of it names the images; {CONVERT}"
    for file in survey.with_suffix(*WORKBOOKS, *BINARIES):
        if file not in known and re.search(_LABEL_NAMES + "|label|target", name_of(file).lower()):
            mend = "save it as CSV in UTF-8" if suffix_of(file) in WORKBOOKS else CONVERT
            found[file] = f"is named like labels, but is in no format that transom reads; {mend}"
    return {file: cause for file, cause in found.items() if file not in claimed}
