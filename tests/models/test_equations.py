"""Each block against a per-token loop written from the papers' equations, and how far each block reaches."""

import itertools
import math

import pytest
import torch

import transom
from tests.helpers import tiny

# The paper's settings: the window, then each stage's halo, pools (kernel, dilation, stride) and size at 224 pixels.
IMAGENET = 7, [3, 2, 1, 0], [[(7, 1, 7), (3, 3, 6)], [(7, 1, 7), (3, 3, 5)], [(7, 1, 7), (3, 3, 4)], []]
COCO = [[(32, 1, 32), (16, 2, 31)], [(8, 1, 8), (8, 2, 15)], [(8, 1, 8), (4, 2, 7)], [(8, 1, 8), (4, 2, 6)]]
ADE20K = [[(16, 1, 16), (8, 2, 15)], [(8, 1, 8), (4, 2, 7)], [(8, 1, 8), (4, 2, 6)], [(8, 1, 8), (4, 2, 5)]]
GEOMETRIES = {
    "imagenet": (*IMAGENET, [None] * 4),
    "auto": (*IMAGENET, [56, 28, 14, None]),
    "coco": (8, [4, 3, 2, 1], COCO, [None] * 4),
    "ade20k": (8, [4, 3, 2, 1], ADE20K, [None] * 4),
}


def grid(rows, columns):
    return list(itertools.product(rows, columns))


