"""What a user asks `train` for, and the data that it means."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transom.data.dataset import DataSet
from transom.data.loading import announce_problems, load_for_training
from transom.data.splits.memory import Memory
from transom.engine.training.start import Start
from transom.models.spec import ModelSpec, is_local_path
from transom.registry import labels_for, task_for


@dataclass(frozen=True)
class Request:
    data: list[Path]
    start: Start
    task: str | None
    data_flags: dict[str, str]
    bands: list[int] | None
    values: dict[str, Any]  # the recipe keys that the user chose
    asked_at: float  # by `time.monotonic`

    @property
    def data_names(self) -> list[str]:
        """What to call the data where no local path may show."""
        return [path.absolute().name for path in self.data]

    def record(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "model": self.start.lasting_name,
            "from_scratch": self.start.from_scratch,
            "data_flags": self.data_flags,
            "bands": self.bands,
            "values": self.values,
        }


def _memory_of(start: Start) -> Memory:
    """Random weights have seen nothing, but are still validated on the same images as the model that shaped them."""
    return Memory(**start.spec.seen.model_dump(include={"validation", "held_out"} if start.from_scratch else None))


def _asks_for_shipped_head(request: Request) -> bool:
    values = request.values
    wanted = values.get("head_weights", "coco") == "coco" and values.get("head_kind", "anchor_free") == "anchor_free"
    return wanted and (not request.start.from_scratch or "head_weights" in values)


def read_request(request: Request, before: dict[str, Any], spec: ModelSpec | None) -> tuple[Request, DataSet]:
    """The data, and the request with its task. A resumed run has a recorded request `before`, and maybe a `spec`."""
    flags: dict[str, Any] = before.get("data_flags", {}) | request.data_flags
    bands = request.bands or before.get("bands") or list(request.start.spec.preprocessing.bands or ()) or None
    data = load_for_training(
        request.data,
        labels_for(request.task),
        int(request.values.get("seed", 0)),
        **flags,
        earlier_group=request.start.spec.data_flags.get("group"),
        bands=bands,
        memory=Memory(**spec.seen.model_dump()) if spec else _memory_of(request.start),
        shipped_head=not spec and _asks_for_shipped_head(request),
        resumed=spec is not None,
    )
    announce_problems(data)
    return replace(request, task=request.task or task_for(data.kind), data_flags=flags, bands=bands), data


def remembered(request: Request, data: DataSet) -> dict[str, Any]:
    """The fields of a new model's spec that say what it has seen, and how that was read."""
    flags = {flag: value for flag, value in request.start.spec.data_flags.items() if flag == "group"}
    root = data.root.absolute()
    for flag, value in request.data_flags.items():
        if not is_local_path(flag, value):
            flags[flag] = value
        elif Path(value).is_relative_to(root):
            flags[flag] = Path(value).relative_to(root).as_posix()
    return {"data_flags": flags, "seen": data.seen}
