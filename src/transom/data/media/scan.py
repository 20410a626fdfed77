"""Looking at every image before anything depends on it."""

import hashlib
import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple

import numpy as np

from transom.console import progress
from transom.data.dataset import DataSet, Problem, Sample
from transom.data.labels.masks import paint_objects
from transom.data.labels.objects import settle_objects
from transom.data.media.colours import Levels, levels_for, value_range
from transom.data.media.images import decode, decoding_slot, header_of, open_image
from transom.data.splits.copies import Likeness, thumbnail_of
from transom.errors import FileError

# Up to this many images are decoded. Past it, an image with a sound header and end marker is trusted.
DECODE_UP_TO = 5_000
_END_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_PIXELS_START = {"JPEG": b"\xff\xda", "PNG": b"IDAT"}


class _Plan(NamedTuple):
    decoded: bool
    digests: bool
    bands: tuple[int, ...] | None


class _Seen(NamedTuple):
    fault: Problem | None = None
    likeness: Likeness = Likeness()
    levels: Levels | None = None  # the lowest and highest value of a deep image
    floats: bool = False


def _ends_with(file: IO[bytes], marker: bytes) -> bool:
    file.seek(-len(marker), os.SEEK_END)
    return file.read() == marker


def _without_metadata(content: bytes, format: str) -> int | None:
    """A checksum of the compressed pixels. In a JPEG, a preview may come before them."""
    if not (marker := _PIXELS_START.get(format)):
        return None
    start = content.rfind(marker) if format == "JPEG" else content.find(marker)
    return (len(content) - start) << 32 | zlib.crc32(memoryview(content)[start:])


def _look(sample: Sample, plan: _Plan) -> _Seen:
    source = sample.content() if plan.digests else sample.source()
    with open_image(source, sample.name) as image:
        sample.shape, sample.orientation, format, deep = header_of(image)
        whole = format in _END_MARKERS and _ends_with(image.fp, _END_MARKERS[format])  # type: ignore[union-attr, arg-type]
    likeness = Likeness()
    if plan.digests and isinstance(source, bytes):
        sample.digest = hashlib.sha1(source, usedforsecurity=False).hexdigest()[:16]
        likeness = Likeness(_without_metadata(source, format))
    if whole and not (plan.decoded or deep or plan.bands):
        return _Seen(None, likeness)
    with decoding_slot(sample.shape[0] * sample.shape[1]):
        pixels = decode(source, sample.name, plan.bands, at_least=96)
        if format not in ("JPEG", "MPO"):  # a PNG may give its orientation after its pixels
            sample.shape = pixels.shape[0], pixels.shape[1]
        if plan.decoded:
            likeness = Likeness((sample.shape, zlib.crc32(np.ascontiguousarray(pixels).data)), thumbnail_of(pixels))
        return _Seen(None, likeness, value_range(pixels) if deep else None, pixels.dtype.kind == "f")


def _look_at_all(samples: list[Sample], plan: _Plan) -> Iterator[_Seen]:
    def look(sample: Sample) -> _Seen:
        try:
            return _look(sample, plan)
        except FileError as error:
            return _Seen(Problem(error.file, error.cause))

    chunk = 256 if len(samples) > DECODE_UP_TO else 4
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool, progress("checking images", len(samples)) as advance:
        for seen in pool.map(lambda at: list(map(look, samples[at : at + chunk])), range(0, len(samples), chunk)):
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


def _settle(data: DataSet, sample: Sample) -> None:
    data.problems += settle_objects(sample)
    if data.mask_codes and sample.mask is None:
        counts = np.bincount(paint_objects(sample).ravel()).tolist()
        sample.pixels = tuple((label, count) for label, count in enumerate(counts) if count)


def scan(data: DataSet, splits: list[str], thorough: bool, digests: bool) -> dict[int, Likeness]:
    """Measure each image in `splits` and settle its labels. Those that cannot be used move to the problems.

    Returns each image's likeness, by the `id` of its sample.
    """
    count = sum(len(data.splits[split]) for split in splits)
    plan = _Plan(thorough or count <= DECODE_UP_TO, digests, data.bands)
    likenesses = {}
    for split in sorted(splits, key=lambda name: name != "train"):
        samples, kept, deep, faults = data.splits[split], [], [], []
        for sample, seen in zip(samples, _look_at_all(samples, plan), strict=True):
            if fault := seen.fault or _align_labels(sample):
                faults.append(fault)
                continue
            kept.append(sample)
            likenesses[id(sample)] = seen.likeness
            if seen.levels:
                deep.append((*seen.levels, seen.floats))
            _settle(data, sample)
        if not kept:
            why = f"all {len(faults)} have faults, such as {': '.join(faults[0])}" if faults else "it is empty"
            raise FileError(data.root, f"the {split} split has no usable image: {why}")
        data.splits[split] = kept
        data.problems += [Problem(file, f"{cause} (skipped)") for file, cause in faults]
        if split == "train" and deep:
            lowest, highest, floats = zip(*deep, strict=True)
            data.black_level, data.white_level = levels_for(min(lowest), max(highest), any(floats))
    return likenesses
