"""The files that a run reads: fingerprints of their content, and those that had to be skipped."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from transom.console import log
from transom.data.dataset import Problem, Sample
from transom.errors import FileError
from transom.files import path_from

T = TypeVar("T")

# Past this many images, a compressed one is known by its size and its two ends, which any new encoding changes.
READ_WHOLE_UP_TO = 10_000
_END_BYTES, _COMPRESSED = 4096, (b"\xff\xd8", b"\x89PNG", b"RIFF")
_CHUNK = 512
_SKIPPED_SHARE, _SKIPPED_ANYWAY = 0.02, 3


class Fingerprint(NamedTuple):
    content: str
    labels: str = ""  # with its split, and its mask's content
    mask: str = ""  # the name of that mask


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _file_digest(path: str, span: tuple[int, int] | None = None, whole: bool = True) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs as much as the read
        start, size = span or (0, os.fstat(file.fileno()).st_size)
        file.seek(start)
        head = file.read(min(size, _END_BYTES))
        rest = size - len(head)
        if not whole and rest > _END_BYTES and head.startswith(_COMPRESSED):
            file.seek(start + size - _END_BYTES)
            rest = _END_BYTES
        return _digest(b"%d %b%b" % (size, head, file.read(rest)))


def _labels_digest(sample: Sample, split: str) -> str:
    objects = [(each.label, each.box, each.outline, each.crowd, each.area) for each in sample.objects]
    labels = [split, sample.label, sample.tags, sample.pixels, objects, sample.mask and _file_digest(sample.mask)]
    if sample.ignored:
        labels.append(sample.ignored.outline)
    return _digest(json.dumps(labels, default=lambda array: _digest(np.asarray(array).tobytes())).encode())


def names_within(root: Path) -> Callable[[str], str]:
    """Names as they stay when the data is moved, or given by another path."""
    relative = cache(lambda folder: path_from(root, folder or os.curdir))

    def name_of(path: str) -> str:
        folder, name = os.path.split(path)
        return f"{relative(folder)}/{name}".removeprefix("./")

    return name_of


class Fingerprints(NamedTuple):
    """Everything that a run learns from, by name."""

    root: Path
    files: dict[str, Fingerprint]
    whole: bool  # whether every byte was read

    @classmethod
    def of(
        cls, root: Path, splits: Mapping[str, Sequence[Sample]], others: Mapping[str, Path], stored: Any
    ) -> "Fingerprints":
        """`others` are files such as a starting model's, by what to call them. `stored` is an earlier `summary`."""
        reads_whole = stored["whole"] if stored else sum(map(len, splits.values())) <= READ_WHOLE_UP_TO
        name_of = names_within(root)

        def fingerprints(chunk: tuple[str, int]) -> list[tuple[str, Fingerprint]]:
            split, start = chunk
            found = []
            for sample in (splits[split][i] for i in range(start, min(start + _CHUNK, len(splits[split])))):
                content, mask = (
                    _file_digest(sample.file, sample.span, reads_whole),
                    sample.mask and name_of(sample.mask),
                )
                found.append((name_of(sample.name), Fingerprint(content, _labels_digest(sample, split), mask or "")))
            return found

        files = {name: Fingerprint(_file_digest(str(path))) for name, path in others.items()}
        chunks = [(split, start) for split, samples in splits.items() for start in range(0, len(samples), _CHUNK)]
        with ThreadPoolExecutor(4) as pool:
            for found in pool.map(fingerprints, chunks):
                for name, each in found:
                    twice = files.get(name)  # a table may list an image more than once
                    files[name] = each._replace(labels=twice.labels + each.labels) if twice else each
        return cls(root, files, reads_whole)

    def summary(self) -> dict[str, Any]:
        """What a run's record holds of them."""
        return {"digest": _digest(json.dumps(self.files).encode()), "whole": self.whole}

    def change_from(self, before: Mapping[str, Sequence[str]], mended: Collection[str]) -> str | None:
        """The first file that is new or has changed, in words. Those in `mended` may have."""
        for name, now in self.files.items():
            if name not in before:
                return f"{name} is new"
            then = Fingerprint(*before[name])
            if now.content != then.content and name not in mended:
                return f"{name} has changed"
            if now.labels != then.labels and name not in mended:
                return f"the labels of {name}{f', in {now.mask},' if now.mask else ''} have changed"
        return None


def may_be_skipped(images: int) -> int:
    return max(_SKIPPED_ANYWAY, int(_SKIPPED_SHARE * images))


class Skipped:
    """Images that broke or vanished after the run began. Each is named once, and too many stop the run."""

    def __init__(self, images: int, lost_before: int) -> None:
        self.limit = may_be_skipped(images) - lost_before
        self.faults: dict[str, Problem] = {}  # by the sample's name; the file at fault may be its mask

    def add(self, faults: Iterable[tuple[str, Problem]]) -> None:
        for name, problem in faults:
            if name in self.faults:
                continue
            if len(self.faults) >= self.limit:
                cause = f"{problem.cause}. Too many images have become unreadable; restore them, and run this again"
                raise FileError(problem.file, cause)
            self.faults[name] = problem
            log.warning("warning: %s: %s (skipped; restore it or remove it)", *problem)

    def around(self, work: Callable[[Sequence[Sample]], T], samples: Sequence[Sample]) -> T:
        """The result of `work` on those of `samples` that can be read."""
        while True:
            readable = [each for each in samples if each.name not in self.faults] if self.faults else samples
            try:
                return work(readable)
            except FileError as error:
                blamed = [each.name for each in readable if error.file in (each.name, each.mask)]
                if not blamed or len(blamed) == len(readable):
                    raise
                self.add((name, Problem(error.file, error.cause)) for name in blamed)
