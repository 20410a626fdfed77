"""What a checkpoint holds of a run's course."""

import math
from dataclasses import dataclass, field
from typing import Any

_LOSS_POINTS = 200


@dataclass
class Progress:
    step: int = 0
    loss_sum: float = 0.0  # since the last evaluation
    loss_steps: int = 0
    losses: list[tuple[int, float]] = field(default_factory=list)  # the report's curve
    recent: list[float] = field(default_factory=list)  # since that curve's last point
    history: list[dict[str, Any]] = field(default_factory=list)
    best_step: int = 0
    best: dict[str, Any] | None = None  # the best model's `Scores`
    calibration: dict[str, Any] | None = None  # from the last evaluation

    def note_loss(self, loss: float, total: int) -> None:
        if self.history and self.history[0]["loss"] is None:
            self.history[0]["loss"] = loss  # the first batch met the weights of step 0
        self.loss_sum, self.loss_steps = self.loss_sum + loss, self.loss_steps + 1
        self.recent.append(loss)
        if self.step % math.ceil(total / _LOSS_POINTS) == 0:
            self.losses.append((self.step, sum(self.recent) / len(self.recent)))
            self.recent.clear()

    def take_mean_loss(self) -> float | None:
        """Since it was last taken."""
        loss = self.loss_sum / self.loss_steps if self.loss_steps else None
        self.loss_sum, self.loss_steps = 0.0, 0
        return loss

    def gain_in_words(self, key: str) -> str | None:
        """Of the best score over the first, if there are two to compare."""
        scores = [line[key] for line in self.history if line.get(key) is not None]
        if len(scores) < 2:
            return None
        if max(scores) > scores[0]:
            return f"{key} rose from {scores[0]:.2f} at the start to {max(scores):.2f}"
        return "no evaluation beat step 0, so this run gained nothing on its start"
