"""The photos that a model has seen."""

import base64
import copy
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transom.data.dataset import Sample
from transom.data.splits.identity import IDENTITY

SHIPPED = Path(__file__).with_name("shipped")
_FITTED_ON = {"patches": ("coco-train", "photos"), "head": ("coco-train",)}  # the lists in that folder


def distinct(*identities: np.ndarray) -> np.ndarray:
    """One row for each checksum, in their order. The last that is given counts."""
    rows = np.concatenate([np.empty(0, IDENTITY), *identities])[::-1]
    return rows[np.unique(rows["checksum"], return_index=True)[1]]


def among(identities: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of `identities` have the checksum of one of `known`."""
    return np.isin(identities["checksum"], known["checksum"])


class Memory:
    """Made from the fields of a `ModelSpec.seen`."""

    def __init__(
        self, trained: str = "", validation: str = "", shipped: Sequence[str] = (), held_out: Sequence[str] = ()
    ) -> None:
        self.trained = np.frombuffer(base64.b64decode(trained), IDENTITY)
        self.validation = np.frombuffer(base64.b64decode(validation), IDENTITY)
        self.shipped, self.held_out = sorted(set(shipped)), set(held_out)

    @property
    def pretrained(self) -> np.ndarray:
        lists = sorted({name for weights in self.shipped for name in _FITTED_ON[weights]})
        return distinct(*(np.fromfile(SHIPPED / f"{name}.bin", IDENTITY) for name in lists))

    def with_shipped(self, weights: str) -> "Memory":
        other = copy.copy(self)
        other.shipped = sorted({*self.shipped, weights})
        return other

    def everything(self) -> np.ndarray:
        return distinct(self.pretrained, self.validation, self.trained)

    def held_by_digest(self, samples: Sequence[Sample]) -> np.ndarray:
        """Which of `samples` are in `held_out`, where a model knows only the files that it did not train on."""
        if not self.held_out:
            return np.zeros(len(samples), bool)
        digests = (hashlib.sha1(sample.content(), usedforsecurity=False).hexdigest()[:16] for sample in samples)
        return np.array([digest in self.held_out for digest in digests], bool)

    def after(self, trained: np.ndarray, validation: np.ndarray) -> dict[str, Any]:
        """The `seen` of a model that starts from this one."""
        photos = {"trained": distinct(self.trained, trained), "validation": distinct(validation)}
        stored = {side: base64.b64encode(rows.tobytes()).decode() for side, rows in photos.items()}
        return stored | {"shipped": self.shipped, "held_out": sorted(self.held_out)}
