"""The tasks by name."""

from transom.errors import check_choice
from transom.tasks.base import Task
from transom.tasks.classify.task import Classify
from transom.tasks.detect.task import Detect, Instances
from transom.tasks.segment.task import Segment
from transom.tasks.tag.task import Tag

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Tag, Segment, Detect, Instances)}


def task_named(name: str) -> type[Task]:
    check_choice("task", name, TASKS)
    return TASKS[name]
