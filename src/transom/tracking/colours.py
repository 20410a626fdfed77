"""An object's colours, which tell it from its neighbours where their paths meet."""

import numpy as np

_LEVELS, _BANDS = 6, 3
_BINS = _LEVELS**3
# The points that are read, as shares of the box. Its rim is mostly background.
_ACROSS, _DOWN = np.linspace(0.25, 0.75, 8), np.linspace(0.1, 0.9, 8 * _BANDS)


def colours_of(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(3, H, W) and (n, 4) -> histograms of each box's top, middle and bottom, which sum to 1 together: (n, 648)."""
    x0, y0, x1, y1 = boxes.T[:, :, None]
    xs = (x0 + (x1 - x0) * _ACROSS).astype(int).clip(0, pixels.shape[2] - 1)
    ys = (y0 + (y1 - y0) * _DOWN).astype(int).clip(0, pixels.shape[1] - 1)
    shares = pixels[:, ys[:, :, None], xs[:, None]] / (256 if pixels.dtype == np.uint8 else 1)
    red, green, blue = (shares * _LEVELS).astype(int).clip(0, _LEVELS - 1)
    bands = len(boxes) * _BANDS
    bins = ((red * _LEVELS + green) * _LEVELS + blue).reshape(bands, len(_ACROSS) * len(_DOWN) // _BANDS)
    counts = np.bincount((bins + _BINS * np.arange(bands)[:, None]).ravel(), minlength=bands * _BINS)
    return counts.reshape(-1, _BANDS * _BINS).astype(np.float32) / (len(_ACROSS) * len(_DOWN))


def likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Bhattacharyya's coefficient (m, n) of each pair of histograms: 1 where they are equal, 0 where disjoint."""
    return np.sqrt(first) @ np.sqrt(second).T
