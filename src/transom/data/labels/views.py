"""Turning labels of one kind into another."""

from collections import Counter
from collections.abc import Callable, Sequence

from transom.data.dataset import DataSet, Problem
from transom.data.labels import good_and_bad
from transom.data.labels.masks import objects_as_masks
from transom.errors import FileError
from transom.registry import LabelKind, task_for


def _bare_and_all(data: DataSet) -> tuple[int, int]:
    """How many targets have no outline, and how many there are."""
    counts = Counter(each.outline is None for sample in data.samples() for each in sample.objects if not each.crowd)
    return counts[True], counts.total()


def _need_outlines(data: DataSet) -> None:
    bare, total = _bare_and_all(data)
    if total and bare == total:
        cause = f"has boxes but no masks, so it cannot serve the task {task_for(data.kind)}"
        raise FileError(data.root, f"{cause}; use --task {task_for('boxes')}")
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


# (what a reader gave, what is wanted) -> what turns the one into the other
_VIEWS: dict[tuple[LabelKind, LabelKind], Callable[[DataSet], None]] = {
    ("classes", "tags"): _as_tags,
    ("boxes", "tags"): _as_tags,
    ("boxes", "outlines"): _need_outlines,
    ("boxes", "masks"): _outlines_as_masks,
    ("classes", "anomalies"): good_and_bad.from_classes,
    ("tags", "anomalies"): good_and_bad.from_defects,
    ("boxes", "anomalies"): good_and_bad.from_defects,
    ("masks", "anomalies"): good_and_bad.from_defects,
}


def can_serve(given: LabelKind, kind: LabelKind) -> bool:
    return given == kind or (given, kind) in _VIEWS


def wrong_kind(root: object, format: str, given: Sequence[LabelKind], wanted: LabelKind) -> FileError:
    tasks = " or ".join(map(task_for, given))
    return FileError(root, f"holds {format} data, which is for {tasks}, not for {task_for(wanted)}")


def turn_into(data: DataSet, kind: LabelKind | None) -> None:
    """Give `data` labels of `kind`. With none, objects that mostly have masks give "outlines"."""
    given = data.kind
    if kind is None:
        bare, total = _bare_and_all(data)
        kind = "outlines" if given == "boxes" and bare < total / 2 else given
    if not can_serve(given, kind):
        raise wrong_kind(data.root, data.format, [given], kind)
    data.kind = kind
    if given != kind:
        _VIEWS[given, kind](data)
