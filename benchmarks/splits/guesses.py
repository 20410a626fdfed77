"""Whether a model's unchecked guesses should train: a linear classifier on embeddings, with them and without."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import train_test_split

import transom

FIRST_LABELS, SEEDS = 40, 20
# The share of the pre-labels that a person looks at, and whether they confirm those that are right.
HABITS = {
    "nothing is checked": (0, False),
    "a quarter is checked and confirmed": (0.25, True),
    "a quarter is corrected, and nothing confirmed": (0.25, False),
    "all are corrected, and nothing confirmed": (1, False),
}


def embedded(folder):
    with tempfile.TemporaryDirectory() as scratch:
        transom.embed("lgvit_tiny", folder, out=Path(scratch, "embeddings.parquet"))
        table = pq.read_table(Path(scratch, "embeddings.parquet")).to_pydict()
    return np.array(table["embedding"]), np.array([Path(image).parent.name for image in table["image"]])


def fit(vectors, labels):
    return RidgeClassifier(alpha=0.3, class_weight="balanced").fit(vectors, labels)


def second_round(train, val, share, confirms, seed):
    """Top-1 without the guesses that are left, and with them."""
    vectors, truth = train
    first, rest = train_test_split(np.arange(len(truth)), train_size=FIRST_LABELS, stratify=truth, random_state=seed)
    labels, looked_at = fit(vectors[first], truth[first]).predict(vectors), rest[: round(share * len(rest))]
    by_people = np.concatenate([first, looked_at if confirms else looked_at[labels[looked_at] != truth[looked_at]]])
    labels[by_people] = truth[by_people]
    return [100 * fit(vectors[rows], labels[rows]).score(*val) for rows in (by_people, slice(None))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="class folders in train and val")
    for data in parser.parse_args().data:
        train, val = embedded(data / "train"), embedded(data / "val")
        for habit, (share, confirms) in HABITS.items():
            without, including = np.mean([second_round(train, val, share, confirms, n) for n in range(SEEDS)], 0)
            print(f"{data.name}, {habit}: {without:.1f} without the guesses, {including:.1f} with them", flush=True)
