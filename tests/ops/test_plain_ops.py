import itertools

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from transom.ops.pooling import adaptive_pool
from transom.ops.windows import Windows, expand_table, partition, unpartition, window_mean

sides = st.integers(1, 20)


@given(sides, sides, st.sampled_from([1, 2, 3, 6]))
def test_averaging_matrices_equal_adaptive_pooling(height, width, bins):
    x = torch.randn(2, 5, height, width)
    torch.testing.assert_close(
        adaptive_pool(x.permute(0, 2, 3, 1), bins).permute(0, 3, 1, 2), F.adaptive_avg_pool2d(x, bins)
    )


@given(sides, sides, st.booleans())
def test_partition_is_undone(height, width, shifted):
    x, windows = torch.randn(2, height, width, 3), Windows(7, shifted=shifted)
    assert torch.equal(unpartition(partition(x, windows), x, windows), x)


@given(sides, sides)
def test_a_windows_mean_is_over_its_real_tokens(height, width):
    x = torch.randn(2, height, width, 3)
    expected = F.avg_pool2d(x.permute(0, 3, 1, 2), 7, ceil_mode=True).permute(0, 2, 3, 1)
    torch.testing.assert_close(window_mean(x, Windows(7)), expected)


def test_a_table_is_read_by_query_minus_key():
    table = torch.randn(7, 7)
    bias = expand_table(table, Windows(3, 1)).view(3, 3, 5, 5)
    for y, x, key_y, key_x in itertools.product(range(3), range(3), range(-1, 4), range(-1, 4)):
        assert bias[y, x, key_y + 1, key_x + 1] == table[y - key_y + 3, x - key_x + 3]
