"""What a user asks `train` for, and the data that it means."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transom.data.dataset import DataSet
from transom.data.loading import announce_problems, load_for_training
from transom.engine.training.start import Start
from transom.models.spec import ModelSpec
from transom.registry import labels_for, task_for


@dataclass(frozen=True)
class Request:
    data: Path
    start: Start
    task: str | None
    data_flags: dict[str, str]
    bands: list[int] | None
    values: dict[str, Any]  # the recipe keys that the user chose
    asked_at: float  # by `time.monotonic`

    @property
    def data_names(self) -> list[str]:
        """What to call the data where no local path may show."""
        return [self.data.absolute().name]

    def record(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "model": self.start.lasting_name,
            "from_scratch": self.start.from_scratch,
            "data_flags": self.data_flags,
            "bands": self.bands,
            "values": self.values,
        }


def read_request(request: Request, before: dict[str, Any], spec: ModelSpec | None) -> tuple[Request, DataSet]:
    """The data, and the request with its task. A resumed run has a recorded request `before`, and maybe a `spec`."""
    flags = before.get("data_flags", {}) | request.data_flags
    bands = request.bands or before.get("bands") or list(request.start.spec.preprocessing.bands or ()) or None
    seed, held_out = int(request.values.get("seed", 0)), (spec or request.start.spec).held_out
    data = load_for_training(request.data, labels_for(request.task), seed, **flags, bands=bands, held_out=held_out)
    announce_problems(data)
    return replace(request, task=request.task or task_for(data.kind), data_flags=flags, bands=bands), data


def remembered(request: Request, data: DataSet) -> dict[str, Any]:
    """The fields of a new model's spec that say what it has seen, and how that was read."""
    return {"data_flags": request.data_flags, "held_out": data.held_out}
