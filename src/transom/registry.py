"""The tasks by name, and the kind of labels that each learns from. A task is imported only when it is used."""

from typing import Literal, NamedTuple

from transom.errors import check_choice

# One class an image; any number of them; a class for each pixel; objects as boxes; objects with their masks; and
# good images, maybe beside some that are not.
LabelKind = Literal["classes", "tags", "masks", "boxes", "outlines", "anomalies"]


class Listed(NamedTuple):
    labels: LabelKind  # that it learns from
    parts: str  # where its `Parts` are


TASKS = {
    "classify": Listed("classes", "transom.tasks.classify.task:CLASSIFY"),
    "tag": Listed("tags", "transom.tasks.tag.task:TAG"),
    "segment": Listed("masks", "transom.tasks.segment.task:SEGMENT"),
    "detect": Listed("boxes", "transom.tasks.detect.task:DETECT"),
    "instances": Listed("outlines", "transom.tasks.detect.task:INSTANCES"),
    "anomaly": Listed("anomalies", "transom.tasks.anomaly.task:ANOMALY"),
}


def listed(task: str) -> Listed:
    check_choice("task", task, TASKS)
    return TASKS[task]


def labels_for(task: str | None) -> LabelKind | None:
    return listed(task).labels if task else None


def task_for(labels: LabelKind) -> str:
    """The task that labels of this kind get by default."""
    return next(name for name, each in TASKS.items() if each.labels == labels)
