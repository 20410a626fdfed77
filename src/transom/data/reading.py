"""From paths to their labels, before any image is opened."""

from collections.abc import Sequence
from pathlib import Path

from transom.data.dataset import DataSet
from transom.data.discover.account import choose
from transom.data.discover.names import SPLITS
from transom.data.discover.record import record_reading
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import merge_spellings
from transom.data.labels.combine import combine
from transom.data.labels.origin import mark_guesses
from transom.data.labels.views import turn_into
from transom.data.tables.groups import apply_groups
from transom.errors import InputError
from transom.registry import LabelKind

Place = str | Path | None


def read_as_written(survey: Survey) -> DataSet:
    """One DATA, with each class as its label files spell it, and labels of the kind that they hold."""
    claim, data, suspects = choose(survey)
    data.splits = {split: data.splits[split] for split in SPLITS if split in data.splits}
    apply_groups(survey, data)
    record_reading(survey, claim, data, suspects)
    mark_guesses(data)
    return data


def read_data(
    paths: str | Path | Sequence[str | Path],
    kind: LabelKind | None = None,
    images: Place = None,
    labels: Place = None,
    column: str | None = None,
    group: str | None = None,
) -> DataSet:
    """One data set of all `paths`. Where `group` names a table's column, it gives each `Sample.group`."""
    given = [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))
    if not given:
        raise InputError("no data was given; name a folder or a label file")
    distinct = {path.resolve(): path for path in given}.values()
    data = combine([read_as_written(Survey(path, kind, images, labels, column, group)) for path in distinct], kind)
    merge_spellings(data)
    turn_into(data, kind)
    return data
