"""Keeping a run with `minutes` to its time."""

from collections import deque
from statistics import fmean

from transom.engine.recipe import Training

_SLACK = 0.01  # of the whole time: a smaller error is not worth a new plan
_FIRST_STEPS = 3


class Pacer:
    """Follows the time that steps take, and says how many there can be in all."""

    def __init__(self, training: Training) -> None:
        self.slack, self._recent, self._steps = _SLACK * 60 * (training.minutes or 0), deque[float](), 0

    def total(self, step: int, seconds: float, total: int, left: float, limits: tuple[int, float]) -> int:
        """After `step` steps, the last of which took `seconds`. `total` stands unless it is clearly off."""
        self._steps += 1
        if self._steps > 1:  # the first also starts workers and kernels
            self._recent.append(seconds)
        while len(self._recent) > _FIRST_STEPS and sum(self._recent) > 4 * self.slack:
            self._recent.popleft()
        if self._steps < _FIRST_STEPS or step >= total:
            return total
        pace = max(fmean(self._recent), 1e-6)
        if abs(left - (total - step) * pace) < max(self.slack, 0.2 * left):
            return total
        return int(max(step + 1, limits[0], min(limits[1], step + left / pace)))
