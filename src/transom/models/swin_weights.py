"""Finding Swin's public weights, and reading them under our tensor names."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor

from transom.console import log
from transom.errors import FileError, InputError
from transom.models.weights import read_tensors

_FILE = "model.safetensors"
_PINNED = {  # the revision and SHA-256 that the shipped patches were fitted to
    "swin_tiny_patch4_window7_224.ms_in1k": (
        "4cc3a7275b50b53a7bec45f32c236ebe64227cff",
        "fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1",
    )
}


class SwinWeights(NamedTuple):
    tensors: dict[str, Tensor]  # as `swin_tiny` names them, whatever the size
    sha256: str


def public_swin(architecture: str) -> str:
    """The timm name of the Swin that has this backbone's size."""
    return f"swin_{architecture.rpartition('_')[2]}_patch4_window7_224.ms_in1k"


@cache
def _sha256_of_version(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sha256(path: Path) -> str:
    status = path.stat()
    return _sha256_of_version(path, status.st_size, status.st_ctime_ns)


def _is_sound(path: Path, pinned: str | None) -> bool:
    """Where the system has links, the Hub's cache links each file to a blob that is named by its SHA-256.

    That blob may be a link too, into a store that repositories share and that names files by another hash.
    """
    blob = path.readlink().name if path.is_symlink() else ""
    expected = pinned or (blob if re.fullmatch("[0-9a-f]{64}", blob) else None)
    return expected is None or _sha256(path) == expected


def _download(name: str, cache_dir: str | Path | None) -> Path:
    repo, (revision, sha256) = f"timm/{name}", _PINNED.get(name, ("main", None))
    placed = Path(torch.hub.get_dir(), "checkpoints", f"{name}.safetensors")
    if placed.is_file():
        return placed
    cached = try_to_load_from_cache(repo, _FILE, cache_dir, revision)
    if isinstance(cached, str):
        if _is_sound(Path(cached), sha256):
            return Path(cached)
        log.warning("warning: %s is damaged, so it is fetched again", cached)
    try:
        path = Path(hf_hub_download(repo, _FILE, revision=revision, cache_dir=cache_dir, force_download=bool(cached)))
        if _is_sound(path, sha256):
            return path
        cause = "what arrived was another file"
    except Exception as error:  # the Hub's clients share no base class for dropped lines and proxy errors
        cause = type(error).__name__
    raise InputError(
        f"Swin's weights are not cached and could not be downloaded ({cause}). "
        f"Download https://huggingface.co/{repo}/resolve/{revision}/{_FILE} and save it as {placed}"
    )


def find_swin(source: str | Path, cache_dir: str | Path | None = None) -> Path:
    """The file for a timm name, a checkpoint or a timm model folder."""
    path = Path(source)
    if path.exists():
        return path / _FILE if path.is_dir() else path
    name = str(source).removeprefix("timm/")
    if name not in timm.list_pretrained("swin_*_window7_224*") + timm.list_models("swin_*_window7_224"):
        raise FileError(source, f"neither a file nor the timm name of a 7x7-window Swin, such as {public_swin('tiny')}")
    config = timm.models.resolve_pretrained_cfg(name)
    return _download(f"{config.architecture}.{config.tag}", cache_dir)


def read_swin(path: Path) -> SwinWeights:
    """Read a checkpoint in timm's layout or in Microsoft's original one."""
    stored = read_tensors(path)
    original = "layers.0.downsample.reduction.weight" in stored  # Microsoft merges at the end of a stage
    tensors = {}
    for name, tensor in stored.items():
        if name.endswith(("relative_position_index", "attn_mask")):
            continue
        if original:
            name = re.sub(r"^layers\.(\d)\.downsample", lambda found: f"layers.{int(found[1]) + 1}.downsample", name)
            name = re.sub(r"^head\.(?!fc)", "head.fc.", name)
        if name.endswith("relative_position_bias_table"):
            if len(tensor) != 13 * 13:
                raise FileError(path, "this Swin's windows are not 7x7; use a `window7` checkpoint")
            name, tensor = name.replace("relative_position_bias_table", "pos.table"), tensor.T.reshape(-1, 13, 13)
        tensors[name] = tensor.float().contiguous()
    if "layers.0.blocks.0.attn.pos.table" not in tensors or "head.fc.weight" not in tensors:
        raise FileError(path, "not the checkpoint of a Swin classifier")
    return SwinWeights(tensors, _sha256(path))
