"""ImageNet as Kaggle ships it, and Tiny ImageNet: training images in synset folders, and a table for the rest."""

import re
from collections.abc import Iterator
from functools import partial

from transom.data.dataset import DataSet, Sample
from transom.data.discover.claims import CLASSES, Claim
from transom.data.discover.survey import Survey, grouped, stem_key
from transom.data.labels.assemble import Entry, assemble
from transom.data.listing import folder_of, name_of, read_lines

_FORMATS = {"LOC_val_solution.csv": "ImageNet from Kaggle", "val_annotations.txt": "Tiny ImageNet"}
_VAL_IMAGE = re.compile(r"\w*val_\d+")
_SYNSET = re.compile(r"\bn\d{8}\b")


def _read(survey: Survey, file: str) -> DataSet:
    rows = ((_VAL_IMAGE.search(line), _SYNSET.search(line)) for line in read_lines(file))
    answers = {stem_key(name[0]): synset[0] for name, synset in rows if name and synset}
    entries = []
    for folder, images in grouped(survey.images, folder_of).items():
        split = survey.folder_split(folder)
        if split == "train" and (synset := _SYNSET.search(survey.tree.relative(folder))):
            entries += [Entry(Sample(image), split, (synset[0],)) for image in images]
        elif split == "val":
            known = [image for image in images if stem_key(image) in answers]
            entries += [Entry(Sample(image, label_file=file), split, (answers[stem_key(image)],)) for image in known]
    return assemble(survey, _FORMATS[name_of(file)], entries, "classes")


def claims(survey: Survey) -> Iterator[Claim]:
    for file in survey.with_suffix(".csv", ".txt"):
        if name_of(file) in _FORMATS and _SYNSET.search("".join(read_lines(file)[:30])):
            boxes = survey.with_suffix(".csv", ".txt", ".xml")
            yield Claim(_FORMATS[name_of(file)], CLASSES, [file], partial(_read, survey, file), boxes)
