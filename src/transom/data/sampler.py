"""The order of training samples, as a pure function of seed and step, so that resuming reads nothing twice."""

import numpy as np
from torch import Tensor


class Sampler:
    """Full batches, each from one group where it can be. An epoch's last batch is filled from its first samples.

    `epoch_steps` keeps an epoch's length where a resumed run has lost a few samples.
    """

    def __init__(self, groups: Tensor, batch_size: int, seed: int, epoch_steps: int | None = None) -> None:
        self.groups, self.batch_size, self.seed = groups, batch_size, seed
        self.epoch_steps = epoch_steps or -(-len(groups) // batch_size)
        self._epoch, self._batches = -1, np.empty(0)

    def batch(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.epoch_steps)
        if epoch != self._epoch:
            generator = np.random.default_rng([self.seed, epoch])
            order = generator.permutation(len(self.groups))
            order = order[np.argsort(self.groups.numpy()[order], kind="stable")]
            self._epoch = epoch
            self._batches = generator.permutation(np.resize(order, (self.epoch_steps, self.batch_size)))
        return self._batches[position]
