"""Starting values for the parts that Swin lacks, from one pass over a few photos."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.layers import WindowAttention
from transom.backbones.position import DCPE, BiasTable, LePE
from transom.backbones.pyramid import Pyramid
from transom.backbones.win import WinBlock
from transom.models.graft.copying import copy_swin
from transom.models.graft.patch import new_factors
from transom.ops.attention import HEAD_DIM, SCALE, attend
from transom.ops.windows import partition, window_mean

_POOLED_START = -3.0  # logits below the table's mean
_FITTED_REACH = 14  # DCPE learns offsets this far, past the 11 of the papers' widest geometry


def _extend_table(table: Tensor, reach: int) -> Tensor:
    """Swin's table (h, 13, 13), centred, out to `reach`. Past its edge it falls by 2, then by 0.5 a token."""
    offset = torch.arange(-reach, reach + 1, device=table.device)
    nearest, beyond = offset.clamp(-6, 6) + 6, (offset.abs() - 6).clamp(min=0)
    beyond = torch.maximum(beyond[:, None], beyond)
    centred = table - table.mean((1, 2), keepdim=True)
    return centred[:, nearest][:, :, nearest] - torch.where(beyond > 0, 1.5 + 0.5 * beyond, 0.0)


def _ridge(inputs: Tensor, target: Tensor, strength: float) -> Tensor:
    """Weights (g, i) that map inputs (g, n, i) to target (g, n), for each of g groups."""
    gram = inputs.mT @ inputs
    penalty = strength * gram.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] + 1e-8
    eye = torch.eye(gram.shape[1], device=gram.device)
    return torch.linalg.solve(gram + penalty * eye, inputs.mT @ target[..., None])[..., 0]


def _start_dcpe(pos: DCPE, attn: WindowAttention, qkv: Tensor, table: Tensor) -> None:
    """R = sqrt(d) x table(offset) x u, where mean(Q) . u is close to 1 in every window."""
    mean = window_mean(qkv.chunk(3, -1)[0], attn.windows).flatten(0, 2).unflatten(1, (-1, HEAD_DIM)).transpose(0, 1)
    direction = _ridge(mean, torch.ones_like(mean[..., 0]), 0.01) / SCALE
    offsets = torch.arange(_FITTED_REACH, -_FITTED_REACH - 1, -1.0, device=qkv.device)
    spread = torch.linspace(-1, 1, 5, device=qkv.device)
    near = torch.cartesian_prod(offsets, offsets, offsets.new_zeros(1))
    far = torch.cartesian_prod(spread, spread, offsets.new_tensor([1, 2, 3]))
    inputs = torch.cat([near, far])
    target = F.pad(_extend_table(table, _FITTED_REACH).flatten(1), (0, len(far)), value=_POOLED_START).T
    # A logit's error matters as far as its key is attended to; near offsets are also the commonest.
    weight = (0.5 * target.clamp(-3, 3)).exp() / (1 + inputs[:, :2].norm(dim=1, keepdim=True) / 3)
    readout = nn.Linear(DCPE.HIDDEN, len(table)).to(qkv.device)
    *trunk, last = pos.net
    for layer in trunk:
        if isinstance(layer, nn.Linear):
            layer.reset_parameters()
    network, steps = nn.Sequential(*trunk, readout), 800
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=steps, pct_start=0.1)
    with torch.enable_grad():
        for _ in range(steps):
            (weight * (network(inputs) - target).square()).mean().backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    last.load_state_dict(
        {
            "weight": (direction[:, :, None] * readout.weight[:, None]).flatten(0, 1),
            "bias": (direction * readout.bias[:, None]).flatten(),
        }
    )


def _start_lepe(pos: LePE, attn: WindowAttention, qkv: Tensor, table: Tensor) -> Tensor:
    """Channel by channel, regress Swin's attention on table-free attention and V's 3x3 neighbours.

    Returns the gain (C,) that V takes, which is low in heads that attended mostly by position.
    """
    size = attn.windows.size
    attended = (attend(qkv, attn.windows, bias, None) for bias in (table[None, :, None], None))
    wanted, plain, v = (
        partition(x, attn.windows).flatten(0, 1).unflatten(1, (size, size)).permute(3, 0, 1, 2)
        for x in (*attended, qkv.chunk(3, -1)[2])
    )
    taps = F.pad(v, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1).flatten(4).flatten(1, 3)
    wanted, plain = wanted.flatten(1), plain.flatten(1)
    gain = _ridge(torch.cat([plain[..., None], taps], 2), wanted, 0.01)[:, 0].clamp(0.25, 1.5)
    kernel = _ridge(taps, wanted - gain[:, None] * plain, 0.01) / gain[:, None]
    pos.conv.load_state_dict({"weight": kernel.view(-1, 1, 3, 3), "bias": torch.zeros_like(gain)})
    return gain


def _start_attention(attn: WindowAttention, table: Tensor, gains: Tensor, _: Any, __: Any, qkv: Tensor) -> Tensor:
    pos = attn.pos
    if isinstance(pos, BiasTable):
        pos.table.copy_(_extend_table(table, attn.windows.offsets // 2))
        if pos.pooled is not None:
            pos.pooled.fill_(_POOLED_START)
    elif isinstance(pos, DCPE):
        _start_dcpe(pos, attn, qkv, table)
    elif isinstance(pos, LePE):
        gains.chunk(3)[2].copy_(_start_lepe(pos, attn, qkv, table))
        attn.qkv.bias.mul_(gains)
    return qkv * gains


def _start_convolution(block: WinBlock, _: Any, inputs: tuple[Tensor]) -> None:
    """Make the new step pass the stream on at its own scale."""
    for parameter in block.conv.parameters():
        parameter.zero_()
    if block.form != "early":
        block.conv_norm.weight.fill_(inputs[0].std(-1).median())
    if block.form == "plain":
        centre = block.conv.weight.shape[-1] // 2
        block.conv.weight[:, :, centre, centre] = 1


@torch.no_grad()
def start_patch(
    student: Pyramid, swin: Mapping[str, Tensor], photos: Tensor, rank: int, advance: Callable[[], None] = lambda: None
) -> dict[str, Tensor]:
    """The patch that fitting starts from. Each block is set as `photos` (B, 3, H, W) reach it; `student` is changed."""
    copied = copy_swin(swin, student)
    student.eval().load_state_dict(copied, strict=False)
    patch, hooks = {}, []
    for name, module in student.named_modules():
        if isinstance(module, WindowAttention):
            gains = patch[f"{name}.qkv.weight:rows"] = torch.ones_like(module.qkv.bias)
            start = partial(_start_attention, module, swin[f"{name}.pos.table"], gains)
            hooks += [module.qkv.register_forward_hook(start), module.register_forward_hook(lambda *_: advance())]
        elif isinstance(module, WinBlock) and module.form != "none":
            hooks.append(module.conv_norm.register_forward_pre_hook(partial(_start_convolution, module)))
    student(photos)
    for hook in hooks:
        hook.remove()
    for name, tensor in student.state_dict().items():
        if name.startswith("layers.") and name in copied and tensor.ndim > 1:
            rows, columns = tensor.flatten(1).shape
            patch[f"{name}:up"], patch[f"{name}:down"] = new_factors(rows, rank, columns, tensor.device)
        elif not name.startswith("head."):
            patch[name] = tensor.clone()
    return patch
