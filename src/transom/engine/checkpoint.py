"""What resuming needs, in one file that is replaced whole."""

import pickle
from pathlib import Path
from typing import Any

import torch

from transom.errors import FileError
from transom.files import atomic_file

CHECKPOINT = "checkpoint.pt"


def write_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    try:
        with atomic_file(folder / CHECKPOINT) as file:
            torch.save(state, file)
    except (OSError, RuntimeError) as error:  # torch wraps a failed write in a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise FileError(
            folder / CHECKPOINT, f"cannot be written ({cause}). The last one is whole: free some space and run again"
        ) from None


def read_checkpoint(folder: Path) -> dict[str, Any] | None:
    path = folder / CHECKPOINT
    try:
        return torch.load(path, map_location="cpu", weights_only=True) if path.exists() else None
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError):
        raise FileError(path, "is damaged; restore it from a copy, or choose another --out") from None
