"""From paths to their labels, before any image is opened."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transom.data.dataset import DataSet
from transom.data.discover.account import choose
from transom.data.discover.names import SPLITS
from transom.data.discover.record import record_reading
from transom.data.discover.survey import Survey, UnmatchedFlag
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
    data, label_files, claimed = choose(survey)
    data.splits = {split: data.splits[split] for split in SPLITS if split in data.splits}
    apply_groups(survey, data)
    mark_guesses(data)
    record_reading(survey, data, label_files, claimed)
    return data


def _read_each(paths: list[Path], kind: LabelKind | None, flags: dict[str, Any], group: str | None) -> list[DataSet]:
    """A flag counts for each DATA in which it names something, and must do so in one."""
    parts, unmatched = list[DataSet](), Counter[str]()
    for path in paths:
        own = dict(flags)
        while True:
            try:
                parts.append(read_as_written(Survey(path, kind, group=group, **own)))
                break
            except UnmatchedFlag as error:
                unmatched[error.flag] += 1
                if unmatched[error.flag] == len(paths):
                    raise
                own[error.flag.removeprefix("--")] = None
    return parts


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
    distinct = list({path.resolve(): path for path in given}.values())
    data = combine(_read_each(distinct, kind, {"images": images, "labels": labels, "column": column}, group), kind)
    merge_spellings(data)
    turn_into(data, kind)
    return data
