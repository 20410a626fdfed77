"""Putting fused layers in the place of plain ones."""

from typing import TypeVar

from torch import nn

from transom.backbones.lgvit import ConvMerge, LGViTBlock, LocalGlobalAttention
from transom.backbones.position import DCPE, LePE
from transom.backbones.pyramid import Stage, Stem
from transom.backbones.win import PatchMerge, WinAttention, WinBlock
from transom.fast import hardware, layers
from transom.fast.cpu.packing import can_be_watched
from transom.fast.cpu.reuse import reuse_between_images

Network = TypeVar("Network", bound=nn.Module)

_FUSED: dict[type[nn.Module], type[nn.Module]] = {
    ConvMerge: layers.FusedConvMerge,
    DCPE: layers.FusedDCPE,
    LePE: layers.FusedLePE,
    LGViTBlock: layers.FusedLGViTBlock,
    LocalGlobalAttention: layers.FusedLocalGlobalAttention,
    PatchMerge: layers.FusedPatchMerge,
    Stage: layers.FusedStage,
    Stem: layers.FusedStem,
    WinAttention: layers.FusedWinAttention,
    WinBlock: layers.FusedWinBlock,
}


def _fused_layers(network: nn.Module) -> list[layers.Fused]:
    return [module for module in network.modules() if isinstance(module, layers.Fused)]


def fuse(backbone: Network) -> Network:
    """Turn a new backbone's layers into fused ones, in place."""
    for module in backbone.modules():
        module.__class__ = _FUSED.get(type(module), type(module))
    for layer in _fused_layers(backbone):
        layer.note_children()
    return backbone


def for_inference(network: Network, precision: str) -> Network:
    """Make `network` an inference path, in place. Run it without gradients, under `autocast(device, precision)`."""
    reuse_between_images()
    packs = precision != "fp32" or hardware.cpu_has_avx512()
    for layer in _fused_layers(network):
        layer.int8 = precision == "int8"
        for weight in layer.parameters():
            if packs and weight.is_cpu and not can_be_watched(weight):
                weight.data = weight.data.clone()  # out of a mapped file, so that it need be packed only once
    return network.eval()
