"""Looking at every image before anything depends on it."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat
from typing import NamedTuple

import numpy as np

from transom.console import progress
from transom.data.dataset import DataSet, Problem, Sample
from transom.data.labels.masks import painted_pixels
from transom.data.labels.objects import settle_objects
from transom.data.media.bare import END_MARKERS, as_bare
from transom.data.media.colours import Levels, levels_for, value_range
from transom.data.media.images import decode, decoding_slot, header_of, is_invisible, open_image
from transom.data.splits import identity
from transom.data.splits.identity import IDENTITY
from transom.errors import FileError

_MANY = 5_000


class _Plan(NamedTuple):
    decoded: bool  # otherwise an image with a sound header and end marker is trusted
    bands: tuple[int, ...] | None
    looks: Mapping[int, np.ndarray]  # by checksum, of the files that were decoded before

    def decodes(self, checksum: int) -> bool:
        return self.decoded and checksum not in self.looks


class _Seen(NamedTuple):
    fault: Problem | None = None
    checksum: int = 0
    spectrum: np.ndarray | None = None
    levels: Levels | None = None  # the lowest and highest value of a deep image
    floats: bool = False
    invisible: bool = False


def _look(sample: Sample, plan: _Plan) -> _Seen:
    content = sample.content()
    with suppress(ValueError, RuntimeError):  # below, the damage is put into words
        if not plan.bands and (bare := as_bare(content)):
            sample.shape, checksum = bare.shape, identity.checksum_of(content, bare.format)
            if not plan.decodes(checksum):
                return _Seen(None, checksum)
            pixels, shrunk_by = bare.decode(identity.LEAST_SIDE)
            return _Seen(None, checksum, identity.spectrum_of(pixels, bare.shape, shrunk_by))
    with open_image(content, sample.name) as image:
        sample.shape, sample.orientation, format, deep = header_of(image)
        checksum, plain = identity.checksum_of(content, format), not (deep or plan.bands)
        whole = format in END_MARKERS and content.endswith(END_MARKERS[format])
        # A PNG may give its orientation after its pixels.
        turns_late = format == "PNG" and b"eXIf" in content
        if plain and whole and not turns_late and not plan.decodes(checksum):
            return _Seen(None, checksum)
        with decoding_slot(sample.shape[0] * sample.shape[1]):
            if plain and not turns_late and identity.is_plain(image):
                return _Seen(None, checksum, identity.spectrum_of_plain(image))
            pixels = decode(content, sample.name, plan.bands, at_least=96)
            if format not in ("JPEG", "MPO"):
                sample.shape = pixels.shape[0], pixels.shape[1]
            spectrum, levels = identity.spectrum_of_decoded(pixels), value_range(pixels) if deep else None
            invisible = spectrum[0, 0].min() > 254.9 and is_invisible(image)
            return _Seen(None, checksum, spectrum, levels, pixels.dtype.kind == "f", invisible)


def _look_at_some(samples: list[Sample], plan: _Plan) -> tuple[list[_Seen], np.ndarray]:
    found, identities = [], np.zeros(len(samples), IDENTITY)
    for sample in samples:
        try:
            found.append(_look(sample, plan))
        except FileError as error:
            found.append(_Seen(Problem(error.file, error.cause)))
    identities["checksum"], identities["place"] = [seen.checksum for seen in found], identity.places_of(samples)
    if known := [index for index, seen in enumerate(found) if seen.checksum in plan.looks]:
        identities["look"][known] = [plan.looks[found[index].checksum] for index in known]
    if drawn := {index: seen.spectrum for index, seen in enumerate(found) if seen.spectrum is not None}:
        identities["look"][list(drawn)] = identity.looks_of(np.stack(list(drawn.values())))
    return found, identities


def _look_at_all(samples: list[Sample], plan: _Plan, identities: np.ndarray) -> Iterator[_Seen]:
    """Fills in `identities` as it goes."""
    size = 256 if len(samples) > _MANY else 8
    chunks = [slice(start, start + size) for start in range(0, len(samples), size)]
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool, progress("checking images", len(samples)) as advance:
        results = pool.map(_look_at_some, (samples[chunk] for chunk in chunks), repeat(plan))
        for chunk, (found, rows) in zip(chunks, results, strict=True):
            identities[chunk] = rows
            advance(len(found))
            yield from found


def identities_of(samples: list[Sample]) -> np.ndarray:
    """Of images that need not belong to a data set. One that cannot be read is an error."""
    identities = np.zeros(len(samples), IDENTITY)
    for seen in _look_at_all(samples, _Plan(True, None, {}), identities):
        if seen.fault:
            raise FileError(*seen.fault)
    return identities


def _align_labels(sample: Sample) -> tuple[str, str] | None:
    """Labels are for the upright image, unless their size fits only the stored pixels. If neither: the two sizes."""
    if sample.stated is None or sample.stated == sample.shape:
        return None
    if sample.orientation > 4 and sample.stated == sample.shape[::-1]:
        sample.label_turn = sample.orientation
        return None
    return "{1:g}x{0:g}".format(*sample.stated), "{1}x{0}".format(*sample.shape)


def _settle(data: DataSet, sample: Sample) -> None:
    data.problems += settle_objects(sample)
    if data.mask_codes and sample.mask is None:
        sample.pixels = painted_pixels(sample)


def scan(data: DataSet, split: str, decoded: bool = True, known: np.ndarray | None = None) -> np.ndarray:
    """Measure each image in `split` and settle its labels. Those that cannot be used move to the problems.

    Returns the identity of each that is left. A file that has one of the `known` identities is not decoded again.
    """
    known = np.empty(0, IDENTITY) if known is None else known[known["look"].any(1)]
    plan = _Plan(decoded, data.bands, dict(zip(known["checksum"].tolist(), known["look"], strict=True)))
    samples, kept, deep, faults, odd_masks = data.splits[split], [], [], [], []
    identities = np.zeros(len(samples), IDENTITY)
    for index, (sample, seen) in enumerate(zip(samples, _look_at_all(samples, plan, identities), strict=True)):
        if seen.fault:
            faults.append(seen.fault)
        elif (sizes := _align_labels(sample)) and sample.mask:
            odd_masks.append(Problem(sample.mask, "is {}, but its image is {}; make them the same size".format(*sizes)))
        elif sizes:
            faults.append(
                Problem(sample.name, "is {1}, but was labelled at {0}; export the labels again".format(*sizes))
            )
        else:
            kept.append(index)
            if seen.levels:
                deep.append((*seen.levels, seen.floats))
            if seen.invisible:
                data.problems.append(Problem(sample.name, "every pixel is transparent, so it is read as plain white"))
            _settle(data, sample)
    if odd_masks:
        how_many = f"{len(odd_masks)} of the {len(samples)} masks have another size than their images"
        raise FileError(odd_masks[0].file, f"{odd_masks[0].cause}. {how_many}")
    if not kept:
        why = f"all {len(faults)} have faults, such as {': '.join(faults[0])}" if faults else "it is empty"
        raise FileError(data.root, f"the {split} split has no usable image: {why}")
    data.splits[split] = [samples[index] for index in kept]
    data.problems += [Problem(file, f"{cause} (skipped)") for file, cause in faults]
    if split == "train" and deep:
        lowest, highest, floats = zip(*deep, strict=True)
        data.black_level, data.white_level = levels_for(min(lowest), max(highest), any(floats))
    return identities[kept]
