"""The folder of a run or a graft. The checkpoint is the truth; the models in it are written again from that."""

import gzip
import json
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from transom.engine.runs.upgrade import FORMAT_VERSION, upgraded, upgraded_checkpoint
from transom.errors import FileError
from transom.files import atomic_file, read_json, write_atomically, write_json

CHECKPOINT, INPUTS = "checkpoint.pt", "inputs.json.gz"
RECIPE, METRICS, REPORT = "recipe.yaml", "metrics.jsonl", "report.html"
BEST, LAST, GRAFT = "model", "last", "graft"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    kind: str = "run"  # or "graft"

    @property
    def record(self) -> Path:
        return self.path / f"{self.kind}.json"

    def read_record(self) -> dict[str, Any]:
        """The `request`, what it was resolved to and, once finished, the `result`. Empty where there is no run."""
        if not self.record.is_file():
            return {}
        record = read_json(self.record)
        if not (isinstance(record, dict) and "request" in record):
            raise FileError(self.record, f"is not the record of a transom {self.kind}; choose another folder")
        if (version := record.pop("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
            raise FileError(self.record, f"format version {version}; this transom reads up to {FORMAT_VERSION}")
        return upgraded(record, version, self.path / LAST)

    def write_record(self, record: Mapping[str, Any]) -> None:
        write_json(self.record, {"format_version": FORMAT_VERSION, **record})

    def read_inputs(self) -> dict[str, list[str]] | None:
        """Each input's fingerprint by name, unless the list has been lost."""
        try:
            return json.loads(gzip.decompress((self.path / INPUTS).read_bytes()))
        except (OSError, EOFError):
            return None

    def write_inputs(self, files: Mapping[str, Any]) -> None:
        write_atomically(self.path / INPUTS, gzip.compress(json.dumps(files).encode(), compresslevel=1, mtime=0))

    def read_checkpoint(self) -> dict[str, Any] | None:
        path = self.path / CHECKPOINT
        try:
            return (
                upgraded_checkpoint(torch.load(path, map_location="cpu", weights_only=True)) if path.exists() else None
            )
        except (RuntimeError, pickle.UnpicklingError, EOFError, OSError):
            raise FileError(path, "is damaged; restore it from a copy, or choose another --out") from None

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        try:
            with atomic_file(self.path / CHECKPOINT) as file:
                torch.save(state, file)
        except (OSError, RuntimeError) as error:  # torch wraps a failed write in a RuntimeError
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            mend = "The last one is whole: free some space and run again"
            raise FileError(self.path / CHECKPOINT, f"cannot be written ({cause}). {mend}") from None

    def holds_another(self, detail: str) -> FileError:
        mend = "Repeat its command on the same files to resume it, or choose another --out"
        return FileError(self.path, f"holds another {self.kind}, with {detail}. {mend}")


def model_folder(path: Path) -> Path:
    """The model that a model folder or a run folder stands for."""
    if not RunFolder(path).read_record():
        return path
    # Until the first score after step 0, the best model is only the untrained one.
    order = (BEST, LAST) if (path / METRICS).exists() else (LAST, BEST)
    found = next((path / name for name in order if (path / name / "config.json").exists()), None)
    if found is None:
        raise FileError(path, "this run has saved no model yet; repeat its `train` command to go on with it")
    return found