def axis_cells(n, kernel, dilation, stride, n0):
    """Each cell as a list of taps, and each tap as its tokens."""
    taps = [[t] for t in range(n)]
    if n0 and n > n0:
        taps = [list(range(t * n // n0, math.ceil((t + 1) * n / n0))) for t in range(n0)]
    span = (kernel - 1) * dilation + 1
    return [taps[start : start + span : dilation] for start in range(0, len(taps) - span + 1, stride)]


def pooled_cells(x, pools, n0):
    for scale, pool in enumerate(pools, 1):
        for rows, columns in grid(axis_cells(x.shape[0], *pool, n0), axis_cells(x.shape[1], *pool, n0)):
            mean = torch.stack([x[ys][:, xs].mean((0, 1)) for ys, xs in grid(rows, columns)]).mean(0)
            yield mean, *((taps[0][0] + taps[-1][-1] + 1) // 2 for taps in (rows, columns)), scale


def naive_attention(attn, x, pos, size=7, halo=0, pools=(), n0=None):
    height, width, channels = x.shape
    qkv, out = attn.qkv(x).view(height, width, 3, -1, 32), torch.zeros(height, width, channels // 32, 32).double()
    cells, across, down = list(pooled_cells(qkv, pools, n0)), math.ceil(width / size), math.ceil(height / size)

    def within(top, left, margin):
        rows, columns = (
            range(max(0, at - margin), min(n, at + size + margin)) for at, n in ((top, height), (left, width))
        )
        return grid(rows, columns)

    for y, x_ in grid(range(height), range(width)):
        own, near = (within(y - y % size, x_ - x_ % size, margin) for margin in (0, halo))
        keys = torch.stack([qkv[at] for at in near] + [cell[0] for cell in cells])
        logits = (keys[:, 1] * qkv[y, x_, 0]).sum(-1) / math.sqrt(32)
        if pos == "dcpe":
            offsets = [(ky - y, kx - x_, 0) for ky, kx in near]
            offsets += [
                ((cy // size - y // size) / down, (cx // size - x_ // size) / across, s) for _, cy, cx, s in cells
            ]
            vectors = attn.pos.net(torch.tensor(offsets).double()).view(len(keys), -1, 32)
            logits += (vectors * torch.stack([qkv[at][0] for at in own]).mean(0)).sum(-1) / math.sqrt(32)
        elif pos in ("rpe", "rpb"):
            reach = size - 1 + halo
            plain = [attn.pos.table[:, y - ky + reach, x_ - kx + reach] for ky, kx in near]
            logits += torch.stack(plain + [attn.pos.pooled[:, cell[3] - 1] for cell in cells])
        out[y, x_] = (logits.softmax(0)[..., None] * keys[:, 2]).sum(0)
        if pos == "lepe":
            values = qkv[:, :, 2].flatten(2)
            out[y, x_] += naive_depthwise(attn.pos.conv, values, y, x_, own).view(-1, 32)
    return attn.proj(out.flatten(2))


def naive_depthwise(conv, x, y, x_, visible):
    half = conv.kernel_size[0] // 2
    near = [(ky, kx) for ky, kx in visible if max(abs(ky - y), abs(kx - x_)) <= half]
    return conv.bias + sum(conv.weight[:, 0, ky - y + half, kx - x_ + half] * x[ky, kx] for ky, kx in near)


def with_mlp(block, y):
    return y + block.mlp.fc2(torch.nn.functional.gelu(block.mlp.fc1(block.norm2(y))))


def assert_block_gives(block, x, expected):
    with transom.reference_path():
        torch.testing.assert_close(block(x[None])[0], expected, atol=1e-5, rtol=1e-5)
    fused = block.float()(x[None].float())[0]  # the kernels take float32
    torch.testing.assert_close(fused.double(), expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "conv, kernel_size, pos, shape",
    [
        ("late", 7, "lepe", (9, 11)),
        ("early", 5, "rpe", (8, 3)),
        ("plain", 3, "none", (1, 15)),
        ("none", 7, "lepe", (7, 7)),
    ],
)
@torch.no_grad()
def test_win_block(conv, kernel_size, pos, shape):
    block = tiny("win_tiny", conv=conv, kernel_size=kernel_size, pos=pos).double().layers[1].blocks[0]
    x, places = torch.randn(*shape, 64).double(), grid(*map(range, shape))
    y = x + naive_attention(block.attn, block.norm1(x), pos)
    if conv != "none":
        normed = block.conv_norm(y)
        mixed = torch.stack([naive_depthwise(block.conv, normed, *at, places) for at in places]).view_as(y)
        y = mixed + {"late": normed, "early": y, "plain": 0}[conv]
    assert_block_gives(block, x, with_mlp(block, y))


@pytest.mark.parametrize(
    "kind, geometry, pos, stage, shape",
    [
        ("local", "auto", "dcpe", 0, (9, 15)),
        ("local", "coco", "rpb", 1, (11, 5)),
        ("window", "auto", "dcpe", 1, (3, 8)),
        ("global", "imagenet", "dcpe", 1, (15, 13)),
        ("global", "auto", "dcpe", 2, (17, 9)),
        ("global", "auto", "none", 1, (5, 9)),
        ("global", "ade20k", "rpb", 2, (7, 15)),
    ],
)
@torch.no_grad()
def test_lgvit_block(kind, geometry, pos, stage, shape):
    block = tiny("lgvit_tiny", blocks=(kind, kind), geometry=geometry, pos=pos).double().layers[stage].blocks[0]
    x, (window, halos, pools, taps) = torch.randn(*shape, 32 << stage).double(), GEOMETRIES[geometry]
    halo, pools = halos[stage] * (kind == "local"), pools[stage] * (kind == "global")
    mixed = naive_attention(block.attn, block.norm1(x), pos, window, halo, pools, taps[stage])
    assert_block_gives(block, x, with_mlp(block, x + mixed))


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_every_stage_has_the_papers_geometry(geometry):
    model, (window, halos, pools, taps) = tiny("lgvit_tiny", depths=[2] * 4, geometry=geometry), GEOMETRIES[geometry]
    for stage, layer in enumerate(model.layers):
        local, pooled = (block.attn for block in layer.blocks)
        assert (local.windows, local.pool) == ((window, halos[stage], False), None)
        assert pooled.windows == (window, 0, False)
        found = (list(pooled.pool.pools), pooled.pool.taps) if pooled.pool else ([], None)
        assert found == (pools[stage], taps[stage])


def reached(function, side=28):
    """Which tokens move the outputs of the window at rows and columns 7 to 13."""
    x = torch.randn(1, side, side, 32, requires_grad=True)
    return torch.autograd.grad(function(x)[0, 7:14, 7:14].square().sum(), x)[0][0].abs().sum(-1) > 0


def square(start, end, side=28):
    inside = (torch.arange(side) >= start) & (torch.arange(side) < end)
    return inside[:, None] & inside


def test_a_plain_window_stays_inside_itself():
    assert torch.equal(reached(tiny("win_tiny", conv="none").layers[0].blocks[0]), square(7, 14))


@pytest.mark.parametrize("kernel", [3, 5, 7])
def test_dconv_reaches_exactly_its_margin(kernel):
    block = tiny("win_tiny", kernel_size=kernel).layers[0].blocks[0]
    torch.nn.init.zeros_(block.attn.proj.weight)
    assert torch.equal(reached(block), square(7 - kernel // 2, 14 + kernel // 2))


def test_lsa_reaches_exactly_its_halo():
    assert torch.equal(reached(tiny("lgvit_tiny").layers[0].blocks[0]), square(4, 17))


def test_gsa_reaches_every_pooled_token_and_no_other():
    model = tiny("lgvit_tiny")
    assert reached(model.layers[0].blocks[1]).all()
    model.set_geometry("imagenet", pools=[[(3, 3, 6)], [], [], []])
    tapped = (torch.arange(28) % 3 == 0) & (torch.arange(28) <= 24)
    assert torch.equal(reached(model.layers[0].blocks[1]), square(7, 14) | (tapped[:, None] & tapped))


def test_pooled_keys_at_224_and_their_bound():
    model = transom.create_model("lgvit_tiny")
    pools = [model.layers[stage].blocks[1].attn.pool for stage in range(4)]
    for side in (56, 1000):
        assert [len(pools[i].cells(torch.empty(1, side >> i, side >> i, 0)).mask) for i in range(3)] == [145, 41, 8]
    assert pools[3] is None
