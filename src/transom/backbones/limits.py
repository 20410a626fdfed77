"""The limits on a pyramid's options, checked before anything is allocated."""

from collections.abc import Sequence

from transom.errors import InputError, check_choice
from transom.ops.attention import HEAD_DIM

_WIDEST, _DEEPEST, _MOST_CHANNELS, _MOST_PARAMETERS = 512, 100, 1024, 10**9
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
