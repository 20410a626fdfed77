"""The groups that a table's column puts images in, whether or not that table holds the labels."""

from transom.data.dataset import DataSet, Problem, same_name
from transom.data.discover.locate import Locator
from transom.data.discover.names import split_name
from transom.data.discover.survey import Survey
from transom.data.listing import suffix_of
from transom.data.tables.cells import whole_number
from transom.data.tables.table import TABLE_SUFFIXES, read_table
from transom.errors import FileError


def _groups(survey: Survey, data: DataSet) -> dict[str, str]:
    """Image -> its group."""
    groups, locator = dict[str, str](), Locator(survey)
    for file in dict.fromkeys([*survey.labels, *survey.tree.seen()]):
        if suffix_of(file) not in TABLE_SUFFIXES or (suffix_of(file) == ".txt" and survey.is_sidecar(file)):
            continue
        table = read_table(survey, file)
        if table is None or table.group is None:
            continue
        data.also_read.append(file)
        for line, cells in table.rows():
            group = same_name(whole_number(cells[table.group]))
            if not (group and cells[table.image]):
                continue
            split = survey.split_named(file) if table.split is None else split_name(cells[table.split])
            image = locator.find(cells[table.image], locator.folders_for(file, split), split)
            if groups.setdefault(image, group) != group:
                cause = f"line {line}: {cells[table.image]} is in two groups, {groups[image]} and {group}; keep one"
                raise FileError(file, cause)
    return groups


def apply_groups(survey: Survey, data: DataSet) -> None:
    """Set `Sample.group` from the column that `--group` names, if a table has it."""
    if not survey.group or not (groups := _groups(survey, data)):
        return
    for sample in data.samples():
        sample.group = groups.get(sample.file, sample.group)
    if alone := [sample for sample in data.samples() if sample.group is None]:
        cause = f"has no {survey.group}, as {len(alone)} images have none; each is taken for a group of its own"
        data.problems.append(Problem(alone[0].name, cause))
