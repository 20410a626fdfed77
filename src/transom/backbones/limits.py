"""The limits on a pyramid's options, checked before anything is allocated."""

from collections.abc import Sequence

from transom.backbones.layers import BlockSize
from transom.errors import InputError, check_choice
from transom.ops.attention import HEAD_DIM

_WIDEST, _DEEPEST, _MOST_CHANNELS, _MOST_PARAMETERS = 512, 100, 1024, 10**9
WIDTH_STEP = 32  # the kernels take whole vectors
_POOLS = ("avg", "max", "avgmax", "catavgmax", "fast", "")


def check_pyramid(
    embed_dim: int,
    depths: Sequence[int],
    in_chans: int,
    num_classes: int,
    global_pool: str,
    drop_rate: float,
    drop_path_rate: float,
) -> None:
    if not HEAD_DIM <= embed_dim <= _WIDEST or embed_dim % HEAD_DIM:
        raise InputError(f"embed_dim must be a multiple of {HEAD_DIM} up to {_WIDEST}, not {embed_dim}")
    if len(depths) != 4 or not 1 <= min(depths) <= max(depths) <= _DEEPEST:
        raise InputError(f"depths must be four numbers from 1 to {_DEEPEST}, not {list(depths)}")
    if not 1 <= in_chans <= _MOST_CHANNELS:
        raise InputError(f"in_chans must be from 1 to {_MOST_CHANNELS}, not {in_chans}")
    if num_classes < 0:
        raise InputError(f"num_classes must be at least 0, not {num_classes}")
    check_choice("global_pool", global_pool, _POOLS)
    for name, rate in (("drop_rate", drop_rate), ("drop_path_rate", drop_path_rate)):
        if not 0 <= rate < 1:
            raise InputError(f"{name} must be at least 0 and less than 1, not {rate}")
    blocks = sum(depth * 12 * (embed_dim << stage) ** 2 for stage, depth in enumerate(depths))
    if (parameters := blocks + 8 * embed_dim * num_classes) > _MOST_PARAMETERS:
        raise InputError(
            f"embed_dim={embed_dim}, depths={list(depths)} and num_classes={num_classes} need {parameters:,} "
            f"parameters; the limit is {_MOST_PARAMETERS:,}"
        )


def _sizes(name: str, part: str, given: Sequence[int] | None, full: list[int], step: int, least: int) -> Sequence[int]:
    if given is None:
        return full
    if len(given) != len(full) or not all(
        least <= n <= most and n % step == 0 for n, most in zip(given, full, strict=True)
    ):
        kind = "number" if step == 1 else f"multiple of {step}"
        raise InputError(f"{name} takes a {kind} for each {part}, from {least} up to {full}; not {list(given)}")
    return given


def ranks_of_merges(widths: Sequence[int], ranks: Sequence[int] | None) -> Sequence[int]:
    return _sizes("merge_ranks", "merge", ranks, list(widths[1:]), WIDTH_STEP, WIDTH_STEP)


def block_sizes(
    widths: Sequence[int], depths: Sequence[int], heads: Sequence[int] | None, mlp_widths: Sequence[int] | None
) -> list[BlockSize]:
    """A block may be smaller than the papers', but not larger."""
    channels = [width for width, depth in zip(widths, depths, strict=True) for _ in range(depth)]
    heads = _sizes("heads", "block", heads, [each // HEAD_DIM for each in channels], 1, 0)
    mlp_widths = _sizes("mlp_widths", "block", mlp_widths, [4 * each for each in channels], WIDTH_STEP, 0)
    return list(map(BlockSize, channels, heads, mlp_widths))
