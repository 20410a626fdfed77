"""TensorBoard, where the extra is installed and the recipe asks for it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class TensorBoardLog:
    def __init__(self, out: Path, enabled: bool) -> None:
        self._folder, self._enabled = out / "tensorboard", enabled
        self._writer: Any = None  # opened on first use, once the run holds its folder

    def add(self, group: str, values: Mapping[str, float | None], step: int) -> None:
        if not self._enabled:
            return
        from torch.utils.tensorboard import SummaryWriter

        self._writer = self._writer or SummaryWriter(str(self._folder))
        for key, value in values.items():
            if value is not None:
                self._writer.add_scalar(f"{group}/{key}", value, step)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
