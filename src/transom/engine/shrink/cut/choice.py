"""Sharing the cuts out: always the one that adds the least error for what it saves."""

from collections.abc import Sequence
from typing import NamedTuple


class Option(NamedTuple):
    error: float
    time: float
    weights: float


def choose(parts: Sequence[Sequence[Option]], time: float, weights: float) -> list[int]:
    """An option for each part, within `time` and `weights` if that can be. Each part's first option is uncut."""
    chosen = [0] * len(parts)
    while True:
        now = [options[index] for options, index in zip(parts, chosen, strict=True)]
        late, heavy = sum(each.time for each in now) - time, sum(each.weights for each in now) - weights
        moves = []
        for part, (options, current) in enumerate(zip(parts, now, strict=True)):
            for index in range(chosen[part] + 1, len(options)):
                # Saving more than is still needed gains nothing, and the limit that is further off counts for more.
                saved = min(late, current.time - options[index].time) * max(0, late) / time**2
                saved += min(heavy, current.weights - options[index].weights) * max(0, heavy) / weights**2
                if saved > 0:
                    moves.append(((options[index].error - current.error) / saved, part, index))
        if not moves:
            return chosen
        _, part, index = min(moves)
        chosen[part] = index
