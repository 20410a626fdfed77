"""The fused layers. Each is a subclass of the plain one, which it falls back on, and adds nothing to its state dict."""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from transom.backbones.layers import WindowAttention
from transom.backbones.lgvit import ConvMerge, LGViTBlock, LocalGlobalAttention
from transom.backbones.pooled_keys import KeyPool
from transom.backbones.position import DCPE, BiasTable, LePE
from transom.backbones.pyramid import Stage, Stem
from transom.backbones.win import PatchMerge, WinAttention, WinBlock
from transom.fast import dispatch, training
from transom.fast.cpu import inference
from transom.fast.cpu.attention import attend_cpu
from transom.fast.cpu.library import compile_if_worthwhile, compile_kernels, kernels_are_ready
from transom.fast.cuda import attend_gpu
from transom.ops.attention import Pooled
from transom.ops.tracing import is_exporting
from transom.ops.windows import Windows, join_neighbours

_checked = ContextVar("checked", default=False)  # whether a layer around this one has just checked all its parts


def _settings(modules: list[nn.Module]) -> list[object]:
    """What each module computes, but for its weights' values. A geometry is read afresh, so it may change."""
    return [dispatch.settings_of(each) for each in modules if type(each) not in (KeyPool, BiasTable)]


class Fused(nn.Module):
    """A layer that reads its children's weights in place of calling them, as long as that comes to the same."""

    int8 = False
    as_built: list[object]

    def note_children(self) -> None:
        self.as_built = _settings(dispatch.descendants(self))

    def may_fuse(self, x: Tensor) -> bool:
        if not dispatch.may_fuse(x) or self.would_wait(x) or dispatch.has_global_hooks():
            return False
        if _checked.get():
            return True
        children = dispatch.descendants(self)
        return dispatch.are_untouched(children, x.device) and _settings(children) == self.as_built

    def would_wait(self, x: Tensor) -> bool:
        """A small prediction runs the plain layers rather than wait for the compiler. Training and int8 never do."""
        return x.is_cpu and not (torch.is_grad_enabled() or self.training or self.int8 or kernels_are_ready())

    def only_infers(self, x: Tensor) -> bool:
        """Whether the CPU's inference path serves: no gradient has to pass through here."""
        if torch.is_grad_enabled() and (x.requires_grad or any(each.requires_grad for each in self.parameters())):
            return False
        return dispatch.suits_kernels(x) and dispatch.weights_dtype(self) in dispatch.KERNEL_DTYPES

    def infer(self, run: Callable[[Any, Tensor, torch.dtype], Tensor], x: Tensor) -> Tensor:
        compile_kernels()  # or a frozen block's attention would take itself for a small prediction
        before = _checked.set(True)
        try:
            with torch.no_grad():
                return run(self, x, torch.uint8 if self.int8 else dispatch.compute_dtype(x))
        finally:
            _checked.reset(before)


class FusedAttention(Fused, WindowAttention):
    """It still serves where a hook or an adapter on a linear layer has made the block around it fall back."""

    def attend(self, qkv: Tensor, table: Tensor | None, pooled: Pooled | None) -> Tensor:
        compiling = torch.compiler.is_compiling() and not is_exporting()
        if (compiling or dispatch.may_fuse(qkv)) and not qkv.is_cpu:
            return attend_gpu(qkv, self.windows, table, pooled)
        if dispatch.may_fuse(qkv) and dispatch.suits_kernels(qkv) and not self.would_wait(qkv):
            return attend_cpu(qkv, self.windows, table, pooled)
        return super().attend(qkv, table, pooled)


class FusedLePE(Fused, LePE):
    def fits_in_attention(self, qkv: Tensor, windows: Windows) -> bool:
        if windows.shifted or not (self.may_fuse(qkv) and dispatch.suits_kernels(qkv)):
            return False
        return dispatch.are_untouched([self], qkv.device)


class FusedWinAttention(FusedAttention, WinAttention):
    def mix(self, qkv: Tensor) -> Tensor:
        if isinstance(self.pos, FusedLePE) and self.pos.fits_in_attention(qkv, self.windows):
            return attend_cpu(qkv, self.windows, None, None, self.pos.conv)
        return super().mix(qkv)


class FusedLocalGlobalAttention(FusedAttention, LocalGlobalAttention):
    def mix(self, qkv: Tensor) -> Tensor:
        if not (dispatch.may_fuse(qkv) and qkv.requires_grad and dispatch.suits_kernels(qkv)):
            return super().mix(qkv)
        if self.pool and not dispatch.are_untouched([self.pool], qkv.device):
            return super().mix(qkv)
        qkv, *means = training.Means.apply(self, qkv)
        return self.attend(qkv, *self.context_from(qkv, *means))


class FusedDCPE(Fused, DCPE):
    def pooled_bias(self, mean: Tensor, vectors: Tensor, which: Tensor) -> Tensor:
        """A CPU takes it in bands of windows: a vector for every window and key would fill the memory."""
        product = super().pooled_bias
        if not (dispatch.may_fuse(mean) and mean.is_cpu):
            return product(mean, vectors, which)
        length = inference.band_length(len(which), which.shape[1] * vectors[0].numel() // 2)
        bands = zip(mean.split(length, 1), which.split(length), strict=True)
        return torch.cat([product(means, vectors, indices) for means, indices in bands], 2)


class FusedBlock(Fused):
    def forward(self: Any, x: Tensor) -> Tensor:
        if not self.may_fuse(x):
            return super().forward(x)
        if self.only_infers(x) and not training.drops_paths(self):
            return self.infer(inference.run_block, x)
        return training.run_block(self, x)


class FusedWinBlock(FusedBlock, WinBlock):
    pass


class FusedLGViTBlock(FusedBlock, LGViTBlock):
    pass


class FusedStem(Fused, Stem):
    def forward(self, images: Tensor) -> Tensor:
        if torch.compiler.is_dynamo_compiling() and not is_exporting():
            torch._dynamo.mark_static(images)  # Inductor cannot order the maps' strides once sizes are symbols
        if self.may_fuse(images) and self.only_infers(images):
            return self.infer(inference.run_stem, images)
        x = super().forward(images)
        if dispatch.may_fuse(x) and self.would_wait(x):
            compile_if_worthwhile(pixels=16 * x.shape[:3].numel())
        return x


class FusedPatchMerge(Fused, PatchMerge):
    def forward(self, x: Tensor) -> Tensor:
        if not self.may_fuse(x):
            return super().forward(x)
        if self.only_infers(x):
            return self.infer(inference.run_patch_merge, x)
        return self.expansion(training.norm_linear(self.norm, self.reduction, join_neighbours(x, 2)))


class FusedConvMerge(Fused, ConvMerge):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.may_fuse(x) and dispatch.suits_kernels(x)):
            return super().forward(x)
        return self.infer(inference.run_conv_merge, x) if self.only_infers(x) else training.run_conv_merge(self, x)


class FusedStage(Stage):
    def checkpointed(self, block: nn.Module, x: Tensor) -> Tensor:
        """The backward pass must take the forward pass's path, though it may run later or on another thread."""
        if torch.compiler.is_compiling():
            return super().checkpointed(block, x)
        contexts = nullcontext(), dispatch.ChosenPath(reference=dispatch.wants_reference())
        return checkpoint(block, x, use_reentrant=False, context_fn=lambda: contexts)
