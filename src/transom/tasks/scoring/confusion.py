"""A confusion matrix small enough to read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

SHOWN = 30


def most_confused(pairs: Mapping[tuple[int, int], int], names: Sequence[str]) -> dict[str, list[Any]]:
    """Counts by (truth, prediction) as a matrix over the classes with the most errors; the rest are pooled."""
    errors: Counter[int] = Counter()
    for pair, count in pairs.items():
        for label in pair:
            errors[label] += count * (pair[0] != pair[1])
    shown = sorted(label for label, _ in errors.most_common(SHOWN))
    place = {label: index for index, label in enumerate(shown)}
    labels = [names[label] for label in shown] + ["(all others)"] * (len(errors) > SHOWN)
    counts = [[0] * len(labels) for _ in labels]
    for (truth, guess), count in pairs.items():
        counts[place.get(truth, -1)][place.get(guess, -1)] += count
    return {"labels": labels, "counts": counts}
