"""Looking at every image before anything depends on it."""

import hashlib
import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from transom.console import progress
from transom.data.colours import FULL_RANGE
from transom.data.dataset import DataSet, Problem, Sample
from transom.data.images import decode, header_of, open_image
from transom.data.objects import settle_objects
from transom.errors import FileError

# Up to this many images are decoded in full. Past it, an image with a sound header and end marker is trusted.
DECODE_UP_TO = 5_000
_END_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_CHUNK = 256


class _Seen(NamedTuple):
    fault: Problem | None = None
    pixels_digest: str = ""
    brightest: int = 0  # of a 16-bit image


def _digest(content: bytes) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()[:16]


def _look(sample: Sample, thorough: bool, digests: bool) -> _Seen:
    try:
        source = sample.source()
        with open_image(source, sample.name) as image:
            sample.orientation = header_of(image).orientation
            sample.shape = (image.width, image.height) if sample.orientation > 4 else (image.height, image.width)
            marker, deep = _END_MARKERS.get(str(image.format)), header_of(image).deep
            with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
                sample.digest = _digest(file.read()) if digests else ""
                file.seek(-len(marker or b""), os.SEEK_END)
                whole = file.read() == marker
        if whole and not (thorough or deep):
            return _Seen()
        pixels = decode(source, sample.name)
    except FileError as error:
        return _Seen(Problem(error.file, error.cause))
    sample.shape = pixels.shape[0], pixels.shape[1]
    brightest = int(np.atleast_3d(pixels)[..., :3].max()) if deep else 0
    return _Seen(None, f"{sample.shape} {_digest(pixels.tobytes())}", brightest)


def _look_at_all(samples: list[Sample], thorough: bool, digests: bool) -> Iterator[_Seen]:
    chunk = 16 if thorough else _CHUNK
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool, progress("checking images", len(samples)) as advance:
        starts = range(0, len(samples), chunk)
        for seen in pool.map(lambda at: [_look(s, thorough, digests) for s in samples[at : at + chunk]], starts):
            advance(len(seen))
            yield from seen


def _align_labels(sample: Sample) -> Problem | None:
    """Labels are for the upright image, unless their size fits only the stored pixels."""
    if sample.stated in (None, sample.shape):
        return None
    assert sample.stated is not None
    if sample.orientation > 4 and sample.stated == sample.shape[::-1]:
        sample.label_turn = sample.orientation
        return None
    sizes = "{1:g}x{0:g}".format(*sample.stated), "{1}x{0}".format(*sample.shape)
    if sample.mask:
        raise FileError(sample.mask, f"is {sizes[0]}, but its image is {sizes[1]}; make them the same size")
    return Problem(sample.name, f"is {sizes[1]}, but was labelled at {sizes[0]}; export the labels again")


def scan(data: DataSet, splits: list[str], thorough: bool, digests: bool) -> None:
    """Measure each image in `splits` and settle its labels. Those that cannot be used move to the problems."""
    thorough = thorough or sum(len(data.splits[split]) for split in splits) <= DECODE_UP_TO
    trained: dict[str, str] = {}
    for split in sorted(splits, key=lambda name: name != "train"):
        samples, kept, brightest, faults = data.splits[split], [], 0, []
        for sample, seen in zip(samples, _look_at_all(samples, thorough, digests), strict=True):
            if fault := seen.fault or _align_labels(sample):
                faults.append(fault)
                continue
            kept.append(sample)
            brightest = max(brightest, seen.brightest)
            data.problems += settle_objects(sample)
            if split == "train" and thorough:
                trained[seen.pixels_digest] = sample.name
            elif twin := trained.get(seen.pixels_digest):
                cause = f"is identical to the training image {twin}, so the {split} score flatters; remove one"
                data.problems.append(Problem(sample.name, cause))
        if not kept:
            why = (
                f"all {len(faults)} have faults, such as {faults[0].file}: {faults[0].cause}"
                if faults
                else "it is empty"
            )
            raise FileError(data.root, f"the {split} split has no usable image: {why}")
        data.splits[split] = kept
        data.problems += [Problem(file, f"{cause} (skipped)") for file, cause in faults]
        if split == "train" and brightest:
            data.white_level = min(FULL_RANGE, (1 << max(8, brightest.bit_length())) - 1)
