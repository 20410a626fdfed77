"""The norm, GELU, DConv and int8 kernels against PyTorch's operators."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from transom.fast import hardware
from transom.fast.cpu.depthwise import Depthwise
from transom.fast.cpu.launch import Rows
from transom.fast.cpu.products import product
from transom.fast.cpu.tokens import LayerNorm, add_norm, converted, gelu_backward, gelu_into, new_rows
from transom.fast.products import GeluLinear

needs_int8 = pytest.mark.skipif(not hardware.cpu_has_int8(), reason="int8 needs an x86 CPU with AVX2")
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 0.01}
sides, widths, dtypes = st.integers(1, 33), st.sampled_from([32, 96]), st.sampled_from(list(TOLERANCES))


def assert_same_with_gradients(fused, plain, x, *weights):
    leaves = [each.requires_grad_() for each in (x, *weights)]
    exact = [each.detach().double().requires_grad_() for each in leaves]
    upstream = torch.randn_like(x)
    results = (
        (out, *torch.autograd.grad(out, inputs, upstream.to(out.dtype)))
        for out, inputs in ((fused(*leaves), leaves), (plain(*exact), exact))
    )
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).abs().max() <= TOLERANCES[x.dtype] * max(1, expected.abs().max())


@given(sides, sides, widths, dtypes)
def test_layer_norm(height, width, channels, dtype):
    assert_same_with_gradients(
        lambda x, gain, bias: LayerNorm.apply(x, gain, bias, 1e-3, dtype),
        lambda x, gain, bias: F.layer_norm(x, [channels], gain, bias, 1e-3),
        (torch.randn(2, height, width, channels) + 9).to(dtype),
        torch.randn(channels),
        torch.randn(channels),
    )


@given(sides, widths)
def test_norm_with_its_residual(tokens, channels):
    x, branch, gain, bias = torch.randn(tokens, channels), torch.randn(tokens, channels), *torch.randn(2, channels)
    expected, normed = x + branch, new_rows(x.shape, torch.float32)
    add_norm(Rows(x), Rows(branch), Rows(x), (gain, bias, 1e-5), normed)
    assert torch.equal(x, expected)
    torch.testing.assert_close(normed.values, F.layer_norm(expected, [channels], gain, bias))


@given(sides, widths, dtypes)
def test_gelu_before_a_linear_layer(tokens, channels, dtype):
    x, weight, bias = 3 * torch.randn(7 * tokens, channels), torch.randn(channels, channels), torch.randn(channels)
    assert_same_with_gradients(GeluLinear.apply, lambda x, *rest: F.linear(F.gelu(x), *rest), x.to(dtype), weight, bias)


def test_gelu_and_its_slope_are_close_everywhere():
    x = torch.cat([torch.linspace(-12, 12, 32_000), torch.logspace(1, 30, 32), -torch.logspace(1, 30, 32)]).view(-1, 32)
    expected, slope = F.gelu(exact := x.double().requires_grad_()), torch.ones_like(x)
    for out in (gelu_into(new_rows(x.shape, x.dtype), Rows(x)).values, gelu_backward(x, slope)):
        torch.testing.assert_close(out.double(), expected, atol=1e-6, rtol=1e-7)
    torch.testing.assert_close(slope.double(), torch.autograd.grad(expected.sum(), exact)[0], atol=4e-6, rtol=0)


@given(sides, sides, widths, st.sampled_from([3, 5, 7]), dtypes)
def test_depthwise(height, width, channels, kernel, dtype):
    def plain(x, weight, bias):
        return F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=kernel // 2, groups=channels).permute(0, 2, 3, 1)

    x = torch.randn(2, height, width, channels).to(dtype)
    assert_same_with_gradients(
        Depthwise.apply, plain, x, torch.randn(channels, 1, kernel, kernel), torch.randn(channels)
    )


def test_bf16_is_rounded_as_pytorch_rounds_it():
    x = torch.cat([torch.randn(100, 32), 1 + torch.arange(32.0)[None] / 256])  # the last row has ties
    assert torch.equal(converted(Rows(x), torch.bfloat16).values, x.bfloat16())


@given(sides, widths, st.sampled_from([0, 1e-8, 1, 1e8]), st.sampled_from([-5, 0, 5]))
def test_bytes_are_within_half_a_step_and_hold_zero_exactly(tokens, channels, scale, mean):
    x = (torch.randn(tokens, channels) + mean) * scale
    x[:, 3] = 0
    values, ranges, *_ = converted(Rows(x), torch.uint8)
    restored = values * ranges[:, :1] + ranges[:, 1:]
    assert ((restored - x).abs() <= 0.501 * (x.amax(1) - x.amin(1))[:, None] / 254).all()
    assert not restored[:, 3].any()


@needs_int8
@pytest.mark.parametrize("extreme", [False, True])
@torch.no_grad()
def test_int8_products_are_close_and_never_saturate(extreme):
    layer, x = nn.Linear(96, 64), torch.randn(50, 96) * torch.logspace(-1, 2, 50)[:, None]
    if extreme:  # every byte and every weight at the end of its range
        layer.weight.copy_(torch.randn(64, 1).expand(64, 96))
        x = x[:, :1].abs().expand(50, 96).contiguous()
    add_norm(product(layer, converted(Rows(x), torch.uint8)), summed=(out := new_rows(layer(x).shape, torch.float32)))
    error = (out.values - layer(x)).norm(dim=1) / layer(x).norm(dim=1)
    assert error.max() < (1e-5 if extreme else 0.02)
