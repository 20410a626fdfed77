"""Letting one image's memory and machine code serve the next."""

import os

import torch

_PROGRAMS = 8192  # oneDNN writes one for each shape of each layer. Its own 1,024 hold a dozen sizes of image
_LARGE_BLOCK = 31 << 20  # glibc adapts to no block above 32 MiB


def reuse_between_images() -> None:
    """Neither step overrides a setting that the program or its user has made."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(_PROGRAMS))
    # glibc keeps freed memory up to twice the largest block that it has seen freed. A small model frees no large one,
    # and so would fault all its maps in again for each image. This block is never touched.
    torch.empty(_LARGE_BLOCK, dtype=torch.uint8, device="cpu")
