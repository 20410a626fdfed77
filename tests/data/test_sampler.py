import torch

from transom.data.sampler import Sampler


def test_the_sampler_covers_each_epoch_and_keeps_groups_together():
    groups = torch.tensor([0, 1] * 11)
    sampler = Sampler(groups, 4, seed=3)
    epochs = [[sampler.batch(step).tolist() for step in range(start, start + 6)] for start in (0, 6)]
    assert epochs[0] != epochs[1] and Sampler(groups, 4, seed=3).batch(8).tolist() == epochs[1][2]
    for batches in epochs:
        assert {index for batch in batches for index in batch} == set(range(22))
        assert sum(len(groups[batch].unique()) > 1 for batch in batches) <= 2
