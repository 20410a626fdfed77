"""From a decoded frame to the picture that a player shows."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

# PyAV keeps a converter for each thread. A forked child frees them, and would wait for ever on their own threads.
CONVERTING_THREADS = 1

_UNSPECIFIED, _PQ, _HLG = 2, 16, 18  # H.273's numbers
_PAL_HEIGHT, _HD_WIDTH = 576, 1280
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000  # BT.2408's white, on its reference display
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_KNEE = 0.7  # of white: brighter light is compressed, so that highlights keep their detail
_LEVELS = 2**16
_PIXELS_AT_ONCE = 2**14  # so that the steps stay in the processor's cache


@cache
def _light_table(transfer: int) -> np.ndarray:
    """BT.2100's light for each level: in nits for PQ, and as a share of the scene's peak for HLG."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        light = 10_000 * ((root - 107 / 128).clip(min=0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    else:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return light.astype(np.float32)


def _tone_mapped(signal: np.ndarray, transfer: int) -> np.ndarray:
    """16-bit HDR (H, W, 3) to ordinary colours. FFmpeg's own way clips all above white, and takes seconds to set up."""
    levels = signal.reshape(-1, 3)
    shown = np.empty(levels.shape, np.uint8)
    for start in range(0, len(levels), _PIXELS_AT_ONCE):
        part = slice(start, start + _PIXELS_AT_ONCE)
        light = _light_table(transfer).take(levels[part].T)
        if transfer == _HLG:
            light *= _HLG_PEAK_NITS * (_BT2020_LUMA @ light) ** 0.2
        light = (_BT2020_TO_BT709 / _WHITE_NITS @ light).clip(min=1e-7)
        brightest = light.max(0).clip(min=_KNEE)
        excess = (brightest - _KNEE) / (1 - _KNEE)
        light *= (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / brightest  # all three alike, which keeps the hue
        shown[part] = (255 * light ** (1 / 2.4) + 0.5).astype(np.uint8).T
    return shown.reshape(signal.shape)


def _untagged_matrix(stored: Any) -> str | None:
    """What players assume of a frame that does not name its colour matrix. FFmpeg alone would assume BT.601."""
    if stored.colorspace != _UNSPECIFIED or stored.format.is_rgb:
        return None
    if stored.color_trc in (_PQ, _HLG):
        return "BT2020"
    return "ITU709" if stored.height > _PAL_HEIGHT or stored.width >= _HD_WIDTH else None


class Display(NamedTuple):
    """How a player shows the stored pixels."""

    stretch: float  # a pixel's width over its height
    swap_axes: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def of(cls, stream: Any, stored: Any) -> "Display":
        stretch = float(stream.sample_aspect_ratio or 1)
        if (matrix := stored.side_data.get("DISPLAYMATRIX")) is None:
            return cls(stretch)
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
        swap = abs(b) > abs(a)  # a stored (x, y) is shown at (a x + c y, b x + d y)
        return cls(stretch, swap, -1 if (b if swap else d) < 0 else 1, -1 if (c if swap else a) < 0 else 1)

    def width(self, stored: Any) -> int:
        return max(1, round(stored.width * self.stretch))

    def pixels(self, stored: Any) -> np.ndarray:
        """Upright RGB (H, W, 3)."""
        is_hdr = stored.color_trc in (_PQ, _HLG)
        rgb = stored.to_ndarray(
            width=self.width(stored),
            height=stored.height,
            format="rgb48le" if is_hdr else "rgb24",
            src_colorspace=_untagged_matrix(stored),
            threads=CONVERTING_THREADS,
        )
        if is_hdr:
            rgb = _tone_mapped(rgb, stored.color_trc)
        return (rgb.swapaxes(0, 1) if self.swap_axes else rgb)[:: self.row_step, :: self.column_step]


def _deinterlacer(first: Any) -> Any:
    import av.filter

    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(width=first.width, height=first.height, format=first.format, time_base=first.time_base)
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
    return graph


def _ready(graph: Any) -> Iterator[Any]:
    while True:
        try:
            yield graph.vpull()
        except (BlockingIOError, EOFError):
            return


def deinterlaced(frames: Iterable[Any]) -> Iterator[Any]:
    """The same frames. An interlaced one would show combs on all that moves, and becomes its first field's picture."""
    runs = groupby(frames, lambda each: (each.interlaced_frame, each.width, each.height, each.format.name))
    for (interlaced, *_), run in runs:
        if not interlaced:
            yield from run
            continue
        graph = None
        for stored in run:
            graph = graph or _deinterlacer(stored)
            graph.vpush(stored)
            yield from _ready(graph)
        if graph:
            graph.vpush(None)
            yield from _ready(graph)
