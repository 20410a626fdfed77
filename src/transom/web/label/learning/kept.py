"""The backbone's features of each image, on disk within a limit. Losing any costs only the time to make it again."""

import threading
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save

from transom.tasks.parts.fitting import Features

_SMALL = 32_000  # bytes; such features stay in memory too


class KeptFeatures:
    """Those that were used least lately make room for new ones."""

    def __init__(self, folder: Path, gigabytes: float) -> None:
        self._folder, self.limit = folder, gigabytes * 1e9
        folder.mkdir(exist_ok=True)
        files = sorted(((path.stat(), path.name) for path in folder.iterdir()), key=lambda each: each[0].st_mtime)
        self._sizes = {name: status.st_size for status, name in files}
        self._total, self._small, self._lock = sum(self._sizes.values()), dict[str, Features](), threading.Lock()
        self.largest = 1  # of one image, in this session
        self._shrink_to(self.limit)

    def get(self, key: str) -> Features | None:
        with self._lock:
            if key in self._small or key not in self._sizes:
                return self._small.get(key)
            self._sizes[key] = self._sizes.pop(key)
        try:
            content = (self._folder / key).read_bytes()
            tensors = load(content)
        except (OSError, SafetensorError):  # as a kill leaves it
            return None
        return self._remember(key, [tensors[str(index)] for index in range(len(tensors))], len(content))

    def put(self, key: str, features: Features) -> None:
        content = save({str(index): tensor.contiguous() for index, tensor in enumerate(features)})
        self._remember(key, features, len(content))
        with self._lock:
            self._total -= self._sizes.pop(key, 0)
            self._shrink_to(self.limit - len(content))
            try:
                if len(content) <= self.limit:
                    (self._folder / key).write_bytes(content)
                    self._sizes[key] = len(content)
                    self._total += len(content)
            except OSError:
                with suppress(OSError):
                    (self._folder / key).unlink()

    def _remember(self, key: str, features: Features, size: int) -> Features:
        self.largest = max(self.largest, size)
        if size < _SMALL:
            self._small[key] = features
        return features

    def make_room(self) -> None:
        """On a full disk, labels come first: give half of the room back, for the rest of the session."""
        with self._lock:
            self.limit = self._total / 2
            self._shrink_to(self.limit)

    def _shrink_to(self, size: float) -> None:
        while self._sizes and self._total > size:
            key = next(iter(self._sizes))
            self._total -= self._sizes.pop(key)
            with suppress(OSError):  # on Windows, a reader may have it open
                (self._folder / key).unlink()
