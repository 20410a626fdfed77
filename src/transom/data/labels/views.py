"""Turning labels to a task. `_VIEWS` is all that the loading of data knows about tasks."""

from collections import Counter
from collections.abc import Callable

from transom.data.dataset import DataSet, Problem
from transom.data.labels.masks import objects_as_masks
from transom.errors import FileError


def _bare_and_all(data: DataSet) -> tuple[int, int]:
    """How many targets have no outline, and how many there are."""
    counts = Counter(each.outline is None for sample in data.samples() for each in sample.objects if not each.crowd)
    return counts[True], counts.total()


def _need_outlines(data: DataSet) -> None:
    bare, total = _bare_and_all(data)
    if total and bare == total:
        cause = f"has boxes but no masks, so it cannot serve the task {data.task}; use --task detect"
        raise FileError(data.root, cause)
    if bare:
        data.problems.append(Problem(str(data.root), f"{bare} objects have no mask; each is scored as a filled box"))


def _outlines_as_masks(data: DataSet) -> None:
    _need_outlines(data)
    objects_as_masks(data)


def _as_tags(data: DataSet) -> None:
    """An image's tags are its class, or its objects' classes."""
    for sample in data.samples():
        sample.tags = tuple(sorted({sample.label, *(each.label for each in sample.objects)} - {-1}))
        sample.label, sample.objects = -1, []


# (what a reader gave, the task) -> what turns the one into the other
_VIEWS: dict[tuple[str, str], Callable[[DataSet], None]] = {
    ("classify", "tag"): _as_tags,
    ("detect", "tag"): _as_tags,
    ("detect", "instances"): _need_outlines,
    ("detect", "segment"): _outlines_as_masks,
}


def can_serve(given: str, task: str) -> bool:
    return given == task or (given, task) in _VIEWS


def fit_to_task(data: DataSet, task: str | None) -> None:
    """Make `data` fit `task`. With none, objects that mostly have masks give "instances"."""
    given = data.task
    if task is None:
        bare, total = _bare_and_all(data)
        task = "instances" if bare < total / 2 else given
    if not can_serve(given, task):
        raise FileError(data.root, f"holds {data.format} data, which is for {given}, not for {task}")
    data.task = task
    if given != task:
        _VIEWS[given, task](data)
