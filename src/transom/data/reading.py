"""From a path to its labels, before any image is opened."""

from pathlib import Path

from transom.data import findings
from transom.data.dataset import DataSet
from transom.data.discover.account import choose
from transom.data.discover.names import SPLITS
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import merge_spellings
from transom.data.labels.views import turn_into
from transom.registry import LabelKind

Place = str | Path | None


def read_data(path: str | Path, kind: LabelKind | None, images: Place, labels: Place, column: str | None) -> DataSet:
    survey = Survey(Path(path), kind, images, labels, column)
    claim, data, suspects = choose(survey)
    data.splits = {split: data.splits[split] for split in SPLITS if split in data.splits}
    findings.record_reading(survey, claim, data, suspects)
    merge_spellings(data)
    turn_into(data, kind)
    return data
