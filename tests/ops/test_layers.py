import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from transom.ops import dispatch, linear, mlp
from transom.ops.convolution import conv_map, depthwise
from transom.ops.pooling import adaptive_pool

sides = st.integers(1, 15)


def assert_same_with_gradients(fast, plain, leaves):
    upstream = torch.randn_like(plain)
    gradients = (torch.autograd.grad(out, leaves, upstream) for out in (fast, plain))
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@given(sides, sides, st.sampled_from([64, 1 << 21]), st.sampled_from(["AVX2", "AVX512"]))
def test_mlp_equals_the_plain_one(height, width, band, vectors):
    layers = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 32))
    x, parts = torch.randn(2, height, width, 32, requires_grad=True), (layers[0], layers[1], layers[3])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mlp, "BAND", band)
        patch.setattr(dispatch, "_VECTORS", vectors)
        assert_same_with_gradients(mlp.mlp(x, *parts), layers(x), [x, *layers.parameters()])
        with torch.no_grad():
            torch.testing.assert_close(mlp.mlp(x, *parts), layers(x))


def test_a_hooked_or_wrapped_layer_is_really_called():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    x, wrapped, hooked = torch.randn(3, 8), Doubled(8, 8), nn.Linear(8, 8)
    hooked.register_forward_hook(lambda _, __, out: out + 1)
    for layer in (wrapped, hooked):
        torch.testing.assert_close(linear.linear(x, layer), layer(x))


@given(sides, sides, st.sampled_from([3, 5, 7]))
def test_depthwise_equals_the_plain_one(height, width, kernel):
    conv = nn.Conv2d(32, 32, kernel, padding=kernel // 2, groups=32)
    x = torch.randn(2, height, width, 32, requires_grad=True)
    assert_same_with_gradients(depthwise(x, conv), conv_map(x, conv), [x, *conv.parameters()])


@given(sides, sides, st.sampled_from([1, 2, 3, 6]))
def test_averaging_matrices_equal_adaptive_pooling(height, width, bins):
    x = torch.randn(2, 5, height, width)
    torch.testing.assert_close(
        adaptive_pool(x.permute(0, 2, 3, 1), bins).permute(0, 3, 1, 2), F.adaptive_avg_pool2d(x, bins)
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (3, 1), (2, 3), (5, 4), (9, 8)])
@pytest.mark.parametrize("kernel", [3, 5, 7])
def test_depthwise_gradients_in_bf16_on_small_maps(shape, kernel):
    conv, x = nn.Conv2d(64, 64, kernel, padding=kernel // 2, groups=64), torch.randn(2, *shape, 64)
    with torch.autocast("cpu"):
        out = depthwise(x, conv)
    gradients = (torch.autograd.grad(each.float().square().sum(), conv.weight) for each in (out, conv_map(x, conv)))
    torch.testing.assert_close(*gradients, atol=0.5, rtol=0.05)
