"""Each fast attention against the plain one: outputs and gradients, at odd sizes."""

import importlib.util
import os
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import run
from transom.backbones.position import LePE
from transom.fast.cpu.attention import attend_cpu
from transom.fast.cuda import sdpa
from transom.fast.cuda.sdpa import attend_sdpa
from transom.ops.attention import Pooled
from transom.ops.attention import attend as attend_plainly
from transom.ops.windows import Windows

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
KINDS = [
    Windows(7),
    Windows(7, shifted=True),
    Windows(7, 3),
    Windows(8, 4),
    Windows(3, 1),
    Windows(2, 5),
    Windows(11, 2),
]
cases = st.fixed_dictionaries(
    {
        "height": st.integers(1, 17),
        "width": st.integers(1, 17),
        "windows": st.sampled_from(KINDS),
        "bias": st.sampled_from(["none", "shared", "each"]),
        "pooled": st.sampled_from([0, 1, 70]),
    }
)


def compare(attend, height, width, windows, bias, pooled, dtype=torch.float32, device="cpu", tolerance=2e-5):
    torch.manual_seed(0)
    each = 1 if windows.shifted else windows.count(height) * windows.count(width)
    lead = (2, 2, each) if bias == "each" else (1, 2, 1)
    shapes = [(2, height, width, 192), (*lead, windows.offsets, windows.offsets) if bias != "none" else None]
    shapes += [(2, 2, pooled, 32), (2, 2, pooled, 32), (*lead, pooled)] if pooled else []
    values = [shape and torch.randn(shape, device=device).to(dtype) for shape in shapes]
    if pooled:
        values[-1][..., 0] = -torch.inf
    upstream = torch.randn(2, height, width, 64, device=device)

    def outputs(function, dtype):
        leaves = [None if x is None else x.to(dtype).requires_grad_() for x in values]
        out = function(leaves[0], windows, leaves[1], Pooled(*leaves[2:]) if pooled else None)
        return out, *torch.autograd.grad((out * upstream).sum(), [x for x in leaves if x is not None])

    for actual, expected in zip(outputs(attend, dtype), outputs(attend_plainly, torch.float64), strict=True):
        assert (actual - expected).abs().max() <= tolerance * max(1, expected.abs().max())


@settings(max_examples=80)
@given(cases)
def test_cpu_kernels_equal_the_reference(case):
    compare(attend_cpu, **case)


@given(cases)
def test_cpu_kernels_in_bf16(case):
    compare(attend_cpu, **case, dtype=torch.bfloat16, tolerance=0.02)


@pytest.mark.parametrize("offset", [-300, -50, 50, 300])
def test_cpu_kernels_are_exact_for_logits_far_from_zero(offset):
    def shifted(qkv, windows, table, pooled):
        return attend_cpu(qkv, windows, table + offset, pooled._replace(bias=pooled.bias + offset))

    compare(shifted, 9, 10, Windows(7, 1), "each", 70, tolerance=2e-4)


@given(st.integers(1, 17), st.integers(1, 17))
def test_lepe_in_the_kernel_equals_the_plain_layer(height, width):
    lepe, windows, qkv = LePE(64), Windows(7), torch.randn(2, height, width, 192, requires_grad=True)
    plain = attend_plainly(qkv, windows, None, None) + lepe(qkv[..., 128:], windows)
    upstream, leaves = torch.randn_like(plain), [qkv, *lepe.parameters()]
    fused = attend_cpu(qkv, windows, None, None, lepe.conv)
    results = ((out, *torch.autograd.grad(out, leaves, upstream)) for out in (fused, plain))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@given(cases)
def test_sdpa_path_equals_the_reference(case):
    compare(attend_sdpa, **case)


def test_sdpa_gets_no_empty_mask_and_stays_under_the_grid_limit(monkeypatch):
    calls, stock = [], F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *given: calls.append(given) or stock(*given))
    attend_sdpa(torch.empty(1, 7 * 150, 7 * 150, 288, device="meta"), Windows(7), None, None)
    assert [(len(given), given[0].shape[1]) for given in calls] == [(3, 65_535), (3, 3 * 150 * 150 - 65_535)]
    monkeypatch.setattr(sdpa, "GRID_LIMIT", 5)
    compare(attend_sdpa, 15, 9, Windows(7, 3), "each", 70)


def test_attention_on_cuda_never_goes_to_cudnn(monkeypatch):
    cuda, allowed = torch.backends.cuda, []

    def attend(q, *_):
        allowed.append((cuda.cudnn_sdp_enabled(), cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled()))
        return q

    monkeypatch.setattr(F, "scaled_dot_product_attention", attend)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    attend_sdpa(torch.zeros(1, 7, 7, 96), Windows(7), None, None)
    assert allowed == [(False, True, True)] and cuda.cudnn_sdp_enabled()


@needs_triton
@pytest.mark.parametrize(
    "case",
    [
        (7, 7, KINDS[0], "none", 0),
        (9, 5, KINDS[0], "each", 70),
        (10, 8, KINDS[1], "shared", 0),
        (8, 9, KINDS[2], "each", 0),
        (3, 9, KINDS[3], "shared", 1),
        (1, 4, KINDS[4], "none", 70),
    ],
)
def test_triton_kernel_equals_the_reference(case):
    from transom.fast.cuda.triton_attention import attend_triton

    compare(attend_triton, *case, device="cuda" if torch.cuda.is_available() else "cpu")


COMPILE_FOR_HOPPER = """
import triton
from triton.backends.compiler import GPUTarget
from transom.fast.cuda.kernels import backward_kernel, forward_kernel

pointers = dict.fromkeys("qkv pooled_keys pooled_values out grad".split(), "*bf16")
pointers |= {"queries": "*i64", "keys": "*i64", "real": "*u8", "allowed": "*u8", "scale": "fp32"}
constants = dict(SIZE=7, SPAN=9, HAS_TABLE=True, HAS_POOLED=True, QB=64, KB=64, D=32)
for kernel in (forward_kernel, backward_kernel):
    names = kernel.arg_names
    types = {name: "*fp32" if names.index(name) < names.index("tokens_a_map") else "i32" for name in names}
    types = {name: "constexpr" if name in constants else pointers.get(name, kind) for name, kind in types.items()}
    source = triton.compiler.ASTSource(kernel, types, constants)
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
"""


@needs_triton
def test_triton_kernels_compile_for_an_h100(tmp_path):
    run(
        [sys.executable, "-c", COMPILE_FOR_HOPPER],
        env=os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
    )


@pytest.mark.gpu
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-4), (torch.bfloat16, 0.06), (torch.float16, 0.01)])
@given(case=cases)
def test_gpu_paths_equal_the_reference(case, dtype, tolerance):
    from transom.fast.cuda.triton_attention import attend_triton

    for attend in (attend_sdpa, attend_triton):
        compare(attend, **case, dtype=dtype, device="cuda", tolerance=tolerance)
