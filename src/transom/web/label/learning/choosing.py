"""Which images to label next. Vectors have length 1, so that a product is a likeness."""

import numpy as np

_DOUBTFUL = 80  # the varied ones are taken from this many


def varied(vectors: np.ndarray, labelled: np.ndarray, count: int) -> list[int]:
    """Rows of `vectors` (n, C), of which each stands for the most images that nothing `labelled` (m, C) yet does.

    This is greedy facility location. It finds the middles of clusters as k-means does, but one at a time.
    """
    likeness = vectors @ vectors.T
    nearest = (vectors @ labelled.T).max(1, initial=0)
    chosen: list[int] = []
    for _ in range(min(count, len(vectors))):
        gains = np.maximum(likeness - nearest, 0).sum(1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        nearest = np.maximum(nearest, likeness[chosen[-1]])
    return chosen


def varied_and_doubtful(vectors: np.ndarray, labelled: np.ndarray, doubts: np.ndarray, count: int) -> list[int]:
    doubtful = np.argsort(-doubts, kind="stable")[:_DOUBTFUL]
    return doubtful[varied(vectors[doubtful], labelled, count)].tolist()


def most_alike(vectors: np.ndarray, vector: np.ndarray, count: int) -> list[int]:
    return np.argsort(-vectors @ vector, kind="stable")[:count].tolist()
