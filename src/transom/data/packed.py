"""Samples in two flat tensors, which loader workers share instead of copying."""

import pickle
from collections.abc import Iterable, Sequence

import torch

from transom.data.dataset import Sample


class PackedSamples(Sequence[Sample]):
    """Forked workers would copy a list page by page as they touch its reference counts; spawned ones, all at once."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        blob, ends = bytearray(), [0]
        for sample in samples:
            blob += pickle.dumps(sample)
            ends.append(len(blob))
        self._blob, self._ends = torch.frombuffer(blob, dtype=torch.uint8), torch.tensor(ends)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        index = range(len(self))[index]  # a Sequence ends with IndexError
        start, end = self._ends[index : index + 2].tolist()
        return pickle.loads(self._blob[start:end].numpy().tobytes())  # our own bytes, never a file's
